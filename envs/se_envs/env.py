"""A task as a Gymnasium `Env`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from se_envs.errors import UsageError
from se_envs.mdp import FiniteMDP
from se_envs.simulator import Simulator
from se_envs.task import Task, task_of

_YES, _NO = np.ones(1, np.bool_), np.zeros(1, np.bool_)


class CompiledEnv(gym.Env):
    """One copy of a task, given as to `se_envs.register`."""

    # gym.make derives the modes "human" and "rgb_array_list" from this one.
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, task: Any, render_mode: str | None = None, **settings: Any) -> None:
        self.task: Task = task_of(task, settings)
        self.observation_space, self.action_space = self.task.observation_space, self.task.action_space
        self.metadata = self.metadata | {"render_fps": self.task.render_fps}
        self.render_mode = render_mode
        self._simulator = Simulator(self.task, 1)

    @property
    def state(self) -> np.ndarray:
        """The state, laid out as in Gymnasium's own version. It can be set."""
        return self._simulator.states[0].copy()

    @state.setter
    def state(self, state: np.ndarray) -> None:
        self._simulator.states[0] = state

    @property
    def mdp(self) -> FiniteMDP:
        """The tables and exact solvers of a finite task."""
        if self.task.mdp is None:
            raise AttributeError(f"{self} is not a finite MDP.")
        return self.task.mdp

    @property
    def optimal_return(self) -> Callable[..., float]:
        """A function that gives the best expected return of an episode, for a task that knows it."""
        if self.task.optimal_return is None:
            raise AttributeError(f"{self} does not know its optimal return.")
        return self.task.optimal_return

    @property
    def action_masks(self) -> Callable[[], np.ndarray]:
        """A function that gives the flags of the actions allowed now, for a task that has a mask."""
        if self.task.mask is None:
            raise AttributeError(f"{self} has no mask.")
        return self._simulator.allowed[0].copy

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._simulator.reset(self.np_random, options, _YES)[0], self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, rewards, terminated, _ = self._simulator.step(action, _NO)
        return obs[0], rewards.item(), terminated.item(), False, self._info()

    def render(self) -> Any:
        if self.render_mode is None:
            raise UsageError("To render, make the environment with render_mode='rgb_array' or 'human'.")
        return self.task.picture(self.state)

    def _info(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self._simulator.info().items()}
