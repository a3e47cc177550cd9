"""DeepSea (Osband et al., 2019): a treasure that random play finds once in 2^size episodes. State: row, column."""

import functools

import numpy as np
from gymnasium import spaces

from se_envs.errors import whole_number
from se_envs.pictures import AGENT, FLOOR, GOAL, WALL, picture_of
from se_envs.task import Task

MAX_SIZE = 200
TREASURE, FARE = 1.0, 0.01
"""The fare is what all the moves to the treasure cost together."""


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    state[0], state[1] = 0, 0


# params: the size, and then for each row and column the action that moves right.
def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    size, row, column = int(params[0]), int(state[0]), int(state[1])
    if row == size:
        return 0.0, True
    right = action[0] == params[1 + row * size + column]
    at_bottom = row + 1 == size
    state[0], state[1] = row + 1, 0 if at_bottom else max(column + (1 if right else -1), 0)
    return right * (TREASURE * (column + 1 == size) - FARE / size), at_bottom


def observe(state: np.ndarray, obs: np.ndarray) -> None:
    obs[0] = state[0] * (state[0] + 1) // 2 + state[1]


def _draw(size: int, state: np.ndarray) -> np.ndarray:
    cells = np.where(np.tri(size + 1, size, dtype=np.bool_), FLOOR, WALL)
    cells[size - 1, size - 1], cells[int(state[0]), int(state[1])] = GOAL, AGENT
    return picture_of(cells)


def deep_sea(size: int = 10, mapping_seed: int | None = 0) -> Task:
    """Each step sinks one row, and moves left for free or right for a small cost. Only `size` moves right pay.

    The observation numbers the cells that can be reached, row by row, and then the bottom. `mapping_seed` shuffles the
    two actions in each cell; with None, 1 is always right.
    """
    size = whole_number("size", size, high=MAX_SIZE)
    rightward = np.ones(size * size)
    if mapping_seed is not None:
        rightward[:] = np.random.default_rng(whole_number("mapping_seed", mapping_seed, low=0)).integers(
            2, size=size**2
        )
    return Task(
        reset,
        step,
        spaces.Discrete(size * (size + 1) // 2 + 1),
        spaces.Discrete(2),
        observe=observe,
        state_size=2,
        params=np.concatenate([[size], rightward]),
        draw=functools.partial(_draw, size),
        render_fps=8,
        optimal_return=_optimal_return,
    )


def _optimal_return() -> float:
    return TREASURE - FARE
