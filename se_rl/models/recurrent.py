"""The recurrent policy. Its memory is the last of its inputs, and its next memory the last of its outputs."""

import numpy as np
import torch
from torch import nn

from se_envs.boxes import Box
from se_envs.jit import kernel
from se_rl.models.gru import run_gru
from se_rl.models.layers import orthogonal
from se_rl.models.torch_net import TorchNet

_LONGEST_FIRST_MEMORY = 64
"""At first the units keep their values for 1 to this many steps (Tallec and Ollivier, 2018)."""


class Recurrent(nn.Module):
    """A GRU on the `body`'s outputs. The `head` sees both, so what needs no memory is learned as fast as without."""

    def __init__(self, body: nn.Module, width: int, size: int, head: nn.Module, rng: np.random.Generator) -> None:
        super().__init__()
        self.body, self.cell, self.head, self.size = body, nn.GRUCell(width, size, device="meta"), head, size
        self.cell.weight_ih, self.cell.weight_hh = (
            nn.Parameter(torch.cat([orthogonal((size, n_in), 1.0, rng) for _ in range(3)])) for n_in in (width, size)
        )
        biases = np.zeros((2, 3 * size), np.float32)
        biases[0, size : 2 * size] = rng.uniform(0, np.log(_LONGEST_FIRST_MEMORY), size)
        self.cell.bias_ih, self.cell.bias_hh = (nn.Parameter(torch.tensor(row)) for row in biases)

    def forward(self, inputs: torch.Tensor, follows: np.ndarray | None = None) -> torch.Tensor:
        """One step for each row. A row that `follows` takes its memory from the row above."""
        seen, memory = self.body(inputs[:, : -self.size]), inputs[:, -self.size :]
        memory = self.cell(seen, memory) if follows is None else run_gru(self.cell, seen, memory, follows)
        return torch.cat([self.head(torch.cat([seen, memory], 1)), memory], 1)


class RecurrentNet(TorchNet):
    """Learns through time. It shuffles whole chains of steps, and one that a minibatch cuts goes on from its memory."""

    module: Recurrent
    _MOST_AT_ONCE = 1024

    def prepare(self, inputs: np.ndarray, successor: np.ndarray | None) -> torch.Tensor:
        """The memory within each chain is computed anew, so only that of its first row need be given."""
        self._successor = np.full(len(inputs), -1) if successor is None else successor
        prepared, size = super().prepare(inputs, successor).clone(), self.module.size
        self._firsts = np.setdiff1d(np.arange(len(inputs)), self._successor)
        order = _chained(self._firsts, self._successor)
        with torch.no_grad():
            for start in range(0, len(order), self._MOST_AT_ONCE):
                rows = order[start : start + self._MOST_AT_ONCE]
                memory, following = self.module(prepared[rows], self._follows(rows))[:, -size:], self._successor[rows]
                prepared[following[following >= 0], -size:] = memory[following >= 0]
        return prepared

    def reorder(self, order: np.ndarray, n_minibatches: int, generator: Box) -> None:
        order[:] = _chained(generator.contents.permutation(self._firsts), self._successor)

    def _shards(self, count: int) -> list[slice]:
        return [slice(None)]

    def _learn_on(self, inputs: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return self.module(inputs, self._follows(rows))[:, : -self.module.size]

    def _follows(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([[False], self._successor[rows[:-1]] == rows[1:]])


@kernel
def _chained(firsts: np.ndarray, successor: np.ndarray) -> np.ndarray:
    order, place = np.empty(len(successor), np.int64), 0
    for row in firsts:
        while row >= 0:
            order[place], row, place = row, successor[row], place + 1
    return order
