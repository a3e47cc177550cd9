"""Every agent, in every kind of space that it accepts, reaches the best return."""

import functools

import pytest
from gymnasium import spaces

import se_agents
import se_rl as se
from any_space import ACTIONS, OBSERVATIONS, Match
from se_rl import registry
from se_rl.settings import keywords_of

PAIRS = {
    **{f"sees {name}": (space, spaces.Discrete(3)) for name, space in OBSERVATIONS.items()},
    **{f"does {name}": (spaces.Discrete(2), space) for name, space in ACTIONS.items()},
}
AGENTS = {
    key: cls
    for key in registry.entries(registry.AGENTS)
    if issubclass(cls := registry.find(registry.AGENTS, key), se.Agent)
}
MOST_STEPS = 120_000


def needs_of(agent_class, task):
    shown = se.Demonstrations.record(task.expert, task, 16)
    return {
        se_agents.ConstrainedPolicyGradient: {"budget": 1},
        se_agents.SoftQ: {"temperature": 0.005},  # Its entropy bonus draws an action away from the bounds.
        **dict.fromkeys([se_agents.DAgger, se_agents.Distillation], {"expert": task.expert}),  # noqa: RUF024
        **{cls: {"demonstrations": shown} for cls in AGENTS.values() if "demonstrations" in keywords_of(cls)[:2]},
    }.get(agent_class, {})


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("name", AGENTS)
def test_it_reaches_the_best_return(name, pair):
    make, agent_class = functools.partial(Match, *PAIRS[pair]), AGENTS[name]
    task = make()
    if agent_class is se_agents.NeuralBandit and not isinstance(task.action_space, spaces.Discrete):
        with pytest.raises(se.UsageError, match="must be Discrete"):
            agent_class(make)
        return
    small = {} if agent_class is se_agents.NeuralBandit else {"n_envs": 2, "n_steps": 64}
    if agent_class.__module__ == se_agents.MPO.__module__:
        small = {"train_freq": 64, "gradient_steps": 16, "learning_starts": 64, "batch_size": 64}
    if agent_class is se_agents.EvolutionStrategies and isinstance(task.action_space, spaces.Box):
        small = {"n_steps": 16, "decay_steps": 1000, "std": 0.1, "net_arch": []}  # Its usual steps are too coarse.
    agent = agent_class(make, **needs_of(agent_class, task), **small, seed=0)
    # A real number can only be approached, here to 3% of its range.
    enough = 0.97 if task.action_space.dtype.kind == "f" else 1
    streak = []

    def is_unsolved(agent, _):
        streak.append(task.return_of(agent) >= enough)
        return streak[-3:] != [True] * 3

    assert agent.learn(MOST_STEPS, is_unsolved).num_timesteps < MOST_STEPS
