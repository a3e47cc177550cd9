"""Recipes in which y is not seen, so that the teacher infers it for each x."""

from collections.abc import Callable
from typing import Any

from torch import nn

import se_rl as se


class ExpectationMaximisation(se.Fit):
    """The data's f on x alone, α = β = 1: the teacher is the E-step, and the student the M-step."""

    def __init__(self, model: nn.Module, x: Any, **settings: Any) -> None:
        super().__init__(model, se.Unlabelled(x), alpha=1, beta=1, **settings)


class UnifiedEM(se.Fit):
    """Any α, β = 1, and perhaps a `rule(x, y)`: EM at α = 1, hard EM at 0, and annealing under a schedule."""

    def __init__(
        self,
        model: nn.Module,
        x: Any,
        alpha: float | se.Schedule,
        rule: Callable[..., Any] | None = None,
        **settings: Any,
    ) -> None:
        experience = se.Unlabelled(x) + se.Rule(rule) if rule else se.Unlabelled(x)
        super().__init__(model, experience, alpha=alpha, beta=1, **settings)


class PosteriorRegularisation(se.Fit):
    """f = f_rule(x, y), α = β = 1. `rule` is an `se.Expectation` or an `se.Rule`; `labelled` is any `se.Data`."""

    def __init__(
        self, model: nn.Module, x: Any, rule: se.Experience, labelled: se.Data | None = None, **settings: Any
    ) -> None:
        experience = se.Unlabelled(x) + rule
        super().__init__(model, se.mix(experience, labelled) if labelled else experience, alpha=1, beta=1, **settings)


class VariationalEM(se.Fit):
    """EM with q restricted to `guide`, which descends on KL(q‖p) to the posterior."""

    def __init__(self, model: nn.Module, x: Any, guide: nn.Module, **settings: Any) -> None:
        super().__init__(model, se.Inferred(x, guide), alpha=1, beta=1, **settings)


class WakeSleep(se.Fit):
    """EM with q restricted to `guide`, which fits the likelihood of the model's own samples."""

    def __init__(self, model: nn.Module, x: Any, guide: nn.Module, **settings: Any) -> None:
        super().__init__(model, se.Inferred(x, guide, sleep=True), alpha=1, beta=1, **settings)
