"""Units do not matter, and a number that is not finite never reaches an update."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import se_envs
import se_rl as se
from any_space import IMAGE, Match
from se_agents import IntrinsicReward, PolicyGradient, RLAsInference
from se_rl.state import snapshot
from se_runs.evaluation import play
from toys import Counter, weights_of


def scaled(reward, obs):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda value: value * reward)
    return gym.wrappers.TransformObservation(
        env, lambda value: value * np.float32(obs), spaces.Box(-np.inf, np.inf, (4,))
    )


@pytest.mark.parametrize(("reward", "obs"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
@pytest.mark.parametrize("make", [PolicyGradient, RLAsInference])
def test_scaled_cartpole_is_solved_and_valued_in_its_own_units(make, reward, obs):
    agent = make(lambda: scaled(reward, obs), seed=0).learn(25_000)
    assert play(agent, scaled(1, obs), 3, seed=0)[0].mean() >= 475
    assert agent.value(np.zeros(4)) / reward == pytest.approx(1 / (1 - 0.99), rel=0.2)


@pytest.mark.parametrize("make", [PolicyGradient, RLAsInference, IntrinsicReward])
@pytest.mark.parametrize("reward", [1e6, 1e-6])
def test_the_unit_of_reward_leaves_the_weights_as_they_are(make, reward):
    first, second = (weights_of(make(lambda unit=unit: scaled(unit, 1), seed=0).learn(2048)) for unit in (1, reward))
    np.testing.assert_allclose(first, second, atol=1e-3)


class FailsOnce(Counter):
    def __init__(self, what, value):
        super().__init__(7)
        self.what, self.value, self.total = what, value, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.total += 1
        if self.total != 50:
            return obs, reward, *rest
        return (obs, self.value, *rest) if self.what == "reward" else (obs + self.value, reward, *rest)


def learned(agent):
    return {
        name: array for name, array in snapshot(agent.state()).items() if not name.startswith(("rng", "normalizer"))
    }


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("what", ["reward", "observation"])
@pytest.mark.parametrize("n_steps", [25, 32])
def test_the_environments_fault_is_named_with_its_step_and_changes_nothing(what, value, n_steps):
    agent = PolicyGradient(FailsOnce(what, value), n_steps=n_steps, seed=0).learn(1)
    before, mean = learned(agent), agent.actor.observations.moments.mean.copy()
    with pytest.raises(se.UsageError, match=f"environment's {what} at step 50 is not finite"):
        agent.learn(1)
    np.testing.assert_equal([learned(agent), agent.actor.observations.moments.mean], [before, mean])
    assert agent.learn(1).num_timesteps == 2 * n_steps
    assert np.isfinite(agent.value([1.0]))


def test_a_compiled_environments_fault_is_named_too(registry):
    def reset(state, params, rng):
        pass

    def step(state, action, params, rng):
        state[0] = np.nan if state[0] == 4 else state[0] + 1
        return 0.0, False

    se_envs.register("Decays-v0", se_envs.Task(reset, step, spaces.Box(0, 9, (1,)), spaces.Discrete(2)))
    with pytest.raises(se.UsageError, match="observation at step 33 is not finite"):
        PolicyGradient("Decays-v0").learn(1)


def test_nan_in_an_image_is_not_hidden_by_the_cast_to_bytes():
    env = Match(IMAGE, spaces.Discrete(2))
    agent = PolicyGradient(env, n_steps=8).learn(1)
    env.shown = [np.full(IMAGE.shape, np.nan)] * 2
    with pytest.raises(se.UsageError, match=r"obs has the value nan.*before step 9"):
        agent.learn(1)


class Spoils:
    __name__, value = "spoils", 0.0

    def __call__(self, obs, action):
        return np.where(np.arange(len(obs)) == 5, self.value, 0.0)


class OwnScore(se.Experience):
    def __init__(self, fn):
        self.fn = fn

    def score(self, batch):
        return self.fn(batch.obs, batch.action)


class OwnBonus(se.Bonus):
    __init__, bonus = OwnScore.__init__, OwnScore.score


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda fn: se.LogQ(se.Reward() + se.Reward(fn)), r"Reward\(spoils\) gave .* at step 1030"),
        (lambda fn: se.LogQ(se.Reward() + se.Constraint(fn, budget=1)), r"Constraint\(spoils\) gave .* at step 1030"),
        (lambda fn: se.LogQ(se.Reward() + se.Intrinsic(OwnBonus(fn))), r"OwnBonus\(\) gave .* at step 1030"),
        (lambda fn: se.Q() + OwnScore(fn), r"OwnScore\(\) gave .* at step 1030"),
        (lambda fn: se.LogQ() + se.Rule(fn, soft=True), r"Rule\(spoils\) gave .* at step 1030"),
        (lambda fn: se.LogQ() + se.Rule(fn), r"Rule\(spoils\) gave .* before step 1025"),
    ],
)
def test_an_experiences_fault_is_named_with_its_step_and_changes_no_network(objective, message, value):
    spoils = Spoils()
    agent = se.Agent("CartPole-v1", objective(spoils), seed=0).learn(1)
    before, spoils.value = learned(agent), value
    with pytest.raises(se.UsageError, match=message):
        agent.learn(1)
    np.testing.assert_equal(learned(agent), before)
    spoils.value = 0.0
    assert agent.learn(1).num_timesteps == 2048
    assert all(np.isfinite(array).all() for array in learned(agent).values())


@pytest.mark.parametrize("settings", [{}, {"backend": "torch"}, {"recurrent": True}], ids=str)
@pytest.mark.parametrize(("n_steps", "batch_size"), [(65, 64), (3, 2), (2, 1)])
def test_a_last_minibatch_of_one_does_no_harm(n_steps, batch_size, settings):
    task = Match(spaces.Discrete(2), spaces.Discrete(2))
    agent = PolicyGradient(task, n_steps=n_steps, batch_size=batch_size, n_epochs=4, seed=0, **settings).learn(400)
    assert task.return_of(agent) == 1
