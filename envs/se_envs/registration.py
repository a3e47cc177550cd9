"""The call that turns a task into a Gymnasium id."""

from collections.abc import Callable

import gymnasium as gym

from se_envs.errors import UsageError, whole_number
from se_envs.task import Task

ENTRY_POINT = "se_envs.env:CompiledEnv"


def register(
    env_id: str,
    task: Task | Callable[..., Task] | str,
    max_episode_steps: int | None = None,
    reward_threshold: float | None = None,
) -> None:
    """Give `env_id` an `Env` for `gym.make`, a `VectorEnv` for `gym.make_vec`, and the fused rollout for agents.

    `task` is a `Task`, a function that builds one from the keywords of `gym.make`, or that function's `module:name`.
    """
    if not isinstance(task, Task | str) and not callable(task):
        raise UsageError(f"task must be an se_envs.Task, or a function that returns one; got {task!r}.")
    gym.register(
        env_id,
        entry_point=ENTRY_POINT,
        vector_entry_point="se_envs.vector_env:CompiledVectorEnv",
        max_episode_steps=None if max_episode_steps is None else whole_number("max_episode_steps", max_episode_steps),
        reward_threshold=reward_threshold,
        kwargs={"task": task},
    )
