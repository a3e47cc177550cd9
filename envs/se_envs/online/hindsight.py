"""The best that could have been done, with all rounds known."""

from typing import Any

import numpy as np
import scipy

from se_envs.errors import whole_number
from se_envs.online.tables import RELATIVES, distribution, table_of

_ADMITTED_AT_ONCE = 10


def best_switching_loss(losses: Any, switches: int) -> float:
    """The least total of a table [round, expert] for one who changes experts at most `switches` times."""
    table = table_of("losses", losses)
    totals = np.zeros((min(whole_number("switches", switches, low=0), len(table)) + 1, table.shape[1]))
    for row in table:
        totals[1:] = np.minimum(totals[1:], totals[:-1].min(1, keepdims=True))
        totals += row
    return float(totals.min())


def best_portfolio(relatives: Any, times: np.ndarray | None = None) -> np.ndarray:
    """The constantly rebalanced portfolio with the greatest wealth on a table of price relatives [round, asset].

    Each row counts once, or as many `times` as given.
    """
    table = table_of("relatives", relatives, RELATIVES)
    counts = np.ones(len(table)) if times is None else times
    # The best portfolio holds few assets, so they are let in by need, which spares the solver's cubic cost.
    weights, admitted = np.zeros(table.shape[1]), np.zeros(table.shape[1], np.bool_)
    wanted = [(counts @ np.log(table)).argmax()]
    while len(wanted):
        admitted[wanted] = True
        weights[admitted] = _best_mix(table[:, admitted], counts)
        gains = np.where(admitted, 0, (counts / (table @ weights)) @ table - counts.sum())
        wanted = [asset for asset in np.argsort(-gains)[:_ADMITTED_AT_ONCE] if gains[asset] > 0]
    return weights


def _best_mix(table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        growth = table @ weights / weights.sum()
        return -counts @ np.log(growth), (counts.sum() - (counts / growth) @ table) / weights.sum()

    size = table.shape[1]
    simplex = {"bounds": [(0, 1)] * size, "constraints": scipy.optimize.LinearConstraint(np.ones(size), 1, 1)}
    best = scipy.optimize.minimize(
        loss, np.full(size, 1 / size), jac=True, tol=1e-13, options={"maxiter": 1000}, **simplex
    )
    return distribution("The best portfolio", best.x.clip(0), size)


def duality_gap(matrix: Any, rows: Any, columns: Any) -> float:
    """How far two strategies are from an equilibrium of the zero-sum game whose row player loses `matrix`."""
    table = table_of("matrix", matrix)
    rows, columns = distribution("rows", rows, len(table)), distribution("columns", columns, table.shape[1])
    return float((rows @ table).max() - (table @ columns).min())
