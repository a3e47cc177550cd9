"""A user's annotations may name types that exist only for a type checker."""

from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
import torch

import se_envs
import se_rl as se
from se_agents import Distillation, PolicyGradient
from toys import assert_same

if TYPE_CHECKING:
    from numpy.typing import NDArray

SETTINGS = {"n_envs": 2, "n_steps": 20, "seed": 0}


def leaning(obs: NDArray) -> NDArray:
    return (obs[:, 2] > 0).astype(int)


def test_a_reward_and_an_expert():
    def agrees(obs: NDArray, action: NDArray) -> NDArray:
        return 1.0 * (leaning(obs) == action)

    rewards = agrees, lambda obs, action: agrees(obs, action)
    assert_same(*(se.Agent("CartPole-v1", se.LogQ(se.Reward(fn)), **SETTINGS).learn(80) for fn in rewards))
    assert_same(*(Distillation("CartPole-v1", fn, **SETTINGS).learn(80) for fn in (leaning, lambda obs: leaning(obs))))


def test_an_agent_of_ones_own():
    class Own(PolicyGradient):
        def __init__(self, env, prior: NDArray | None = None, **settings):
            super().__init__(env, **settings)

    assert_same(*(kind("CartPole-v1", **SETTINGS).learn(80) for kind in (Own, PolicyGradient)))


def test_the_builder_of_a_task(registry):
    def reset(state, params, rng):
        state[0] = params[0]

    def step(state, action, params, rng):
        return state[0], False

    def task(params: NDArray = (0.0,)):
        return se_envs.Task(reset, step, *2 * [gym.spaces.Box(-1, 1, (1,))], params=params)

    se_envs.register("Annotated-v0", task)
    env = gym.make("Annotated-v0", params=[0.5])
    env.reset()
    assert env.step(np.zeros(1, np.float32))[1] == 0.5


def test_a_model():
    class Mean(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = torch.nn.Parameter(torch.zeros(()))

        def log_prob(self, x: NDArray):
            return -((x[:, 0] - self.mean) ** 2)

    model = se.fit(Mean(), se.Data(np.ones((8, 1))), n_epochs=200, learning_rate=0.05)
    np.testing.assert_allclose(model.mean.item(), 1, atol=0.01)
