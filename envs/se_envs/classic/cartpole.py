"""A pole balanced on a cart (Barto, Sutton and Anderson, 1983). State: position, velocity, angle, spin."""

import functools
import math

import numpy as np
from gymnasium import spaces

from se_envs.classic.shared import draw_with_gymnasium, symmetric_box
from se_envs.jit import inner_kernel
from se_envs.task import Task

GRAVITY, PUSH, SECONDS_PER_STEP = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)
LOW, HIGH, STANDING_REWARD, FALLING_REWARD = range(4)
_SMALL_ANGLE = 0.25
_SERIES = tuple((1 / math.factorial(power + 1), 1 / math.factorial(power)) for power in range(12, -1, -2))


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    for i in range(4):
        state[i] = rng.uniform(params[LOW], params[HIGH])


@inner_kernel
def _sin_and_cos(angle: float) -> tuple[float, float]:
    """While the pole stands, their series are exact to rounding, and several times as fast."""
    if abs(angle) > _SMALL_ANGLE:
        return math.sin(angle), math.cos(angle)
    sin, cos = _SERIES[0]
    for sin_term, cos_term in _SERIES[1:]:
        sin, cos = sin_term - sin * angle**2, cos_term - cos * angle**2
    return angle * sin, cos


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    velocity, angle, spin = state[1], state[2], state[3]
    sin, cos = _sin_and_cos(angle)
    moment = POLE_MASS * HALF_LENGTH
    thrust = ((PUSH if action[0] == 1 else -PUSH) + moment * spin**2 * sin) / TOTAL_MASS
    spin_rate = (GRAVITY * sin - cos * thrust) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
    state[0] += SECONDS_PER_STEP * velocity
    state[1] += SECONDS_PER_STEP * (thrust - moment * spin_rate * cos / TOTAL_MASS)
    state[2] += SECONDS_PER_STEP * spin
    state[3] += SECONDS_PER_STEP * spin_rate
    fallen = abs(state[0]) > MAX_POSITION or abs(state[2]) > MAX_ANGLE
    return params[FALLING_REWARD if fallen else STANDING_REWARD], fallen


def cartpole(sutton_barto_reward: bool = False) -> Task:
    return Task(
        reset,
        step,
        params=np.array([-0.05, 0.05, *((0.0, -1.0) if sutton_barto_reward else (1.0, 1.0))]),
        observation_space=symmetric_box(2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf),
        action_space=spaces.Discrete(2),
        draw=functools.partial(draw_with_gymnasium, "CartPole-v1"),
        render_fps=50,
        reset_options=("low", "high"),
    )
