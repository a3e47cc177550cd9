"""A ball to catch, seen only as pixels. State: the ball's row and column, the paddle's column, size, scale."""

import functools

import numpy as np
from gymnasium import spaces

from se_envs.errors import whole_number
from se_envs.pictures import AGENT, FLOOR, GOAL, picture_of
from se_envs.task import Task

MAX_SIZE, MAX_SCALE = 32, 16
WHITE = 255


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    size = params[0]
    state[1], state[2], state[3], state[4] = int(rng.random() * size), size // 2, size, params[1]


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    last = params[0] - 1
    state[0], state[2] = min(state[0] + 1, last), min(max(state[2] + action[0] - 1, 0), last)
    has_landed = state[0] == last
    return 1.0 * (has_landed and state[1] == state[2]), has_landed


def observe(state: np.ndarray, obs: np.ndarray) -> None:
    size, scale = int(state[3]), int(state[4])
    for row, column in (int(state[0]), int(state[1])), (size - 1, int(state[2])):
        for y in range(row * scale, (row + 1) * scale):
            for x in range(column * scale, (column + 1) * scale):
                obs[y * size * scale + x] = WHITE


def _draw(size: int, state: np.ndarray) -> np.ndarray:
    cells = np.full((size, size), FLOOR)
    cells[-1, int(state[2])], cells[int(state[0]), int(state[1])] = AGENT, GOAL
    return picture_of(cells)


def catch(size: int = 8, scale: int = 1) -> Task:
    """A ball falls down `size` cells of `scale` pixels each. Go left, stay or go right: meeting it pays 1."""
    size, scale = whole_number("size", size, 2, MAX_SIZE), whole_number("scale", scale, high=MAX_SCALE)
    return Task(
        reset,
        step,
        spaces.Box(0, WHITE, (size * scale, size * scale, 1), np.uint8),
        spaces.Discrete(3),
        observe=observe,
        state_size=5,
        params=np.array([size, scale]),
        draw=functools.partial(_draw, size),
        render_fps=8,
        optimal_return=functools.partial(float, 1),
    )
