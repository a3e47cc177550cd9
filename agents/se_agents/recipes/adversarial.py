"""Recipes whose f is a critic's verdict: α = 0, β = 1."""

from typing import Any

from torch import nn

import se_rl as se


class GAN(se.Fit):
    """D = Jensen-Shannon, whose critic is a binary classifier."""

    def __init__(self, model: nn.Module, x: Any, **settings: Any) -> None:
        super().__init__(model, se.Adversary(x), "jensen-shannon", alpha=0, beta=1, **settings)


class FGAN(se.Fit):
    """D = any f-divergence: a name, or an `se.FDivergence`."""

    def __init__(self, model: nn.Module, x: Any, divergence: str | se.FDivergence, **settings: Any) -> None:
        super().__init__(model, se.Adversary(x, divergence), divergence, alpha=0, beta=1, **settings)


class WGAN(se.Fit):
    """D = Wasserstein-1, whose critic is 1-Lipschitz."""

    def __init__(self, model: nn.Module, x: Any, **settings: Any) -> None:
        super().__init__(model, se.Adversary(x), "wasserstein", alpha=0, beta=1, **settings)


class PPOGAN(se.Fit):
    """f = a 1-Lipschitz critic, D = KL: the teacher is p·exp f, and the student clips its ratio.

    The model needs `log_prob`, and its samples need no gradient.
    """

    def __init__(self, model: nn.Module, x: Any, **settings: Any) -> None:
        if not hasattr(model, "log_prob"):
            raise se.UsageError(
                f"PPO-GAN needs a model with `log_prob`, and {type(model).__name__} has none. Try WGAN."
            )
        super().__init__(model, se.Adversary(x, "wasserstein"), "kl", alpha=0, beta=1, **{"n_passes": 2} | settings)
