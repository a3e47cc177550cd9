"""Recipes that are one step of the teacher, over the points of an `se.Table`. They have nothing to set."""

from collections.abc import Callable
from typing import Any

import se_rl as se


class MaximumEntropy(se.Fit):
    """f = λ·`features`(t), α = 1, β = 0: the flattest distribution whose features have these `means`."""

    def __init__(self, table: se.Table, features: Callable[..., Any], means: Any) -> None:
        super().__init__(table, se.Expectation(features, equals=means), alpha=1, beta=0)


class BayesianInference(se.Fit):
    """f = `log_likelihood`(θ), α = β = 1, with the table as the prior. It ends as the posterior."""

    def __init__(self, table: se.Table, log_likelihood: Callable[..., Any]) -> None:
        super().__init__(table, se.Fitness(log_likelihood), alpha=1, beta=1)


class RegularisedBayes(se.Fit):
    """The same within the bounds of an `se.Expectation`, which may have slack."""

    def __init__(self, table: se.Table, log_likelihood: Callable[..., Any], constraint: se.Expectation) -> None:
        super().__init__(table, se.Fitness(log_likelihood) + constraint, alpha=1, beta=1)
