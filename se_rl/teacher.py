"""The teacher: q ∝ exp{(β log p + f) / α}."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from se_envs.errors import UsageError, number, unknown
from se_envs.jit import inner_kernel
from se_rl.vector_math import apply_exp, highest, total

DIVERGENCES = ("cross-entropy", "kl")


def teacher(
    log_p: ArrayLike,
    f: ArrayLike,
    alpha: float = 1.0,
    beta: float = 1.0,
    *,
    axis: int | tuple[int, ...] | None = -1,
    log_b: ArrayLike = 0.0,
    divergence: str = "cross-entropy",
) -> np.ndarray:
    """The q that minimises −α H(q) + β D(q, p) − E_q[f], as float64 probabilities. The arrays broadcast.

    `axis` is what q sums to 1 over: the last for one distribution per row (EM, MPO, soft Q), None for the whole
    batch (the policy gradient). For samples drawn from b, pass `log_b` to get their importance weights.
    `f = −∞` gives probability 0. With α ≤ 0 all mass goes to the best β log p + f: ties share it at α = 0, and
    below 0 the first wins.

    >>> teacher(np.log([0.5, 0.5]), np.log([1.0, 3.0]))
    array([0.25, 0.75])
    """
    alpha, beta = number("alpha", alpha), number("beta", beta, 0)
    if divergence not in DIVERGENCES:
        raise UsageError(unknown("divergence", divergence, DIVERGENCES))
    if divergence == "kl":  # KL = cross-entropy − H
        alpha += beta
    try:
        arrays = np.broadcast_arrays(*(np.asarray(array, np.float64) for array in (log_p, f, log_b)))
    except ValueError as error:
        raise UsageError(f"log_p, f and log_b must be numbers whose shapes broadcast: {error}") from error
    shape = arrays[0].shape
    if not shape or 0 in shape:
        raise UsageError(f"The teacher needs at least one configuration to weigh; got shape {shape}.")
    inner = normalize_axis_tuple(tuple(range(len(shape))) if axis is None else axis, len(shape))
    order = [*(i for i in range(len(shape)) if i not in inner), *inner]
    stacked = np.array([array.transpose(order) for array in arrays], order="C")
    rows = stacked.reshape(3, -1, math.prod(shape[i] for i in inner))
    return weigh_rows(rows[0], rows[1], rows[2], alpha, beta).reshape(stacked.shape[1:]).transpose(np.argsort(order))


def weigh_rows(log_p: np.ndarray, f: np.ndarray, log_b: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    """`teacher` for contiguous float64 arrays [distribution, configuration] and settings already checked."""
    q = np.empty(f.shape)
    row = _teach_rows(log_p, f, log_b, alpha, beta, q)
    if row < 0:
        return q
    for name, values in ("f", f[row]), ("log_p", log_p[row]):
        if not (values < np.inf).all():
            raise UsageError(f"{name} holds NaN or +inf. Only -inf has a meaning: probability 0.")
    if not np.isfinite(log_b[row]).all():
        raise UsageError("log_b must be finite: a sample that was drawn had some probability.")
    raise UsageError(
        f"Distribution {row} has nothing to choose: beta * log_p + f is -inf everywhere, or overflows. "
        "Does a rule forbid every choice in that row?"
    )


@inner_kernel
def _teach_rows(log_p: np.ndarray, f: np.ndarray, log_b: np.ndarray, alpha: float, beta: float, q: np.ndarray) -> int:
    for row in range(len(q)):
        if not teach(log_p[row], f[row], log_b[row], alpha, beta, q[row]):
            return row
    return -1


@inner_kernel
def teach(log_p: np.ndarray, f: np.ndarray, log_b: np.ndarray, alpha: float, beta: float, q: np.ndarray) -> bool:
    """Write one distribution to `q`, or return False if there is none. Compiled loops call this directly."""
    valid = True
    for i in range(len(q)):
        valid &= (f[i] < math.inf) & (log_p[i] < math.inf) & (abs(log_b[i]) < math.inf)
        q[i] = f[i] + (beta * log_p[i] if beta else 0.0)
    best = highest(q) if valid else math.nan
    if not math.isfinite(best):
        return False
    if alpha > 0:
        # The best score is taken off first, so that a tiny α cannot overflow.
        for i in range(len(q)):
            q[i] = (q[i] - best) / alpha - log_b[i]
    else:
        for i in range(len(q)):
            wins = q[i] == best
            q[i] = -log_b[i] if wins else -math.inf
            if wins and alpha < 0:
                best = math.inf
    top = highest(q)
    for i in range(len(q)):
        q[i] -= top
    apply_exp(q)
    scale = 1 / total(q)
    for i in range(len(q)):
        q[i] *= scale
    return True
