"""Evolution strategies as an agent."""

import copy

import numpy as np
import pytest

import se_rl as se
from se_agents import EvolutionStrategies
from se_rl.state import snapshot
from toys import weights_of


def small(**more):
    return EvolutionStrategies("CartPole-v1", **{"seed": 0, "population": 6, "n_steps": 100} | more)


def test_its_step_is_the_textbook_estimate():
    agent, batches = small(rho=1e6, learning_rate=0), []
    centre = weights_of(agent)
    agent.learn(1, lambda _, batch: batches.append(batch))
    ((noise, returns),) = [((batch.sample - centre) / 0.3, batch.returns) for batch in batches]
    np.testing.assert_allclose(noise[:3], -noise[3:], atol=1e-5)
    expected = (returns - returns.mean()) / returns.std(ddof=1) @ noise / (6 * 0.3)
    np.testing.assert_allclose(-agent.loop.student.model.gradient, expected, atol=1e-3)
    np.testing.assert_array_equal(weights_of(agent), centre)
    assert agent.num_timesteps == 600 == agent.rollout_size


def test_a_checkpoint_and_a_copy_go_on_as_the_agent_does(tmp_path):
    agent = small().learn(1200)
    agent.save(tmp_path / "agent.se")
    others = se.load(tmp_path / "agent.se", "CartPole-v1"), copy.deepcopy(agent)
    agent.learn(1200)
    for other in others:
        np.testing.assert_equal(snapshot(other.learn(1200).state()), snapshot(agent.state()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: small(population=5), "even"),
        (lambda: small(gamma=0.9), "gamma is for agents that learn from steps"),
        (lambda: se.Agent("CartPole-v1", se.EpisodeReturn() + se.LogQ()), "cannot be scaled or combined"),
    ],
)
def test_what_it_cannot_use_is_refused(make, message):
    with pytest.raises(se.UsageError, match=message):
        make()
