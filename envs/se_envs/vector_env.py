"""A task as a Gymnasium `VectorEnv`."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from se_envs.errors import UsageError, whole_number
from se_envs.simulator import Simulator
from se_envs.task import Task, task_of

MAX_COPIES = 2**20


class CompiledVectorEnv(VectorEnv):
    """`num_envs` copies of a task. A copy whose episode ends restarts on the next step, as is Gymnasium's default."""

    def __init__(
        self, task: Any, num_envs: int, max_episode_steps: int = -1, render_mode: str | None = None, **settings: Any
    ) -> None:
        self.task: Task = task_of(task, settings)
        self.num_envs = whole_number("num_envs", num_envs, high=MAX_COPIES)
        self.single_observation_space, self.single_action_space = self.task.observation_space, self.task.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": self.task.render_fps,
            "autoreset_mode": AutoresetMode.NEXT_STEP,
        }
        self.render_mode = render_mode
        # As in gym.make, -1 lifts the time limit.
        limit = 2**62 if max_episode_steps == -1 else whole_number("max_episode_steps", max_episode_steps)
        self.simulator = Simulator(self.task, self.num_envs, limit)
        self._ended = np.zeros(self.num_envs, np.bool_)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        options = dict(options or {})
        chosen = np.array(options.pop("reset_mask", np.ones(self.num_envs)), np.bool_)
        if chosen.shape != (self.num_envs,):
            raise UsageError(f"reset_mask must have shape ({self.num_envs},); got {chosen.shape}.")
        obs = self.simulator.reset(self.np_random, options, chosen)
        self._ended &= ~chosen
        return obs, self._info()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        obs, rewards, terminated, truncated = self.simulator.step(actions, self._ended)
        self._ended = terminated | truncated
        return obs, rewards, terminated, truncated, self._info()

    def render(self) -> Any:
        return tuple(self.task.picture(state) for state in self.simulator.states)

    def _info(self) -> dict[str, Any]:
        info = self.simulator.info()
        # Under `_name`, Gymnasium expects to be told which copies have that entry.
        return info | {f"_{name}": np.ones(self.num_envs, np.bool_) for name in info}
