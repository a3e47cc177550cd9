"""A cue that must be remembered, after bsuite's memory length (Osband et al., 2020). State: cue, time, delay."""

import functools

import numpy as np
from gymnasium import spaces

from se_envs.errors import whole_number
from se_envs.pictures import AGENT, FLOOR, GOAL, HAZARD, KEY, picture_of
from se_envs.task import Task

MAX_DELAY = 1000
WAIT, ANSWER = 2, 3


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    state[0], state[2] = rng.random() < 0.5, params[0]


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    state[1] += 1
    has_answered = state[1] > state[2]
    return 1.0 * (has_answered and action[0] == state[0]), has_answered


def observe(state: np.ndarray, obs: np.ndarray) -> None:
    obs[0] = state[0] if state[1] == 0 else WAIT if state[1] < state[2] else ANSWER


def _draw(delay: int, state: np.ndarray) -> np.ndarray:
    cells = np.full((1, delay + 2), FLOOR)
    cells[0, -1], cells[0, min(int(state[1]), delay + 1)], cells[0, 0] = GOAL, AGENT, KEY if state[0] else HAZARD
    return picture_of(cells)


def memory(delay: int = 10) -> Task:
    """Shows 0 or 1, then 2, and after `delay` steps 3. There, repeating the cue pays 1, so a guess earns 0.5."""
    delay = whole_number("delay", delay, high=MAX_DELAY)
    return Task(
        reset,
        step,
        spaces.Discrete(4),
        spaces.Discrete(2),
        observe=observe,
        state_size=3,
        params=np.array([delay]),
        draw=functools.partial(_draw, delay),
        render_fps=8,
        optimal_return=functools.partial(float, 1),
    )
