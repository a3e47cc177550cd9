"""The arithmetic of the compiled MLP, on flat float32 arrays.

At these sizes BLAS spends a third of its time packing operands, and most of it on the thin first and last layers.
These two products keep a tile of sums in registers instead, and use no thread pool.
"""

import math

import numpy as np

from se_envs.jit import inner_kernel, releasing_gil, vector_kernel
from se_rl.models.lanes import LANES, add_totals, load, multiply_add, tile_product, transpose_block, zeros

TILE_WIDTH = 2 * LANES
_TALL, _SHORT = 8 if LANES == 16 else 6, 4
"""Rows of a tile. The taller it is, the fewer loads for each sum, as far as the processor has registers."""
_multiply_tall, _multiply_short = tile_product(_TALL), tile_product(_SHORT)

ADAM_MEAN_DECAY, ADAM_SQUARE_DECAY, ADAM_EPSILON = 0.9, 0.999, 1e-5

_NEGLIGIBLE = np.float32(1e-30)


@inner_kernel
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inner_kernel
def multiply(
    a: np.ndarray,
    a_strides: tuple[int, int],
    b: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    shape: tuple[int, int, int],
    stride: int,
) -> None:
    """out[i, j] = offsets[i] + Σ_k a[i, k] b[k, j], for `shape` (i, k, j). The j's fill whole tiles.

    With no offsets, the sums are added to `out`. Its rows are `stride` apart, and may overlap where b is 0.
    """
    height, depth, width = shape
    n_tall = height // _TALL * _TALL
    for i in range(0, n_tall, _TALL):
        for j in range(0, width, TILE_WIDTH):
            _multiply_tall(a, b, offsets, out, (i, j, height, depth, width, stride, *a_strides))
    for i in range(n_tall, height, _SHORT):
        for j in range(0, width, TILE_WIDTH):
            _multiply_short(a, b, offsets, out, (i, j, height, depth, width, stride, *a_strides))


@inner_kernel
def add_dot_products(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, strides: tuple[int, int, int], shape: tuple[int, int, int]
) -> None:
    """out[i, j] += Σ_k a[i, k] b[j, k], for `shape` (i, k, j) and the row `strides` of a, b and out.

    It rounds i up to a multiple of 2, j of 4 and k of LANES. Callers leave room for that, and pad with zeros.
    """
    height, depth, width = shape
    a_stride, b_stride, out_stride = strides
    for j in range(0, width, 4):
        for i in range(0, height, 2):
            top0 = top1 = top2 = top3 = bottom0 = bottom1 = bottom2 = bottom3 = zeros()
            for k in range(0, depth, LANES):
                top, bottom = load(a, i * a_stride + k), load(a, (i + 1) * a_stride + k)
                b0, b1 = load(b, j * b_stride + k), load(b, (j + 1) * b_stride + k)
                b2, b3 = load(b, (j + 2) * b_stride + k), load(b, (j + 3) * b_stride + k)
                top0, bottom0 = multiply_add(b0, top, top0), multiply_add(b0, bottom, bottom0)
                top1, bottom1 = multiply_add(b1, top, top1), multiply_add(b1, bottom, bottom1)
                top2, bottom2 = multiply_add(b2, top, top2), multiply_add(b2, bottom, bottom2)
                top3, bottom3 = multiply_add(b3, top, top3), multiply_add(b3, bottom, bottom3)
            add_totals(out, i * out_stride + j, top0, top1, top2, top3)
            add_totals(out, (i + 1) * out_stride + j, bottom0, bottom1, bottom2, bottom3)


@inner_kernel
def transpose(matrix: np.ndarray, out: np.ndarray, height: int, width: int) -> None:
    """Both sizes are multiples of LANES."""
    for i in range(0, height, LANES):
        for j in range(0, width, LANES):
            transpose_block(matrix, i * width + j, width, out, j * height + i, height)


@inner_kernel
def clear(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0


@vector_kernel
def norm(values: np.ndarray) -> float:
    squares = 0.0
    for i in range(len(values)):
        squares += np.float64(values[i]) ** 2
    return math.sqrt(squares)


@releasing_gil
@vector_kernel
def adam(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    count: float,
    learning_rate: float,
    gradient_scale: float,
) -> None:
    """Adam's step number `count` (Kingma and Ba, 2015), on `gradient_scale` times the gradient."""
    mean_rate, square_rate = np.float32(1 - ADAM_MEAN_DECAY), np.float32(1 - ADAM_SQUARE_DECAY)
    step_size = np.float32(learning_rate / (1 - ADAM_MEAN_DECAY**count))
    unbias = np.float32(1 / math.sqrt(1 - ADAM_SQUARE_DECAY**count))
    scale, epsilon = np.float32(gradient_scale), np.float32(ADAM_EPSILON)
    for i in range(len(gradient)):
        slope = scale * gradient[i]
        new_mean = mean[i] + mean_rate * (slope - mean[i])
        new_square = square[i] + square_rate * (slope * slope - square[i])
        # An unused weight's averages would decay into subnormal numbers, which are slow on many processors.
        mean[i] = new_mean if abs(new_mean) > _NEGLIGIBLE else np.float32(0)
        square[i] = new_square if new_square > _NEGLIGIBLE else np.float32(0)
        weights[i] -= step_size * new_mean / (np.sqrt(new_square) * unbias + epsilon)
