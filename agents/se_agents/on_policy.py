"""Agents that learn from their own rollouts."""

from typing import Any

import se_rl as se
from se_agents.arguments import temperature_of
from se_agents.presets import POLICY_GRADIENT, with_preset

DEFAULT_KL_BUDGET = 0.02


class PolicyGradient(se.Agent):
    """f = log Q, α = β = 1: the policy gradient.

    With the default student, which centres the weights and clips the probability ratio, the update is PPO's.
    A `preset` names settings that were tuned for one task.
    """

    def __init__(self, env: Any, *, preset: str | None = None, **settings: Any) -> None:
        settings = with_preset(POLICY_GRADIENT, preset, settings)
        super().__init__(env, experience=se.LogQ(), alpha=1, beta=1, **settings)


class RLAsInference(se.Agent):
    """f = Q, α = β = ρ: the exponential teacher.

    `rho` is in standard deviations of the advantage. Unless it is given, each batch gets the lowest ρ that keeps the
    teacher within `kl_budget` nats of the policy.
    """

    def __init__(self, env: Any, *, rho: float | None = None, kl_budget: float | None = None, **settings: Any) -> None:
        temperature = temperature_of(rho, kl_budget, DEFAULT_KL_BUDGET)
        super().__init__(env, experience=se.Q(), alpha=temperature, beta=temperature, **settings)


class IntrinsicReward(se.Agent):
    """f = log(Q + Q_in), α = β = 1: the policy gradient with a bonus for novelty.

    `bonus` is "counts", "rnd", "curiosity", "elliptical" or an `se.Bonus`. `intrinsic_weight` may be a schedule.
    """

    def __init__(
        self,
        env: Any,
        *,
        bonus: se.Bonus | str | None = None,
        intrinsic_weight: float | se.Schedule = 1.0,
        intrinsic_gamma: float = 0.99,
        **settings: Any,
    ) -> None:
        reward = se.Reward() + intrinsic_weight * se.Intrinsic(bonus, intrinsic_gamma)
        super().__init__(env, experience=se.LogQ(reward), alpha=1, beta=1, **settings)


class ConstrainedPolicyGradient(se.Agent):
    """f = log(Q − λ Q_cost), α = β = 1, with λ learned so that an episode's expected cost stays within `budget`."""

    def __init__(
        self, env: Any, *, budget: float, cost: Any = None, slack_price: float | None = None, **settings: Any
    ) -> None:
        reward = se.Reward() + se.Constraint(cost, budget=budget, slack_price=slack_price)
        super().__init__(env, experience=se.LogQ(reward), alpha=1, beta=1, **settings)
