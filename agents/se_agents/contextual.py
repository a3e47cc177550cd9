"""A neural learner for contextual bandits."""

from typing import Any

import se_rl as se
from se_envs.errors import number

_DEFAULTS: dict[str, Any] = {"n_steps": 8, "n_epochs": 1, "net_arch": (128,), "ent_coef": 0.0, "learning_rate": 5e-3}
_FOR_RETURNS = {"gamma", "gae_lambda", "clip_range"}


class NeuralBandit(se.Agent):
    """f = the reward expected from all rounds so far, α = ρ, β = 0, for each context by itself.

    `rho` is in standard deviations of the reward. A larger one explores more.
    """

    def __init__(self, env: Any, *, rho: float = 0.2, **settings: Any) -> None:
        for name in sorted(_FOR_RETURNS & settings.keys()):
            raise se.UsageError(f"{name} means nothing to NeuralBandit, whose actions earn only their own reward.")
        settings = _DEFAULTS | {"n_envs": getattr(env, "num_envs", 1)} | settings
        settings.setdefault("critic_learning_rate", settings["learning_rate"])
        super().__init__(
            env, experience=se.ExpectedReward(), alpha=number("rho", rho, 0, above=True), beta=0, **settings
        )
