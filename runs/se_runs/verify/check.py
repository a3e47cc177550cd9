"""A check's result, and the ways that errors are measured."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONTROL_MARGIN = 0.01
RATE_TOLERANCE = 0.05


class Check(NamedTuple):
    name: str
    reference: str
    error: float
    tolerance: float
    passed: bool


def match(name: str, reference: str, error: float, tolerance: float) -> Check:
    return Check(name, reference, error, tolerance, error <= tolerance)


def control(name: str, reference: str, actual: np.ndarray, expected: np.ndarray) -> Check:
    """A known mistake, which passes if no rescaling of it comes near the reference."""
    error = direction_error(actual, expected)
    return Check(f"control, must miss: {name}", reference, error, CONTROL_MARGIN, error > CONTROL_MARGIN)


def with_control(
    name: str, reference: str, tolerance: float, error: float, mistake: str, mistaken_error: float
) -> list[Check]:
    """A match, and a known mistake that the same measure and tolerance must catch."""
    error, missed = float(error), float(mistaken_error)
    mistaken = Check(f"{name}; control, must miss: {mistake}", reference, missed, tolerance, missed > tolerance)
    return [match(name, reference, error, tolerance), mistaken]


def falls_as_inverse(name: str, reference: str, rhos: Sequence[float], distances: Sequence[float]) -> Check:
    """The error is the largest gap between −1 and the slope of log distance against log ρ."""
    slopes = np.diff(np.log(distances)) / np.diff(np.log(rhos))
    return match(f"distance falls as 1/rho: {name}", reference, float(np.abs(slopes + 1).max()), RATE_TOLERANCE)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    gap, length = (np.linalg.norm(vector.astype(np.float64)) for vector in (actual - expected, expected))
    # A policy with one action has no gradient, and then any gap is an error in itself.
    return float(gap / (length or 1.0))


def direction_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The relative error that is left after the best rescaling."""
    return relative_error(actual * np.vdot(actual, expected) / np.vdot(actual, actual), expected)
