"""Checks the arrays that users bring."""

from typing import Any

import numpy as np

from se_envs.errors import UsageError
from se_envs.jit import for_kernels

MAX_EXPERTS = 1_000_000
MAX_MAGNITUDE = 1e100
"""Far below where sums of squares would overflow."""
RELATIVES = 1 / MAX_MAGNITUDE, MAX_MAGNITUDE
"""The range of a price relative, which is a price divided by the one before."""


def numbers_of(name: str, values: Any) -> np.ndarray:
    """float64, with NaN where a masked array or pandas has a gap."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        elif hasattr(values, "isna"):
            values = values.to_numpy(np.float64, na_value=np.nan)
        return for_kernels(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from error


def table_of(
    name: str, values: Any, limits: tuple[float, float] = (-MAX_MAGNITUDE, MAX_MAGNITUDE), gaps: bool = False
) -> np.ndarray:
    """A float64 table with at least one row and one column."""
    table = numbers_of(name, values)
    if table.ndim != 2 or not table.size:
        raise UsageError(f"{name} must be a table with rows and columns; got shape {table.shape}.")
    require_within(name, table, limits, gaps)
    return table


def require_within(name: str, values: np.ndarray, limits: tuple[float, float], gaps: bool = False) -> None:
    """With `gaps`, NaN is allowed."""
    low, high = limits
    outside = (values < low) | (values > high) if gaps else ~((values >= low) & (values <= high))
    if outside.any():
        place = np.unravel_index(outside.argmax(), values.shape)
        raise UsageError(f"{name} must lie from {low:g} to {high:g}; got {values[place]} at {list(map(int, place))}.")


def distribution(name: str, weights: Any, size: int, allowed: Any = True) -> np.ndarray:
    """`weights` scaled to sum to 1 over the `allowed` entries. If none of those has any weight, they share alike."""
    weights = numbers_of(name, weights)
    if weights.shape != (size,) or not 0 <= weights.min() <= weights.max() <= MAX_MAGNITUDE:
        raise UsageError(f"{name} must be {size} finite weights, none negative; got {weights}.")
    weights = weights * allowed
    if not weights.any():
        weights = weights + allowed
    return weights / (weights.sum() or 1.0)
