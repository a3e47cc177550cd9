"""Environments and experiences whose right answers are known."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import se_rl as se
from se_rl.state import snapshot


class Counter(gym.Env):
    """Shows the steps so far and pays 1 for each. After `length` it sets the flags in `ending`."""

    def __init__(self, length=3, ending=(True, False), action_space=None):
        self.observation_space = spaces.Box(0, 1000, (1,))
        self.action_space = action_space or spaces.Discrete(2)
        self.length, self.ending = length, ending
        self._obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._obs = np.zeros(1, np.float32)
        return self._obs, {}

    def step(self, action):
        assert action in self.action_space
        assert self._obs[0] < self.length, "stepped after the end"
        self._obs += 1  # In place, as some environments do.
        return self._obs, 1.0, *(self.ending if self._obs[0] == self.length else (False, False)), {}


class Constant(Counter):
    """The same, but it always looks alike."""

    def step(self, action):
        return np.zeros(1, np.float32), *super().step(action)[1:]


class Bandit(gym.Env):
    """One step. Each arm is a function from a generator to a reward."""

    def __init__(self, *arms):
        self.observation_space, self.action_space, self.arms = spaces.Discrete(1), spaces.Discrete(len(arms)), arms

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.arms[action](self.np_random)), True, False, {}


class PrefersLeft(se.Experience):
    def score(self, batch):
        return batch.action == 0


def batches_of(agent, count=1):
    batches = []
    agent.learn(count * agent.rollout_size, lambda _, batch: batches.append(batch))
    return batches


def assert_same(first, second):
    np.testing.assert_equal(snapshot(first.state()), snapshot(second.state()))


def weights_of(agent):
    return torch.nn.utils.parameters_to_vector(agent.policy.parameters()).detach().numpy()


def chance_of(agent, obs, action):
    return np.mean(agent.predict(np.repeat([obs], 4000, axis=0))[0] == action)


class Walk(gym.Env):
    """A random walk that ends either way. With `reuses`, every observation is the same array."""

    def __init__(self, nested=False, reuses=False, action_space=None):
        box = spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space = spaces.Dict(at=box, time=spaces.Discrete(9)) if nested else box
        self.action_space, self.nested, self.reuses = action_space or spaces.Discrete(2), nested, reuses
        self._at = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._at[:], self._time = self.np_random.normal(size=2), 0
        return self._obs(), {}

    def step(self, action):
        self._at += self.np_random.normal(action, size=2)
        self._time += 1
        terminated = bool(self.np_random.random() < 0.15)
        return self._obs(), float(np.float32(self._at[0])), terminated, self._time == 6 and not terminated, {}

    def _obs(self):
        at = self._at if self.reuses else self._at.copy()
        return {"at": at, "time": self._time} if self.nested else at


class Cue(gym.Wrapper):
    """A short `SE/Memory-v0`. If `masked`, it has a third action that is always forbidden."""

    def __init__(self, masked=False):
        super().__init__(gym.make("SE/Memory-v0", delay=6))
        self.action_space = spaces.Discrete(2 + masked)
        if masked:
            self.action_masks = np.int8([1, 1, 0]).copy
