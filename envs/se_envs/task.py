"""What defines a compiled environment."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from se_envs.errors import UsageError, number, unknown, whole_number
from se_envs.mdp import FiniteMDP
from se_envs.signatures import require_keywords

MAX_STATE_SIZE = 2**24
_EXACT_IN_FLOAT32 = 2**24


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Functions that Numba can compile, and the constants they run on.

    `state`, `action` and `params` are float64 vectors, `obs` is a float32 vector and `rng` a NumPy generator.
    A discrete action or observation is a vector of one number.

        reset(state, params, rng)                                writes a first state, over zeros
        step(state, action, params, rng) -> reward, terminated   moves the state on, in place
        observe(state, obs)                                      writes the observation; by default the state's start
        cost(state, action, params) -> cost                      of the step that has just led to `state`
        mask(state, params, allowed)                             clears the flags of the actions that are forbidden
    """

    reset: Callable[..., None]
    step: Callable[..., tuple[float, bool]]
    observation_space: spaces.Box | spaces.Discrete
    action_space: spaces.Box | spaces.Discrete
    _: dataclasses.KW_ONLY
    observe: Callable[..., None] | None = None
    cost: Callable[..., float] | None = None
    mask: Callable[..., None] | None = None
    state_size: int = 0
    """By default, the size of an observation."""
    params: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    reset_options: tuple[str, ...] = ()
    """Names of the leading `params`, which `reset(options=...)` may replace."""
    draw: Callable[[np.ndarray], np.ndarray] | None = None
    """The RGB picture of a state."""
    render_fps: int = 30
    mdp: FiniteMDP | None = None
    optimal_return: Callable[..., float] | None = None

    def __post_init__(self) -> None:
        for name in "observation_space", "action_space":
            if not isinstance(getattr(self, name), spaces.Box | spaces.Discrete):
                raise UsageError(f"A task's {name} must be a Box or a Discrete; got {getattr(self, name)!r}.")
        space = self.observation_space
        if isinstance(space, spaces.Discrete) and abs(space.start) + space.n > _EXACT_IN_FLOAT32:
            raise UsageError(f"Observations pass through float32, which cannot tell all of {space} apart.")
        if self.mask and not isinstance(self.action_space, spaces.Discrete):
            raise UsageError(f"A mask needs Discrete actions; got {self.action_space}.")
        state_size = whole_number("state_size", self.state_size or self.obs_size, high=MAX_STATE_SIZE)
        if self.observe is None and state_size < self.obs_size:
            raise UsageError(f"state_size is {state_size}, but an observation has {self.obs_size}. Pass observe=.")
        try:
            params = np.array(self.params, np.float64).ravel()
        except (TypeError, ValueError) as error:
            raise UsageError(f"params must be a list or an array of numbers; got {self.params!r}.") from error
        vars(self).update(state_size=state_size, params=params)

    @property
    def obs_size(self) -> int:
        return math.prod(self.observation_space.shape or ())

    def params_with(self, options: Mapping[str, Any] | None) -> np.ndarray:
        """`params` under the options of one reset."""
        if not options:
            return self.params
        params = self.params.copy()
        for name, value in options.items():
            if name not in self.reset_options:
                raise UsageError(unknown("reset option", name, self.reset_options))
            params[self.reset_options.index(name)] = number(name, value)
        return params

    def action_rows(self, actions: Any, count: int) -> np.ndarray:
        """`count` actions as the rows that `step` takes."""
        rows = np.array(actions, np.float64, order="C")
        space = self.action_space
        if rows.size != count * (space.low.size if isinstance(space, spaces.Box) else 1):
            raise UsageError(f"Expected {count} action(s) from {space}; got shape {rows.shape}.")
        return rows.reshape(count, -1)

    def picture(self, state: np.ndarray) -> np.ndarray:
        if self.draw is None:
            raise UsageError("To render this task, give it draw=, a function from a state to an RGB array.")
        return self.draw(state)


def build(builder: Any, **settings: Any) -> Any:
    """Call the function, or `module:function`, that builds a task or an environment."""
    function: Any = load_env_creator(builder) if isinstance(builder, str) else builder
    require_keywords("environment setting", settings, function)
    return function(**settings)


def task_of(given: Task | Callable[..., Task] | str, settings: dict[str, Any]) -> Task:
    task = build((lambda: given) if isinstance(given, Task) else given, **settings)
    if not isinstance(task, Task):
        raise UsageError(f"The function registered as a task must return an se_envs.Task; got {task!r}.")
    return task
