"""A unit rod to swing upright. State: the angle from upright, and the spin."""

import functools
import math

import numpy as np

from se_envs.classic.shared import draw_with_gymnasium, symmetric_box
from se_envs.errors import number
from se_envs.task import Task

MAX_TORQUE, MAX_SPIN, SECONDS_PER_STEP = 2.0, 8.0, 0.05
GRAVITY = 2  # The two params before it bound the first angle and spin.


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    for i in range(2):
        state[i] = rng.uniform(-params[i], params[i])


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    angle, spin = state[0], state[1]
    torque = min(max(action[0], -MAX_TORQUE), MAX_TORQUE)
    tilt = (angle + math.pi) % math.tau - math.pi
    # Gymnasium rounds the motor's term to the action's float32; so must we, or long episodes drift apart.
    spin_rate = 1.5 * params[GRAVITY] * math.sin(angle) + np.float32(3 * torque)
    state[1] = min(max(spin + spin_rate * SECONDS_PER_STEP, -MAX_SPIN), MAX_SPIN)
    state[0] = angle + state[1] * SECONDS_PER_STEP
    return -(tilt**2 + 0.1 * spin**2 + 0.001 * torque**2), False


def observe(state: np.ndarray, obs: np.ndarray) -> None:
    obs[0], obs[1], obs[2] = math.cos(state[0]), math.sin(state[0]), state[1]


def pendulum(g: float = 10.0) -> Task:
    return Task(
        reset,
        step,
        observe=observe,
        state_size=2,
        params=np.array([math.pi, 1.0, number("g", g)]),
        observation_space=symmetric_box(1, 1, MAX_SPIN),
        action_space=symmetric_box(MAX_TORQUE),
        draw=functools.partial(draw_with_gymnasium, "Pendulum-v1"),
        render_fps=30,
        reset_options=("x_init", "y_init"),
    )
