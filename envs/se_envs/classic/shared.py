"""What the twins have in common."""

from typing import Any

import gymnasium as gym
import numpy as np


def symmetric_box(*high: float) -> gym.spaces.Box:
    bounds = np.array(high, np.float32)
    return gym.spaces.Box(-bounds, bounds)


def draw_with_gymnasium(env_id: str, state: np.ndarray) -> np.ndarray:
    """Gymnasium's own picture of a state."""
    original: Any = gym.make(env_id, render_mode="rgb_array").unwrapped
    original.reset()
    original.state = state
    # Not closed: that would shut down pygame, and with it any window that shows the picture.
    return original.render()
