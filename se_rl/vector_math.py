"""Loops over one vector, written so that they vectorise."""

import functools
import math

import numpy as np

from se_envs.jit import inner_kernel, kernel, vector_kernel

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_2, _LOG2_E, _ROUNDER = math.log(2), 1 / math.log(2), 1.5 * 2**52


@functools.partial(kernel, allocates=False, fastmath={"nnan", "nsz", "reassoc"})
def highest(values: np.ndarray) -> float:
    """Of values that hold no NaN."""
    result = -math.inf
    for i in range(len(values)):
        result = max(result, values[i])
    return result


@inner_kernel
def apply_exp(values: np.ndarray) -> None:
    """For float64, and to its precision. Unlike `math.exp` it vectorises. It gives 0 below −709, and stays finite."""
    for i in range(len(values)):
        x = min(max(values[i], -709.2), 709.0)
        # exp x = 2^k exp r, where the sum rounds k to a whole number and leaves it in the lowest bits.
        shifted = np.float64(x * _LOG2_E + _ROUNDER)
        r, series = x - (shifted - _ROUNDER) * _LOG_2, 0.0
        for term in _EXP_SERIES:
            series = series * r + term
        values[i] = series * np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)


@vector_kernel
def total(values: np.ndarray) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result
