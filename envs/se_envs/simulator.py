"""Copies of a task, stepped in compiled code. `Env`, `VectorEnv` and the fused rollout all run on this."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from se_envs.addresses import addresses, call_cost, call_mask, call_observe, call_reset, call_step
from se_envs.boxes import Box, boxed
from se_envs.errors import UsageError
from se_envs.jit import inlined, inner_kernel, kernel
from se_envs.task import Task


class Copies(NamedTuple):
    """A simulator as compiled code sees it, beginning with the addresses of its task's functions."""

    reset: int
    step: int
    observe: int
    cost: int
    mask: int
    params: np.ndarray
    rng: np.random.Generator
    states: np.ndarray
    steps: np.ndarray
    costs: np.ndarray
    allowed: np.ndarray
    limit: int
    choices: tuple[int, int]


@inlined
def _show(copies: Copies, index: int, obs: np.ndarray) -> None:
    state = copies.states[index]
    for i in range(len(obs)):  # An `observe` may write only some of it, as for a one-hot vector.
        obs[i] = 0.0 if copies.observe else state[i]
    if copies.observe:
        call_observe(copies.observe, (state, obs))
    if copies.mask:
        allowed = copies.allowed[index]
        for choice in range(len(allowed)):
            allowed[choice] = True
        call_mask(copies.mask, (state, copies.params, allowed))


@inner_kernel
def restart(copies: Copies, index: int, obs: np.ndarray) -> None:
    """Start a new episode in one copy, and write its first observation."""
    state = copies.states[index]
    for i in range(len(state)):
        state[i] = 0.0
    call_reset(copies.reset, (state, copies.params, copies.rng))
    copies.steps[index], copies.costs[index] = 0, 0.0
    _show(copies, index, obs)


@inlined
def _move(copies: Copies, index: int, action: np.ndarray) -> tuple[float, bool, bool]:
    state = copies.states[index]
    reward, terminated = call_step(copies.step, (state, action, copies.params, copies.rng))
    copies.steps[index] += 1
    if copies.cost:
        copies.costs[index] = call_cost(copies.cost, (state, action, copies.params))
    return reward, terminated, copies.steps[index] >= copies.limit


@inlined
def advance(copies: Copies, index: int, action: np.ndarray, obs: np.ndarray) -> tuple[float, bool, bool]:
    """Step one copy and write its observation. Returns the reward, terminated and truncated."""
    outcome = _move(copies, index, action)
    _show(copies, index, obs)
    return outcome


@kernel
def _restart_chosen(box: Box, chosen: np.ndarray, obs: np.ndarray) -> None:
    copies = box.contents
    for index in range(len(obs)):
        if chosen[index]:
            restart(copies, index, obs[index])
        else:
            _show(copies, index, obs[index])


@kernel
def _step_boxed(box: Box, actions: np.ndarray, ended: np.ndarray, outcomes: tuple[np.ndarray, ...]) -> bool:
    return _step_all(box.contents, actions, ended, outcomes)


@inner_kernel
def _step_all(copies: Copies, actions: np.ndarray, ended: np.ndarray, outcomes: tuple[np.ndarray, ...]) -> bool:
    """Step each copy, or restart it if its episode has `ended`. With an invalid action, do nothing and say False."""
    obs, rewards, terminated, truncated = outcomes
    (first, end), is_valid = copies.choices, True
    for action in actions.flat:  # With no branch, so that it vectorises.
        is_choice = (first <= action) & (action < end) & (action == np.floor(action))
        is_valid &= is_choice if end > first else not math.isnan(action)
    if not is_valid:
        return False
    for index in range(len(obs)):
        if ended[index]:
            restart(copies, index, obs[index])
        else:
            rewards[index], terminated[index], truncated[index] = _move(copies, index, actions[index])
    for index in range(len(obs)):  # Apart, so that no step waits for the one before it.
        _show(copies, index, obs[index])
    return True


class Simulator:
    """`count` copies of a task that share one generator, with episodes cut at `limit` steps."""

    def __init__(self, task: Task, count: int, limit: int = 2**62) -> None:
        self.task, self.count, self.limit = task, count, limit
        self.states = np.zeros((count, task.state_size))
        self.steps = np.zeros(count, np.int64)
        self.obs_size, space = task.obs_size, task.action_space
        self._choices = (int(space.start), int(space.start + space.n)) if isinstance(space, spaces.Discrete) else (0, 0)
        self.costs = np.zeros(count)
        """Of each copy's last step."""
        self.allowed = np.ones((count, self._choices[1] - self._choices[0] if task.mask else 0), np.bool_)
        """Each copy's mask now."""
        self._rng: np.random.Generator | None = None

    @functools.cached_property
    def copies(self) -> Box:
        return self._pack(self.task.params)

    def reset(self, rng: np.random.Generator, options: Mapping[str, Any] | None, chosen: np.ndarray) -> np.ndarray:
        """Restart the `chosen` copies, and return the observations of all."""
        if rng is not self._rng:
            self._rng = rng
            vars(self).pop("copies", None)
        obs = np.empty((self.count, self.obs_size), np.float32)
        _restart_chosen(self._pack(self.task.params_with(options)) if options else self.copies, chosen, obs)
        return self.in_space(obs)

    def step(self, actions: Any, ended: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Observations, rewards, terminated and truncated. A copy whose episode has `ended` restarts instead."""
        count = self.count
        obs, rewards = np.empty((count, self.obs_size), np.float32), np.zeros(count)
        terminated, truncated = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
        rows = self.task.action_rows(actions, count)
        if not _step_boxed(self.copies, rows, ended, (obs, rewards, terminated, truncated)):
            raise UsageError(f"The action {actions!r} is not in {self.task.action_space}.")
        return self.in_space(obs), rewards, terminated, truncated

    def info(self) -> dict[str, np.ndarray]:
        """What the task has of costs and masks, for each copy."""
        info = {"cost": self.costs.copy()} if self.task.cost else {}
        # Gymnasium's `sample(mask=...)` takes only int8.
        return info | {"action_mask": self.allowed.astype(np.int8)} if self.task.mask else info

    def in_space(self, obs: np.ndarray) -> np.ndarray:
        """Rows written by `observe`, in the shape and dtype of the observation space."""
        space = self.task.observation_space
        return obs.reshape(len(obs), *space.shape or ()).astype(space.dtype, copy=False)

    def _pack(self, params: np.ndarray) -> Box:
        if self._rng is None:
            raise UsageError("Call reset() before step().")
        arrays = self.states, self.steps, self.costs, self.allowed
        return boxed(
            Copies._make([*addresses(self.task), params, self._rng, *arrays, self.limit, self._choices]), _step_boxed
        )

    def __getstate__(self) -> dict[str, Any]:
        # Addresses mean nothing to a copy or to another process.
        return {name: value for name, value in vars(self).items() if name != "copies"}
