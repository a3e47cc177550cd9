"""The compiled implementation of the model: an MLP over one flat buffer, laid out as torch lists its parameters.

Samples pass through in chunks, stored feature-major, so that a chunk stays in the cache and any layer width fills
the registers.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from se_envs.boxes import Box
from se_envs.jit import inlined, inner_kernel, kernel, releasing_gil
from se_rl.models.activations import MODULES, activate, through_activation
from se_rl.models.arithmetic import (
    TILE_WIDTH,
    adam,
    add_dot_products,
    clear,
    multiply,
    norm,
    round_up,
    transpose,
)
from se_rl.models.lanes import LANES
from se_rl.models.one_hot import MIN_INPUTS, add_picked, find_hot, pick
from se_rl.models.parameters import Parameters
from se_rl.vector_math import total

CHUNK = 64
_STAGGER = 16
"""One cache line, so that the same tile of two layers does not compete for the same cache sets."""


class Net(NamedTuple):
    sizes: np.ndarray
    """Units in each layer, the input first."""
    starts: np.ndarray
    """Where each layer's weights start; its biases follow them. The last entry is where the free outputs start."""
    n_free: int
    """Outputs that are parameters themselves, such as log standard deviations."""
    activation: int
    weights: np.ndarray
    gradient: np.ndarray
    adam_mean: np.ndarray
    adam_square: np.ndarray
    adam_count: np.ndarray
    activations: np.ndarray
    """[layer, unit × sample], kept from `forward` for `backward`, and then the same for the hidden layers' slopes. The
    first layer's last entry says whether it holds the places of one-hot inputs."""
    deltas: np.ndarray
    ones: np.ndarray
    zeros: np.ndarray
    in_order: np.ndarray
    chunk: int


def spare_room(sizes: tuple[int, ...]) -> int:
    """How far past the last parameter a tile can reach."""
    return 4 * max(sizes) + TILE_WIDTH


def build(sizes: tuple[int, ...], activation: str, parameters: Parameters) -> Net:
    starts = np.cumsum([0, *(np.add(sizes[:-1], 1) * sizes[1:])])
    # Torch aligns its allocations to cache lines, which NumPy does not.
    scratch = torch.zeros(3 * len(sizes) - 2, (max(sizes) + TILE_WIDTH) * CHUNK + _STAGGER, dtype=torch.float32).numpy()
    deltas, activations = scratch[: len(sizes)], scratch[len(sizes) :]
    ones_then_zeros = np.repeat(np.array([1, 0], np.float32), CHUNK)
    buffers = [buffer.numpy() for buffer in parameters.buffers]
    return Net._make(
        [
            *(np.array(sizes), starts, int(parameters.size - starts[-1]), list(MODULES).index(activation)),
            *(*buffers, parameters.adam_count.numpy()),
            *(activations, deltas, ones_then_zeros, np.zeros(max(sizes), np.float32), np.arange(CHUNK), CHUNK),
        ]
    )


@inner_kernel
def _forward_chunk(net: Net, activations: np.ndarray, inputs: np.ndarray, rows: np.ndarray) -> int:
    """Returns the number of samples that each unit has room for."""
    sizes, last = net.sizes, len(net.sizes) - 1
    width = round_up(len(rows), TILE_WIDTH)
    hot = activations[0, : len(rows)]
    one_hot = sizes[0] >= MIN_INPUTS and find_hot(inputs, rows, hot)
    activations[0, -1] = one_hot
    # The last hidden layer's slopes are yet to be written.
    n_turned = _turn(inputs, rows, activations[-1], activations[0], width) if last > 1 and not one_hot else 0
    for unit in range(n_turned, 0 if one_hot else sizes[0]):
        line = activations[0, unit * width : (unit + 1) * width]
        for sample in range(len(rows)):
            line[sample] = inputs[np.uintp(rows[sample]), unit]
        clear(line[len(rows) :])
    for layer in range(last):
        n_in, n_out = sizes[layer], sizes[layer + 1]
        weights, out = net.weights[net.starts[layer] :], activations[layer + 1, : n_out * width]
        if layer == 0 and one_hot:
            pick(weights, hot, out, (n_out, n_in, width))
        else:
            multiply(weights, (n_in, 1), activations[layer], weights[n_in * n_out :], out, (n_out, n_in, width), width)
        if layer + 1 < last:
            activate(net.activation, out, activations[last + layer + 1])
    return width


@inner_kernel
def _turn(inputs: np.ndarray, rows: np.ndarray, scratch: np.ndarray, out: np.ndarray, width: int) -> int:
    """Lay out as many inputs feature-major as fill whole registers, and return that number."""
    count = inputs.shape[1] // LANES * LANES
    for sample in range(len(rows) if count else 0):
        row, line = inputs[np.uintp(rows[sample])], scratch[sample * count :]
        for unit in range(count):
            line[unit] = row[unit]
    clear(scratch[len(rows) * count : width * count])
    transpose(scratch, out, width, count)
    return count


@inlined
def _forward_few(net: Net, activations: np.ndarray, inputs: np.ndarray) -> int:
    """The same function, sample-major: a handful of samples would leave most of a chunk's lanes empty."""
    sizes, last, count = net.sizes, len(net.sizes) - 1, len(inputs)
    stride = round_up(sizes[0], LANES)
    clear(activations[0, : round_up(count, 2) * stride])
    for sample in range(count):
        for unit in range(sizes[0]):
            activations[0, sample * stride + unit] = inputs[sample, unit]
    for layer in range(last):
        n_in, n_out = sizes[layer], sizes[layer + 1]
        stride_in, stride = stride, round_up(n_out, LANES)
        weights, out = net.weights[net.starts[layer] :], activations[layer + 1]
        clear(out[: round_up(count, 2) * stride])
        add_dot_products(activations[layer], weights, out, (stride_in, n_in, stride), (count, n_in, n_out))
        biases = weights[n_in * n_out :]
        for sample in range(count):
            units = out[sample * stride : (sample + 1) * stride]
            for unit in range(n_out):
                units[unit] += biases[unit]
            clear(units[n_out : round_up(n_out, 4)])
        if layer + 1 < last:
            activate(net.activation, out[: count * stride], activations[last + layer + 1])
    return stride


@inlined
def _read_outputs(
    net: Net, top: np.ndarray, strides: tuple[int, int], outputs: np.ndarray, first: int, count: int
) -> None:
    """Fill `count` columns of `outputs` from the last layer, whose `strides` are by unit and by sample."""
    n_out, free = net.sizes[-1], net.weights[net.starts[-1] :]
    for unit in range(len(outputs)):
        line = outputs[unit, first : first + count]
        source, stride = (top[unit * strides[0] :], strides[1]) if unit < n_out else (free[unit - n_out :], 0)
        if stride == 1:  # Apart, so that it vectorises.
            for sample in range(count):
                line[sample] = source[sample]
        else:
            for sample in range(count):
                line[sample] = source[np.uintp(sample * stride)]


def evaluate(net: Net, inputs: np.ndarray) -> np.ndarray:
    """outputs[unit, sample]. It uses none of the net's scratch space, so any thread may call it."""
    outputs = np.empty((net.sizes[-1] + net.n_free, len(inputs)), np.float32)
    _evaluate(net, np.empty(net.activations.shape, np.float32), inputs, outputs)
    return outputs


@inlined
def evaluate_into(net: Net, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """The same for the thread that trains the net, with nothing allocated."""
    _evaluate(net, net.activations, inputs, outputs)


@releasing_gil
@inlined
def _evaluate(net: Net, activations: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> None:
    for start in range(0, len(inputs), CHUNK):
        chunk = inputs[start : start + CHUNK]
        if len(inputs) < LANES:
            strides = np.intp(1), _forward_few(net, activations, chunk)
        else:
            strides = _forward_chunk(net, activations, chunk, net.in_order[: len(chunk)]), np.intp(1)
        _read_outputs(net, activations[len(net.sizes) - 1], strides, outputs, start, len(chunk))


@kernel
def forward(net: Net, inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """outputs[unit, sample] for at most one chunk of `rows`, remembered for `backward`."""
    outputs = np.empty((net.sizes[-1] + net.n_free, len(rows)), np.float32)
    strides = _forward_chunk(net, net.activations, inputs, rows), np.intp(1)
    _read_outputs(net, net.activations[len(net.sizes) - 1], strides, outputs, np.intp(0), len(rows))
    return outputs


@inner_kernel
def backward(net: Net, output_gradient: np.ndarray, input_gradient: np.ndarray, to_weights: bool) -> None:
    """Add to the parameters' gradient if `to_weights`, and write `input_gradient` [sample, input] if it has rows."""
    sizes, last, count = net.sizes, len(net.sizes) - 1, output_gradient.shape[1]
    activations, deltas = net.activations, net.deltas
    width = round_up(count, TILE_WIDTH)
    clear(deltas[last, : sizes[last] * width])
    for unit in range(sizes[last]):
        line = deltas[last, unit * width :]
        for sample in range(count):
            line[sample] = output_gradient[unit, sample]
    for unit in range(net.n_free if to_weights else 0):
        net.gradient[net.starts[last] + unit] += total(output_gradient[sizes[last] + unit])
    for layer in range(last - 1, -1, -1):
        n_in, n_out, start = sizes[layer], sizes[layer + 1], net.starts[layer]
        below, above = activations[layer], deltas[layer + 1]
        out = net.gradient[start:]
        # Tiles that hang over the edge must add zeros to their neighbours in the flat gradient.
        clear(above[n_out * width : round_up(n_out, 4) * width])
        if to_weights:
            if layer == 0 and below[-1]:
                add_picked(above, below[:count], out, (n_out, n_in, width))
            else:
                _add_weight_gradient(net, below, above, deltas[layer], out, (n_out, width, n_in))
            add_dot_products(net.ones, above, out[n_in * n_out :], (net.chunk, width, 0), (1, width, n_out))
        if layer > 0 or len(input_gradient):
            multiply(net.weights[start:], (1, n_in), above, net.zeros, deltas[layer], (n_in, n_out, width), width)
        if layer > 0:
            through_activation(net.activation, deltas[layer, : n_in * width], below, activations[last + layer])
    for sample in range(len(input_gradient)):
        for unit in range(sizes[0]):
            input_gradient[sample, unit] = deltas[0, unit * width + sample]


@inlined
def _add_weight_gradient(
    net: Net, below: np.ndarray, above: np.ndarray, scratch: np.ndarray, out: np.ndarray, shape: tuple[int, int, int]
) -> None:
    n_out, width, n_in = shape
    padded = round_up(n_in, TILE_WIDTH)
    is_wide = n_out >= TILE_WIDTH and padded - n_in <= n_in // 5
    clear(below[n_in * width : (padded if is_wide else round_up(n_in, 4)) * width])
    if is_wide:  # Transposing then costs less than summing across lanes.
        transpose(below, scratch, padded, width)
        multiply(above, (width, 1), scratch, net.zeros[:0], out, (n_out, width, padded), n_in)
    else:
        add_dot_products(above, below, out, (width, width, n_in), shape)


@kernel
def reorder(net: Any, order: np.ndarray, n_minibatches: int, generator: Box) -> None:
    """Shuffle the rows for the next epoch. `Generator.shuffle` would take Numba several seconds to compile."""
    rng = generator.contents
    for i in range(len(order) - 1 if n_minibatches > 1 else 0, 0, -1):
        other = int(rng.random() * (i + 1))
        order[i], order[other] = order[other], order[i]


@inlined
def zero_gradient(net: Net) -> None:
    clear(net.gradient)


@inlined
def gradient_norm(net: Net) -> float:
    return norm(net.gradient)


@inlined
def step(net: Net, learning_rate: float, gradient_scale: float) -> None:
    net.adam_count[0] += 1
    gradient, count = net.gradient[: net.starts[-1] + net.n_free], np.float64(net.adam_count[0])
    adam(net.weights, gradient, net.adam_mean, net.adam_square, count, learning_rate, gradient_scale)
