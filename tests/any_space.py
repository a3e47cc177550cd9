"""Spaces of every kind, and a task over any two of them whose best return is 1."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

IMAGE = spaces.Box(0, 255, (8, 9, 3), np.uint8)
OBSERVATIONS = {
    "box": spaces.Box(-5, 5, (2, 3), np.float64),
    "scalar": spaces.Box(0, 1, ()),
    "integers": spaces.Box(-100, 100, (3,), np.int16),
    "discrete": spaces.Discrete(4, start=-2),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[1, -1], [0, 7]]),
    "multi-binary": spaces.MultiBinary((2, 3)),
    "nested": spaces.Dict(
        b=spaces.Tuple([spaces.Discrete(3, start=5), spaces.Dict({7: spaces.MultiBinary(2)})]),
        a=spaces.Box(-1, 1, (2,)),
    ),
    "image": IMAGE,
    "image and more": spaces.Tuple([IMAGE, spaces.Discrete(3)]),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=-7),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [3, 1]], np.int8, start=[[1, -1], [0, 7]]),
    "multi-binary": spaces.MultiBinary((3, 1)),
    "shifted": spaces.Box(1000, 1001, ()),
    "lopsided": spaces.Box(np.array([-1e-3, 0]), np.array([1e-2, 1e5]), dtype=np.float64),
    "unbounded": spaces.Box(np.float32([-np.inf, 3]), np.float32([np.inf, np.inf])),
    "integers": spaces.Box(-2, 2, (1, 2), np.int32),
}

_shapes = array_shapes(min_dims=0, max_dims=3, max_side=3)


@st.composite
def _boxes(draw):
    dtype = np.dtype(draw(st.sampled_from(["float16", "float32", "float64", "int8", "int64", "uint8", "bool"])))
    low = draw(st.integers(0, 0 if dtype.kind == "b" else 50)) * (
        1 if dtype.kind in "ub" else draw(st.sampled_from([1, -1]))
    )
    high = low + draw(st.integers(0, 1 if dtype.kind == "b" else 50))
    if dtype.kind == "f":
        low, high = draw(st.sampled_from([low, -np.inf])), draw(st.sampled_from([high, np.inf]))
    return spaces.Box(low, high, draw(_shapes), dtype.type)


@st.composite
def _multi_discretes(draw):
    shape, dtype = draw(array_shapes(max_dims=3, max_side=2)), draw(st.sampled_from([np.int8, np.int64]))
    nvec, start = (draw(arrays(dtype, shape, elements=st.integers(*ends))) for ends in ((1, 4), (-9, 9)))
    return spaces.MultiDiscrete(nvec, dtype, start=start)


action_spaces = st.one_of(
    _boxes(),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.sampled_from([0, -3, 2**40])),
    _multi_discretes(),
    st.builds(spaces.MultiBinary, st.integers(1, 4) | array_shapes(max_dims=2, max_side=3)),
)
observation_spaces = st.recursive(
    action_spaces,
    lambda items: (
        st.lists(items, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), items, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


class Match(gym.Env):
    """One step. It shows one of two observations, and pays for being near the action that belongs to it."""

    def __init__(self, observation_space, action_space, wanted=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.shown = two_of(observation_space)
        self.wanted = [np.asarray(each) for each in wanted or two_of(action_space)]
        self.reach = np.abs(np.subtract(*np.float64(self.wanted)))
        if isinstance(action_space, spaces.Box):
            span = np.float64(action_space.high) - action_space.low
            self.reach = np.where(np.isfinite(span) & (span > 0), span, 2.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.which = self.np_random.integers(2)
        return self.shown[self.which], {}

    def step(self, action):
        assert np.asarray(action).dtype == self.action_space.dtype
        assert action in self.action_space
        miss = np.abs(np.float64(action) - self.wanted[self.which])
        miss = miss / self.reach if isinstance(self.action_space, spaces.Box) else miss > 0
        return self.shown[self.which], 1 - float(np.max(miss)), True, False, {"cost": 0.0}

    def expert(self, obs):
        space = self.observation_space
        second = spaces.flatten(space, self.shown[1])
        singles = iterate(batch_space(space), obs)
        return np.array([self.wanted[np.array_equal(spaces.flatten(space, each), second)] for each in singles])

    def return_of(self, agent):
        rewards = []
        for self.which in range(2):
            rewards.append(self.step(agent.predict(self.shown[self.which], deterministic=True)[0])[1])
        return min(rewards)


def two_of(space):
    """Different, if the space has two values."""
    space.seed(0)
    first, *others = (space.sample() for _ in range(12))
    flat = spaces.flatten(space, first)
    return first, next((each for each in others if (spaces.flatten(space, each) != flat).any()), first)
