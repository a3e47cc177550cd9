"""A GRU along chains of steps that lie end to end, with the weights and the equations of `torch.nn.GRUCell`.

Torch would pad the chains, and make a dozen small calls for each step. Compiled, a step takes a microsecond or two,
which is also less than a GPU needs to start one call.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from se_envs.jit import for_kernels, kernel, releasing_gil, vector_kernel
from se_rl.models.activations import apply_tanh

_HALF, _ONE = np.array([0.5, 1], np.float32)


def run_gru(cell: nn.GRUCell, inputs: torch.Tensor, stored: torch.Tensor, follows: np.ndarray) -> torch.Tensor:
    """The state after each row. A row that `follows` goes on from the row above, and any other from `stored`."""
    from_inputs = nn.functional.linear(inputs, cell.weight_ih, cell.bias_ih)
    return _Chains.apply(from_inputs, cell.weight_hh, cell.bias_hh, stored, follows)


class _Chains(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, from_inputs: Any, weights: Any, biases: Any, stored: Any, follows: np.ndarray) -> Any:
        before = _array(stored).copy()
        after, gates = _forward(_array(from_inputs), _array(weights.T), _array(biases), before, follows)
        context.kept = _array(weights), before, gates, follows
        return torch.from_numpy(after).to(from_inputs.device)

    @staticmethod
    def backward(context: Any, slopes: Any) -> Any:
        weights, before, gates, follows = context.kept
        arrays = *_backward(_array(slopes), weights, before, gates, follows), before
        at_inputs, at_state, states = (torch.from_numpy(array).to(slopes.device) for array in arrays)
        return at_inputs, at_state.T @ states, at_state.sum(0), None, None


def _array(tensor: torch.Tensor) -> np.ndarray:
    return for_kernels(tensor.numpy(force=True), np.float32)


@vector_kernel
def _add_product(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(vector)):
        factor, line = vector[i], matrix[i]
        for j in range(len(out)):
            out[j] += factor * line[j]


@releasing_gil
@kernel
def _forward(
    from_inputs: np.ndarray, transposed: np.ndarray, biases: np.ndarray, before: np.ndarray, follows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The states after, and the gates: reset, keep, the state's part in the candidate, and the candidate."""
    count, size = before.shape
    after, all_gates = np.empty((count, size), np.float32), np.empty((count, 4 * size), np.float32)
    for row in range(count):
        gates, given = all_gates[row], from_inputs[row]
        for k in range(size if follows[row] else 0):
            before[row, k] = after[row - 1, k]
        for k in range(3 * size):
            gates[k] = biases[k]
        _add_product(before[row], transposed, gates[: 3 * size])
        # σ(x) = (1 + tanh(x/2)) / 2
        for k in range(2 * size):
            gates[k] = _HALF * (gates[k] + given[k])
        apply_tanh(gates[: 2 * size])
        for k in range(2 * size):
            gates[k] = _HALF * (_ONE + gates[k])
        candidate = gates[3 * size :]
        for k in range(size):
            candidate[k] = given[2 * size + k] + gates[k] * gates[2 * size + k]
        apply_tanh(candidate)
        for k in range(size):
            after[row, k] = candidate[k] + gates[size + k] * (before[row, k] - candidate[k])
    return after, all_gates


@releasing_gil
@kernel
def _backward(
    slopes: np.ndarray, weights: np.ndarray, before: np.ndarray, gates: np.ndarray, follows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients at the inputs' and at the state's part in the gates."""
    count, size = before.shape
    at_inputs, at_state = np.empty((count, 3 * size), np.float32), np.empty((count, 3 * size), np.float32)
    carried = np.zeros(size, np.float32)
    for row in range(count - 1, -1, -1):
        for k in range(size):
            reset, keep, candidate = gates[row, k], gates[row, size + k], gates[row, 3 * size + k]
            slope = slopes[row, k] + carried[k]
            at_candidate = slope * (_ONE - keep) * (_ONE - candidate * candidate)
            at_inputs[row, k] = at_state[row, k] = at_candidate * gates[row, 2 * size + k] * reset * (_ONE - reset)
            at_keep = slope * (before[row, k] - candidate) * keep * (_ONE - keep)
            at_inputs[row, size + k] = at_state[row, size + k] = at_keep
            at_inputs[row, 2 * size + k], at_state[row, 2 * size + k] = at_candidate, at_candidate * reset
            carried[k] = slope * keep * follows[row]
        if follows[row]:
            _add_product(at_state[row], weights, carried)
    return at_inputs, at_state
