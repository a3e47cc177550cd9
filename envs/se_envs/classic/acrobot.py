"""Two unit links with a motor at the elbow (Sutton and Barto's version). State: both angles, then both spins."""

import functools
import math

import numpy as np
from gymnasium import spaces

from se_envs.classic.shared import draw_with_gymnasium, symmetric_box
from se_envs.jit import kernel
from se_envs.task import Task

GRAVITY, SECONDS_PER_STEP = 9.8, 0.2
MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN = 4 * math.pi, 9 * math.pi
LOW, HIGH = range(2)

Vector = tuple[float, float, float, float]


@kernel
def _rates(state: Vector, torque: float) -> Vector:
    """The equations of motion, with unit masses, lengths and inertias and each mass at its link's middle."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    sin, cos = math.sin(elbow), math.cos(elbow)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    elbow_load = 0.5 * GRAVITY * math.sin(shoulder + elbow)
    shoulder_load = (
        1.5 * GRAVITY * math.sin(shoulder) + elbow_load - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    )
    drive = torque + coupling / inertia * shoulder_load - 0.5 * shoulder_spin**2 * sin - elbow_load
    elbow_rate = drive / (1.25 - coupling**2 / inertia)
    return shoulder_spin, elbow_spin, -(coupling * elbow_rate + shoulder_load) / inertia, elbow_rate


@kernel
def _moved(state: np.ndarray, rates: Vector, seconds: float) -> Vector:
    return (
        state[0] + seconds * rates[0],
        state[1] + seconds * rates[1],
        state[2] + seconds * rates[2],
        state[3] + seconds * rates[3],
    )


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    for i in range(4):
        state[i] = np.float32(rng.uniform(params[LOW], params[HIGH]))


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    torque = action[0] - 1
    # One fourth-order Runge-Kutta step.
    first = _rates((state[0], state[1], state[2], state[3]), torque)
    second = _rates(_moved(state, first, SECONDS_PER_STEP / 2), torque)
    third = _rates(_moved(state, second, SECONDS_PER_STEP / 2), torque)
    fourth = _rates(_moved(state, third, SECONDS_PER_STEP), torque)
    for i in range(4):
        state[i] += SECONDS_PER_STEP / 6 * (first[i] + 2 * second[i] + 2 * third[i] + fourth[i])
    for i in range(2):
        state[i] -= math.tau * np.rint(state[i] / math.tau)
    state[2] = min(max(state[2], -MAX_SHOULDER_SPIN), MAX_SHOULDER_SPIN)
    state[3] = min(max(state[3], -MAX_ELBOW_SPIN), MAX_ELBOW_SPIN)
    tip_height = -math.cos(state[0]) - math.cos(state[0] + state[1])
    return (0.0, True) if tip_height > 1 else (-1.0, False)


def observe(state: np.ndarray, obs: np.ndarray) -> None:
    for joint in range(2):
        obs[2 * joint], obs[2 * joint + 1] = math.cos(state[joint]), math.sin(state[joint])
        obs[4 + joint] = state[2 + joint]


def acrobot() -> Task:
    return Task(
        reset,
        step,
        observe=observe,
        state_size=4,
        params=np.array([-0.1, 0.1]),
        observation_space=symmetric_box(1, 1, 1, 1, MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN),
        action_space=spaces.Discrete(3),
        draw=functools.partial(draw_with_gymnasium, "Acrobot-v1"),
        render_fps=15,
        reset_options=("low", "high"),
    )
