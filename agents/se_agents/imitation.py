"""Agents that learn from demonstrations or from an expert. Either may be a path, of an `.npz` file or a checkpoint."""

import os
from typing import Any

import se_rl as se
from se_agents.arguments import demonstrations_of

DEFAULT_GUIDANCE = se.Schedule(1.0, 0.0, steps=50_000)
_NEAR_SIGHTED: dict[str, Any] = {"gamma": 0.95, "gae_lambda": 0.8}
"""A discriminator judges every step, so a long horizon would mostly add its noise."""


class BehaviourCloning(se.Agent):
    """f = log 1(t = t*) on the demonstrations, α = 1, β = ε: their likelihood. It takes no step in the environment."""

    def __init__(self, env: Any, demonstrations: Any, **settings: Any) -> None:
        super().__init__(env, experience=demonstrations_of(demonstrations), alpha=1, beta=0, **settings)


class DAgger(se.Agent):
    """f = log 1(t = t*), α = 1, β = ε, on the expert's actions in all the states that the agent has visited."""

    def __init__(self, env: Any, expert: Any, demonstrations: Any = None, **settings: Any) -> None:
        recording = (None if demonstrations is None else demonstrations_of(demonstrations).recording) or ()
        data = se.Demonstrations(*recording, expert=_model(expert))
        super().__init__(env, experience=data, alpha=1, beta=0, **settings)


class Distillation(se.Agent):
    """f = log 1(t = t*), α = 1, β = ε, on actions drawn from the expert in the states of each rollout."""

    def __init__(self, env: Any, expert: Any, **settings: Any) -> None:
        super().__init__(env, experience=se.Mimic(_model(expert)), alpha=1, beta=0, **settings)


class AdversarialImitation(se.Agent):
    """f = log Q of a discriminator's reward, α = β = 1: GAIL. It never reads the environment's reward."""

    def __init__(
        self, env: Any, demonstrations: Any, *, divergence: str | se.FDivergence = "jensen-shannon", **settings: Any
    ) -> None:
        reward = se.Discriminator(demonstrations_of(demonstrations), divergence)
        super().__init__(env, experience=se.LogQ(reward), alpha=1, beta=1, **_NEAR_SIGHTED | settings)


class GuidedPolicyGradient(se.Agent):
    """A mixture of f = log Q and demonstrations, α = β = 1. Their weight fades, so that the agent can pass them."""

    def __init__(
        self, env: Any, demonstrations: Any, *, guidance: float | se.Schedule = DEFAULT_GUIDANCE, **settings: Any
    ) -> None:
        experience = se.mix(se.LogQ(), guidance * demonstrations_of(demonstrations))
        super().__init__(env, experience=experience, alpha=1, beta=1, **settings)


def _model(expert: Any) -> Any:
    return se.load(expert) if isinstance(expert, str | os.PathLike) else expert
