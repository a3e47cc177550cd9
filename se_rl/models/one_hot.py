"""A first layer for wide one-hot inputs, which picks a column of weights in place of multiplying them all."""

import numpy as np

from se_envs.jit import inner_kernel, vector_kernel

MIN_INPUTS = 48
"""Below this, multiplying is as fast."""


@vector_kernel
def find_hot(inputs: np.ndarray, rows: np.ndarray, hot: np.ndarray) -> bool:
    """Write where each of the `rows` has its 1, or return False if one of them is not one-hot."""
    for sample in range(len(rows)):
        row, n_set, n_ones, place = inputs[rows[sample]], np.int32(0), np.int32(0), np.int32(0)
        for unit in range(len(row)):
            n_set = np.int32(n_set + (row[unit] != 0))
            n_ones = np.int32(n_ones + (row[unit] == 1))
            place = np.int32(place + (np.int32(unit) if row[unit] == 1 else np.int32(0)))
        if n_set != 1 or n_ones != 1:
            return False
        hot[sample] = place
    return True


@inner_kernel
def pick(layer: np.ndarray, hot: np.ndarray, out: np.ndarray, shape: tuple[int, int, int]) -> None:
    """`layer` is the weights [n_out, n_in] and then the biases, and `out` is [n_out, width]."""
    n_out, n_in, width = shape
    for unit in range(n_out):
        weights, line, bias = layer[unit * n_in :], out[unit * width :], layer[n_out * n_in + unit]
        for sample in range(width):
            line[sample] = bias + (weights[np.uintp(hot[sample])] if sample < len(hot) else np.float32(0))


@inner_kernel
def add_picked(deltas: np.ndarray, hot: np.ndarray, gradient: np.ndarray, shape: tuple[int, int, int]) -> None:
    """The gradient of `pick`."""
    n_out, n_in, width = shape
    for sample in range(len(hot)):
        column = gradient[np.uintp(hot[sample]) :]
        for unit in range(n_out):
            column[np.uintp(unit * n_in)] += deltas[np.uintp(unit * width + sample)]
