"""Draws a task whose world is a grid of cells."""

import numpy as np

FLOOR, WALL, GOAL, AGENT, HAZARD, KEY, DOOR = range(7)
_COLOURS = np.array(
    [(235, 235, 235), (70, 70, 70), (90, 180, 110), (40, 90, 200), (220, 90, 70), (240, 200, 50), (150, 100, 50)],
    np.uint8,
)
_PIXELS_PER_CELL = 16


def picture_of(cells: np.ndarray) -> np.ndarray:
    return _COLOURS[cells].repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1)
