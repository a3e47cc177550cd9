"""Slips in a user's code that would otherwise train or save a wrong agent, with no sign of it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import se_rl as se
from se_agents import PolicyGradient

BOX = spaces.Box(-1, 1, (2,))


def cartpole():
    return gym.make("CartPole-v1")


def normalised():
    return gym.wrappers.RecordEpisodeStatistics(gym.wrappers.NormalizeObservation(cartpole()))


@pytest.mark.parametrize(
    "make",
    [
        normalised,
        lambda: VecMonitor(VecNormalize(DummyVecEnv([cartpole]))),
        lambda: DummyVecEnv([normalised]),
        lambda: gym.vector.SyncVectorEnv([normalised]),
        lambda: gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([cartpole])),
    ],
)
def test_a_wrapper_that_normalises_is_refused_unless_the_agent_does_not(make):
    with pytest.raises(se.UsageError, match=r"Take \w*Normalize\w* off"):
        PolicyGradient(make())
    assert PolicyGradient(make(), normalize_obs=False, n_steps=8).learn(1).num_timesteps == 8


def test_a_wrapper_that_normalises_only_rewards_is_accepted():
    assert PolicyGradient(VecNormalize(DummyVecEnv([cartpole]), norm_obs=False), n_steps=8).learn(1).num_timesteps == 8


class Answers(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, *answer):
        self.observation_space, self.answer = space, answer

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.answer


@pytest.mark.parametrize("obs", [0.5, [0.5], np.zeros(1), np.zeros(3), np.zeros((1, 2))])
@pytest.mark.parametrize("nested", [False, True])
def test_an_observation_of_another_shape_is_not_spread_over_the_space(obs, nested):
    space, obs = (spaces.Dict(a=BOX), {"a": obs}) if nested else (BOX, obs)
    with pytest.raises(se.UsageError, match=r"has shape .* but its space is Box"):
        PolicyGradient(Answers(space, obs, 0.0, False, False, {})).learn(1)


def test_a_step_of_the_old_gym_is_named():
    with pytest.raises(se.UsageError, match=r"step\(\) must return"):
        PolicyGradient(Answers(BOX, np.zeros(2), 0.0, False, {})).learn(1)


def test_a_part_that_learns_in_arrays_must_say_which_to_save():
    class Counts(se.Experience):
        def setup(self, context):
            self.counts = np.ones(2)

        def score(self, batch):
            return -np.log(self.counts[batch.action])

        def learn(self, batch):
            np.add.at(self.counts, batch.action, 1)

    with pytest.raises(se.UsageError, match="Counts learns, and a checkpoint would lack its counts"):
        se.Agent("CartPole-v1", se.LogQ() + Counts())
