"""The torch implementation of the model: any module, on any device. Its methods mirror the kernels of `mlp`."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from se_envs.boxes import Box
from se_rl.images import BRIGHTEST_BYTE
from se_rl.models.arithmetic import ADAM_EPSILON, ADAM_MEAN_DECAY, ADAM_SQUARE_DECAY, adam, norm
from se_rl.models.mlp import reorder
from se_rl.models.parameters import Parameters
from se_rl.threads import Threads

SHARD = 64
"""On a CPU, a large network takes this many rows on each thread. It is fixed, so that the sums are too."""
_LARGE = 2**18
_MOST_NUMBERS_AT_ONCE = 2**25


def gradients_of(outputs: Any, inputs: Sequence[torch.Tensor], slopes: Any = None) -> Sequence[torch.Tensor]:
    """On this thread. Autograd's own has no CUDA context at first, and the policy and critics would queue for it."""
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.grad(outputs, inputs, slopes, materialize_grads=True)


class TorchNet:
    chunk = sys.maxsize

    def __init__(self, module: torch.nn.Module, parameters: Parameters, threads: Threads) -> None:
        self.module, self.parameters, self._threads = module, parameters, threads
        self._weights, self._gradient = parameters.weights, parameters.gradient
        is_large = parameters.size > _LARGE or any(isinstance(each, torch.nn.Conv2d) for each in module.modules())
        self._shard = SHARD if is_large and self._weights.device.type == "cpu" else sys.maxsize
        # Torch's optimiser takes longer to get going than a small network takes to learn, so the kernel stands in.
        self._is_plain = self._weights.is_cpu and self._weights.dtype == torch.float32
        if self._is_plain:
            tensors = self._weights, parameters.adam_mean, parameters.adam_square
            self._count, self._gradients = parameters.adam_count.numpy(), [self._gradient.numpy()]
            self._stretches = [[tensor.numpy() for tensor in tensors]]

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        step = min(self._shard, _MOST_NUMBERS_AT_ONCE // inputs.shape[1])
        if len(inputs) <= step:
            return self._evaluate(inputs)
        return np.hstack(self._threads.map(self._evaluate, np.split(inputs, range(step, len(inputs), step))))

    def evaluate_into(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        outputs[:] = self.evaluate(inputs)

    def prepare(self, inputs: np.ndarray, successor: np.ndarray | None) -> torch.Tensor:
        """The inputs as `forward` takes them. They go to the device once, for all epochs."""
        return self._on_device(inputs)

    def reorder(self, order: np.ndarray, n_minibatches: int, generator: Box) -> None:
        reorder(None, order, n_minibatches, generator)

    def forward(self, inputs: torch.Tensor, rows: np.ndarray) -> np.ndarray:
        def run(shard: slice) -> tuple[torch.Tensor, torch.Tensor]:
            chosen = self.as_floats(
                self._on_device(inputs).index_select(0, self._on_device(rows[shard]))
            ).requires_grad_()
            with torch.enable_grad():
                return chosen, self._learn_on(chosen, rows[shard])

        self._passes = self._threads.map(run, self._shards(len(rows)))
        # A copy: losses overwrite it, and autograd may still need the original.
        return np.ascontiguousarray(np.vstack([outputs.numpy(force=True) for _, outputs in self._passes]).T)

    def backward(self, output_gradient: np.ndarray, input_gradient: np.ndarray, to_weights: bool) -> None:
        tensors = self.parameters.tensors if to_weights else []

        def run(shard: slice, remembered: tuple[torch.Tensor, torch.Tensor]) -> list[torch.Tensor]:
            inputs, outputs = remembered
            wanted, slopes = [*tensors, inputs] if len(input_gradient) else tensors, output_gradient.T[shard]
            gradients = gradients_of(outputs, wanted, self._on_device(slopes))
            if len(input_gradient):
                input_gradient[shard] = gradients[-1].numpy(force=True)
            return [gradient.to_dense().reshape(-1) for gradient in gradients[: len(tensors)]]

        for pieces in self._threads.map(run, self._shards(output_gradient.shape[1]), vars(self).pop("_passes")):
            if to_weights:
                self._gradient += torch.cat(pieces)

    def zero_gradient(self) -> None:
        self._gradient.zero_()

    def gradient_norm(self) -> float:
        return (
            math.hypot(*map(norm, self._gradients))
            if self._is_plain
            else float(torch.linalg.vector_norm(self._gradient))
        )

    def step(self, learning_rate: float, gradient_scale: float) -> None:
        if self._is_plain:
            self._count[0] += 1
            for (weights, mean, square), gradient in zip(self._stretches, self._gradients, strict=True):
                adam(weights, gradient, mean, square, self._count.item(), learning_rate, gradient_scale)
            return
        self._weights.grad = self._gradient * gradient_scale
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()

    @functools.cached_property
    def _optimizer(self) -> torch.optim.Adam:
        optimizer = torch.optim.Adam(
            [self._weights], betas=(ADAM_MEAN_DECAY, ADAM_SQUARE_DECAY), eps=ADAM_EPSILON, fused=True
        )
        state = self.parameters
        optimizer.state[self._weights] = {
            "step": state.adam_count[0],
            "exp_avg": state.adam_mean,
            "exp_avg_sq": state.adam_square,
        }
        return optimizer

    def _evaluate(self, inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return np.array(self.module(self.as_floats(self._on_device(inputs))).numpy(force=True).T, order="C")

    def _shards(self, count: int) -> list[slice]:
        return [slice(start, start + self._shard) for start in range(0, count, self._shard)]

    def _learn_on(self, inputs: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return self.module(inputs)

    def _on_device(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array, device=self._weights.device)

    def as_floats(self, inputs: torch.Tensor) -> torch.Tensor:
        floats = inputs.to(self._weights.dtype)
        return floats.div_(BRIGHTEST_BYTE) if inputs.dtype == torch.uint8 else floats
