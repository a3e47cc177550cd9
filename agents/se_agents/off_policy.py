"""Agents that learn from replay."""

from typing import Any

import se_rl as se
from se_agents.arguments import demonstrations_of, temperature_of
from se_envs.errors import number
from se_rl.experiences.q_values import MEAN_BOUND, SPREAD_BOUND

MPO_BUDGET, AWR_BUDGET = 0.1, 0.5
MUNCHAUSEN = 0.9


class SoftActorCritic(se.Agent):
    """f = the soft Q, α = τ, β = 0, with τ learned so that the policy keeps its `target_entropy`.

    A fixed `temperature` is in typical rewards.
    """

    def __init__(
        self, env: Any, *, temperature: float | None = None, target_entropy: float | None = None, **settings: Any
    ) -> None:
        if temperature is not None and target_entropy is not None:
            raise se.UsageError("Give temperature or target_entropy, not both: the target is there to choose it.")
        if settings.get("ent_coef"):
            raise se.UsageError('SB3\'s ent_coef is temperature here. For "auto", leave it out.')
        tau = se.EntropyTarget(target_entropy) if temperature is None else number("temperature", temperature, 0)
        super().__init__(env, experience=se.SoftQ(), alpha=tau, beta=0, **settings)


class SoftQ(se.Agent):
    """f = the soft Q, α = τ, β = 0; or with `munchausen`, β = 0.9τ, or the share of τ that is given.

    The `temperature` τ is in typical rewards, and may be a schedule.
    """

    def __init__(
        self, env: Any, *, temperature: float | se.Schedule = 0.1, munchausen: bool | float = False, **settings: Any
    ) -> None:
        share = MUNCHAUSEN * munchausen if isinstance(munchausen, bool) else number("munchausen", munchausen, 0, 1)
        tau = temperature if isinstance(temperature, se.Schedule) else number("temperature", temperature, 0)
        super().__init__(env, experience=se.SoftQ(), alpha=tau, beta=share and share * tau, **settings)


class MPO(se.Agent):
    """f = Q from replay, α = β = ρ, in each state by itself, with ρ solved from `kl_budget`.

    A fixed `rho` is in typical rewards. The bounds limit how far a Gaussian's mean and spread move at a time.
    """

    def __init__(
        self,
        env: Any,
        *,
        rho: float | None = None,
        kl_budget: float | None = None,
        mean_bound: float = MEAN_BOUND,
        spread_bound: float = SPREAD_BOUND,
        **settings: Any,
    ) -> None:
        experience = se.ReplayQ(mean_bound=mean_bound, spread_bound=spread_bound)
        temperature = temperature_of(rho, kl_budget, MPO_BUDGET)
        super().__init__(env, experience=experience, alpha=temperature, beta=temperature, **settings)


class AWR(se.Agent):
    """f = the advantage of replayed steps, α = β = ρ, over the whole batch. Given `data`, it learns offline.

    `data` are demonstrations of any quality, with their rewards. With `offline=False` the agent also acts.
    """

    def __init__(
        self,
        env: Any,
        data: Any = None,
        *,
        offline: bool | None = None,
        rho: float | None = None,
        kl_budget: float | None = None,
        **settings: Any,
    ) -> None:
        data = None if data is None else demonstrations_of(data)
        experience = se.Advantage(data=data, offline=data is not None if offline is None else offline)
        temperature = temperature_of(rho, kl_budget, AWR_BUDGET)
        super().__init__(env, experience=experience, alpha=temperature, beta=temperature, **settings)
