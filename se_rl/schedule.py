"""Numbers that change as an agent learns."""

import numbers
from typing import Any

from se_envs.errors import UsageError, number, whole_number
from se_rl.parts import Part


class Schedule(Part):
    """Goes from `start` to `end` in `steps` of the agent's `num_timesteps`, beginning `after` so many, and then stays.

    It moves by equal steps, or if `geometric` by equal factors. Use it as a weight, as `alpha` or as `beta`.
    """

    def __init__(self, start: float, end: float, steps: int, *, after: int = 0, geometric: bool = False) -> None:
        self.start, self.end = number("A schedule's start", start), number("A schedule's end", end)
        self.steps, self.after = whole_number("A schedule's steps", steps), whole_number("after", after, low=0)
        self.geometric = bool(geometric)
        if geometric and not (min(self.start, self.end) > 0 or max(self.start, self.end) < 0):
            raise UsageError(f"A geometric schedule cannot reach or cross 0; got {start} to {end}.")

    def __call__(self, timestep: int) -> float:
        done = max(timestep - self.after, 0) / self.steps
        if done >= 1:
            return self.end
        if self.geometric:
            return self.start * (self.end / self.start) ** done
        return self.start + done * (self.end - self.start)

    def __mul__(self, factor: Any) -> Any:
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        start, end = float(factor) * self.start, float(factor) * self.end
        return Schedule(start, end, self.steps, after=self.after, geometric=self.geometric and factor != 0)

    __rmul__ = __mul__

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))


def number_or_schedule(name: str, value: Any, low: float = float("-inf")) -> float | Schedule:
    if isinstance(value, Schedule):
        number(name, min(value.start, value.end), low)
        return value
    if callable(value):
        raise UsageError(f"{name} must be a number or an se.Schedule, which a checkpoint can hold; got {value!r}.")
    return number(name, value, low)


def ends_of(value: Any) -> list[float]:
    """Its first and its last value; nothing for what sets itself."""
    if isinstance(value, Schedule):
        return [value.start, value.end]
    return [] if isinstance(value, Part) else [value, value]


def value_at(value: float | Schedule, timestep: int) -> float:
    return value(timestep) if isinstance(value, Schedule) else value
