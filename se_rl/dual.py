"""The teacher under bounds on its expectations. Their multipliers λ come from the dual, and f gains Σ λ φ."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from se_envs.errors import UsageError
from se_rl.teacher import weigh_rows

_HARD, _MISSED = 1e8, 1e-4
"""With φ scaled to a range of 1: the cap on λ/α that stands for none, and how far a hard bound may be missed."""


class Limit(NamedTuple):
    """`low` ≤ E_q[φ] ≤ `high`, for each φ in `values` [φ, configuration]. Each unit beyond a bound costs `price`."""

    name: str
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    price: float
    multipliers: np.ndarray
    """Where the search starts, and is overwritten by where it ends."""

    def times(self, weight: float) -> Limit:
        if weight < 0:
            raise UsageError(f"{self.name} has a negative weight. Add it, and give the bound that you mean.")
        return self._replace(price=self.price * weight)


def weigh_within(
    limits: Sequence[Limit],
    mass: np.ndarray | None,
    log_p: np.ndarray,
    f: np.ndarray,
    log_b: np.ndarray,
    alpha: float,
    beta: float,
) -> np.ndarray:
    """`weigh_rows`, within limits on the mean over all rows, each of which counts by its `mass`."""
    if alpha <= 0:
        raise UsageError(f"{limits[0].name} needs alpha above 0: a teacher that picks one winner cannot be tilted.")
    values, low, high, start = (
        np.concatenate([getattr(limit, name) for limit in limits]) for name in ("values", "low", "high", "multipliers")
    )
    prices = np.concatenate([np.full(len(limit.low), limit.price) for limit in limits])
    least, ranges = values.min(1), np.where(np.ptp(values, 1) > 0, np.ptp(values, 1), 1.0)
    values, low, high = (values - least[:, None]) / ranges[:, None], (low - least) / ranges, (high - least) / ranges
    # A multiplier for each side: the lower bound's draws φ up, and the upper bound's draws it down.
    bounds = np.concatenate([low, -high])
    caps = np.where(np.isfinite(bounds), np.minimum(np.tile(prices * ranges / alpha, 2), _HARD), 0.0)
    bounds = np.where(np.isfinite(bounds), bounds, 0.0)
    shares, rows = (np.ones(len(f)) if mass is None else mass) / len(f), np.arange(len(f))

    def teach(sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tilted = f + alpha * (np.subtract(*np.split(sides, 2)) @ values).reshape(f.shape)
        return weigh_rows(log_p, tilted, log_b, alpha, beta), tilted

    def dual(sides: np.ndarray) -> tuple[float, np.ndarray]:
        q, tilted = teach(sides)
        top = rows, q.argmax(1)
        log_z = (tilted[top] + (beta * log_p[top] if beta else 0.0)) / alpha - log_b[top] - np.log(q[top])
        means = values @ (q * shares[:, None]).ravel()
        return shares @ log_z - sides @ bounds, np.concatenate([means, -means]) - bounds

    first = np.clip(np.concatenate([start, -start]) * np.tile(ranges, 2) / alpha, 0, caps)
    options = {"ftol": 0.0, "gtol": 1e-10, "maxcor": 30}
    found = scipy.optimize.minimize(
        dual, first, jac=True, method="L-BFGS-B", bounds=np.c_[0 * caps, caps], options=options
    )
    missed = np.maximum(*np.split(np.where(caps > 0, -found.jac, 0.0), 2))
    ends = np.cumsum([len(limit.low) for limit in limits])[:-1]
    solved = np.split(np.subtract(*np.split(found.x, 2)) * alpha / ranges, ends)
    for limit, multipliers, gaps in zip(limits, solved, np.split(missed, ends), strict=True):
        if limit.price == math.inf and gaps.max() > _MISSED:
            raise UsageError(f"No distribution meets {limit.name} here. Widen its bounds, or give it a slack_price.")
        limit.multipliers[:] = multipliers
    return teach(found.x)[0]
