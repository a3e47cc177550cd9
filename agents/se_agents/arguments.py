"""Keywords that several agents take."""

from typing import Any

import se_rl as se
from se_envs.errors import number


def temperature_of(rho: float | None, kl_budget: float | None, default_budget: float) -> float | se.KLBudget:
    if rho is None:
        return se.KLBudget(default_budget if kl_budget is None else kl_budget)
    if kl_budget is not None:
        raise se.UsageError("Give rho or kl_budget, not both: the budget is there to choose rho.")
    return number("rho", rho, 0, above=True)


def demonstrations_of(given: Any) -> se.Demonstrations:
    """From a tuple of arrays, or a path."""
    if isinstance(given, se.Demonstrations):
        return given
    return se.Demonstrations(*given) if isinstance(given, tuple) else se.Demonstrations(given)
