"""An agent that searches among policies, and so needs no critic."""

from typing import Any

import se_rl as se
from se_agents.arguments import temperature_of
from se_agents.recipes.transformations import DEFAULT_KL_BUDGET


class EvolutionStrategies(se.Agent):
    """f = the return of a policy drawn near the agent's, α = β = ρ. Each of the `population` plays `n_steps` steps."""

    def __init__(
        self,
        env: Any,
        *,
        population: int = 16,
        std: float = 0.3,
        rho: float | None = None,
        kl_budget: float | None = None,
        **settings: Any,
    ) -> None:
        temperature = temperature_of(rho, kl_budget, DEFAULT_KL_BUDGET)
        super().__init__(env, se.EpisodeReturn(population, std), alpha=temperature, beta=temperature, **settings)
