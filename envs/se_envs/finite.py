"""Finite MDPs as compiled tasks: random, chain and three grids. The observation is the state's number."""

import functools
import math

import numpy as np
from gymnasium import spaces

from se_envs.errors import number, whole_number
from se_envs.jit import kernel
from se_envs.mdp import FiniteMDP
from se_envs.pictures import AGENT, DOOR, FLOOR, GOAL, HAZARD, KEY, WALL, picture_of
from se_envs.task import Task

MAX_STATES, MAX_ACTIONS = 1024, 16
_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


@kernel
def _draw_index(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    return np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right")


# params: the numbers of states and actions, the cumulative start distribution, the terminal flags, and then for
# each state and action the cumulative distribution of the next state followed by the reward for each.
# Last, if there are costs, that of arriving in each state.
def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    state[0] = _draw_index(params[2 : 2 + int(params[0])], rng)


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    n_states, n_actions = int(params[0]), int(params[1])
    row = 2 + 2 * n_states * (1 + int(state[0]) * n_actions + int(action[0]))
    arrival = _draw_index(params[row : row + n_states], rng)
    state[0] = arrival
    return params[row + n_states + arrival], params[2 + n_states + arrival] == 1


def cost(state: np.ndarray, action: np.ndarray, params: np.ndarray) -> float:
    return params[len(params) - int(params[0]) + int(state[0])]


def _draw(floors: np.ndarray, state: np.ndarray) -> np.ndarray:
    """States number the cells of `floors` [floor, row, column], of which the agent's floor is shown."""
    floor, row, column = np.unravel_index(int(state[0]), floors.shape)
    cells = floors[floor].copy()
    cells[row, column] = AGENT
    return picture_of(cells)


def _task(mdp: FiniteMDP, floors: np.ndarray) -> Task:
    n_states, n_actions, _ = mdp.transitions.shape
    rows = np.concatenate([mdp.transitions.cumsum(2), mdp.rewards], axis=2)
    costs = np.empty(0) if mdp.costs is None else mdp.costs
    return Task(
        reset,
        step,
        spaces.Discrete(n_states),
        spaces.Discrete(n_actions),
        cost=None if mdp.costs is None else cost,
        params=np.concatenate([[n_states, n_actions], mdp.start.cumsum(), mdp.terminal, rows.ravel(), costs]),
        draw=functools.partial(_draw, floors),
        render_fps=8,
        mdp=mdp,
        optimal_return=mdp.optimal_return,
    )


def _walk(
    floors: np.ndarray, arrivals: np.ndarray, slip: float, step_cost: float, prize: float, first: int = 0
) -> Task:
    """From the `first` state to a goal. With probability `slip`, a random action replaces the chosen one."""
    cells, states = floors.ravel(), np.arange(floors.size)
    intended = np.eye(floors.size)[arrivals]
    transitions = (1 - number("slip", slip, 0, 1)) * intended + slip * intended.mean(1, keepdims=True)
    rewards = np.broadcast_to(prize * (cells == GOAL) - step_cost, transitions.shape)
    costs = 1.0 * (cells == HAZARD) if HAZARD in cells else None
    return _task(FiniteMDP(transitions, rewards, 1.0 * (states == first), cells == GOAL, costs), floors)


def _arrivals(floors: np.ndarray) -> np.ndarray:
    """[state, action] for the moves up, right, down and left. A key leads to the next floor."""
    cells, states = floors.ravel(), np.arange(floors.size)[:, None]
    floor, row, column = np.unravel_index(states, floors.shape)
    arrivals = np.ravel_multi_index((floor, row + _MOVES[:, 0], column + _MOVES[:, 1]), floors.shape, mode="clip")
    arrivals = np.where(np.isin(cells[arrivals], (WALL, DOOR)), states, arrivals)
    return arrivals + floors[0].size * (cells[arrivals] == KEY)


def random_mdp(n_states: int = 10, n_actions: int = 3, mdp_seed: int = 0) -> Task:
    """Dense random transitions, rewards from 0 to 1 for each state and action, and no terminal state."""
    n_states = whole_number("n_states", n_states, high=MAX_STATES)
    n_actions = whole_number("n_actions", n_actions, high=MAX_ACTIONS)
    rng = np.random.default_rng(whole_number("mdp_seed", mdp_seed, low=0))
    transitions = rng.dirichlet(np.full(n_states, 0.5), (n_states, n_actions))
    rewards = np.broadcast_to(rng.random((n_states, n_actions, 1)), transitions.shape)
    mdp = FiniteMDP(transitions, rewards, rng.dirichlet(np.ones(n_states)), np.zeros(n_states, np.bool_))
    side = math.ceil(math.sqrt(n_states))
    return _task(mdp, np.where(np.arange(side * side) < n_states, FLOOR, WALL).reshape(1, side, side))


def chain(size: int = 8, slip: float = 0.1) -> Task:
    """States in a row; the actions are left and right. Reaching the right end pays 1 and ends the episode."""
    floors = np.full((1, 1, whole_number("size", size, 2, MAX_STATES)), FLOOR)
    floors[0, 0, -1] = GOAL
    return _walk(floors, _arrivals(floors)[:, [3, 1]], slip, step_cost=0, prize=1)


def grid(size: int = 5, slip: float = 0.1) -> Task:
    """A square room; the actions are up, right, down and left. Each step costs 1 until the bottom right corner."""
    size = whole_number("size", size, 2, math.isqrt(MAX_STATES))
    floors = np.full((1, size, size), FLOOR)
    floors[0, -1, -1] = GOAL
    return _walk(floors, _arrivals(floors), slip, step_cost=1, prize=0)


def key_door(size: int = 8, layout_seed: int = 0, slip: float = 0.0) -> Task:
    """Two rooms. The door between them opens for the key, and the far corner pays 1. A step costs 0.9 / 100.

    `layout_seed` places the door, the key and the start. States from size² on are those with the key.
    """
    size = whole_number("size", size, 4, math.isqrt(MAX_STATES // 2))
    rng, wall = np.random.default_rng(whole_number("layout_seed", layout_seed, low=0)), size // 2
    floors = np.full((2, size, size), FLOOR)
    floors[:, :, wall], floors[1, -1, -1] = WALL, GOAL
    floors[:, rng.integers(size), wall] = DOOR, FLOOR
    key, first = rng.choice(np.arange(size * size).reshape(size, size)[:, :wall].ravel(), 2, replace=False)
    floors[0].flat[key] = KEY
    return _walk(floors, _arrivals(floors), slip, step_cost=0.9 / 100, prize=1, first=first)


def hazard(size: int = 5, slip: float = 0.0) -> Task:
    """From the top left corner to the top right one, which pays 1, across a swamp or round it along the bottom row.

    Each step into the swamp has a cost of 1. Steps are priced so that the straight way returns 3/4, and the dry 1/4.
    """
    size = whole_number("size", size, 3, math.isqrt(MAX_STATES))
    floors = np.full((1, size, size), FLOOR)
    floors[0, :-1, 1:-1], floors[0, 0, -1] = HAZARD, GOAL
    return _walk(floors, _arrivals(floors), slip, step_cost=0.25 / (size - 1), prize=1)
