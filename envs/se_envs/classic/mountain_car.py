"""A weak car in a valley (Moore, 1990), with three pushes or a continuous one. State: position, velocity."""

import functools
import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from se_envs.classic.shared import draw_with_gymnasium, symmetric_box
from se_envs.errors import number
from se_envs.jit import kernel
from se_envs.task import Task

LEFT_WALL, RIGHT_EDGE, MAX_SPEED, GRAVITY = -1.2, 0.6, 0.07, 0.0025
LOW, HIGH, GOAL_VELOCITY = range(3)


@kernel
def _drive(state: np.ndarray, push: float, flag: float, params: np.ndarray) -> bool:
    """Move the car, and say whether it has reached the flag."""
    velocity = min(max(state[1] + (push - GRAVITY * math.cos(3 * state[0])), -MAX_SPEED), MAX_SPEED)
    state[0] = min(max(state[0] + velocity, LEFT_WALL), RIGHT_EDGE)
    state[1] = max(velocity, 0.0) if state[0] == LEFT_WALL else velocity
    return state[0] >= flag and state[1] >= params[GOAL_VELOCITY]


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    state[0], state[1] = rng.uniform(params[LOW], params[HIGH]), 0.0


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    return -1.0, _drive(state, 0.001 * (action[0] - 1), 0.5, params)


def step_continuous(
    state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator
) -> tuple[float, bool]:
    arrived = _drive(state, 0.0015 * min(max(action[0], -1.0), 1.0), 0.45, params)
    return 100.0 * arrived - 0.1 * action[0] ** 2, arrived


def _task(
    env_id: str, step: Callable[..., tuple[float, bool]], actions: spaces.Box | spaces.Discrete, goal_velocity: float
) -> Task:
    low, high = np.array([[LEFT_WALL, -MAX_SPEED], [RIGHT_EDGE, MAX_SPEED]], np.float32)
    return Task(
        reset,
        step,
        params=np.array([-0.6, -0.4, number("goal_velocity", goal_velocity)]),
        observation_space=spaces.Box(low, high),
        action_space=actions,
        draw=functools.partial(draw_with_gymnasium, env_id),
        render_fps=30,
        reset_options=("low", "high"),
    )


def mountain_car(goal_velocity: float = 0.0) -> Task:
    return _task("MountainCar-v0", step, spaces.Discrete(3), goal_velocity)


def mountain_car_continuous(goal_velocity: float = 0.0) -> Task:
    return _task("MountainCarContinuous-v0", step_continuous, symmetric_box(1), goal_velocity)
