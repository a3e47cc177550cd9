"""Decides when a compiled twin may stand in for one of Gymnasium's environments."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np

_ORIGINALS = {
    "Acrobot-v1": "acrobot:AcrobotEnv",
    "CartPole-v1": "cartpole:CartPoleEnv",
    "MountainCar-v0": "mountain_car:MountainCarEnv",
    "MountainCarContinuous-v0": "continuous_mountain_car:Continuous_MountainCarEnv",
    "Pendulum-v1": "pendulum:PendulumEnv",
}
_PROBE_STEPS = 20


def twin_of(env_id: str) -> str | None:
    """The id of the compiled twin of `env_id`; None if it has none, or is no longer what Gymnasium ships."""
    if env_id not in _ORIGINALS or env_id not in gym.registry:
        return None
    twin_id = f"SE/{env_id}"
    spec = gym.spec(env_id)
    as_shipped = (
        spec.entry_point == f"gymnasium.envs.classic_control.{_ORIGINALS[env_id]}"
        and spec.max_episode_steps == gym.spec(twin_id).max_episode_steps
        and not spec.kwargs
        and not spec.additional_wrappers
    )
    if not as_shipped:
        return None
    original, twin = gym.make(env_id).unwrapped, gym.make(twin_id).unwrapped
    return twin_id if not _is_patched(type(original)) and _behave_alike(original, twin) else None


def _is_patched(env_class: type) -> bool:
    """Whether the class, or one of its methods, was defined outside Gymnasium."""
    home = inspect.getmodule(env_class)
    methods = [getattr(env_class, name) for name in ("__init__", "reset", "step")]
    methods += filter(inspect.isfunction, vars(env_class).values())
    return not env_class.__module__.startswith("gymnasium.") or any(
        getattr(method, "__globals__", None) is not vars(home) for method in methods
    )


def _behave_alike(original: Any, twin: Any) -> bool:
    """A short run of both, which catches changed constants and a Gymnasium release with other dynamics."""
    if (original.observation_space, original.action_space) != (twin.observation_space, twin.action_space):
        return False
    twin.action_space.seed(0)
    expected, actual = [original.reset(seed=0)[0]], [twin.reset(seed=0)[0]]
    for _ in range(_PROBE_STEPS):
        action = twin.action_space.sample()
        expected += original.step(action)[:4]
        actual += twin.step(action)[:4]
        if expected[-2]:
            break
    return np.allclose(np.hstack(expected), np.hstack(actual), rtol=0, atol=1e-5)
