"""Our own networks on a CUDA device. Launching their kernels one by one takes longer than running them."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from se_rl.models.parameters import Parameters
from se_rl.models.torch_net import TorchNet, gradients_of
from se_rl.threads import Threads

_MOST_SHAPES = 4
"""Each keeps its activations on the device. Any further ones run kernel by kernel."""
_ONE_CAPTURE_AT_A_TIME = threading.Lock()


class _Pass:
    """A forward pass on `inputs` and, if it `learns`, the backward pass from `slopes`, as CUDA graphs."""

    def __init__(self, net: CudaNet, shape: tuple[int, ...], dtype: torch.dtype, learns: bool) -> None:
        device = net.parameters.weights.device
        # Autograd ties a leaf to the stream that it was first used on, so the graphs get leaves of their own.
        leaves = {name: each.detach().requires_grad_(learns) for name, each in net.module.named_parameters()}
        self.inputs = torch.zeros(shape, dtype=dtype, device=device)

        def forward() -> None:
            self.outputs = torch.func.functional_call(net.module, leaves, net.as_floats(self.inputs))

        def backward() -> None:
            gradients = gradients_of(self.outputs, list(leaves.values()), self.slopes)
            self.gradient = torch.cat([each.ravel() for each in gradients])
            self.outputs = self.outputs.detach()

        with _ONE_CAPTURE_AT_A_TIME, torch.cuda.device(device), torch.set_grad_enabled(learns):
            forward()  # Libraries set themselves up in their first call, which cannot be captured.
            self.slopes = torch.zeros_like(self.outputs)
            if learns:
                backward()
            self.forward = _captured(forward)
            if learns:
                self.backward = _captured(backward, self.forward.pool())


def _captured(function: Callable[[], object], pool: Any = None) -> torch.cuda.CUDAGraph:
    graph, spare, stream = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), _stream(torch.cuda.current_device())
    # Graphs of one stream would share a cuBLAS workspace, which the first to die frees (PyTorch's issue 193402).
    # One that has just died leaves none to share.
    with torch.cuda.graph(spare, None, stream, "thread_local"):
        torch.zeros(1, device="cuda")
    spare.reset()
    with torch.cuda.graph(graph, pool, stream, "thread_local"):
        function()
    return graph


@functools.cache
def _stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class CudaNet(TorchNet):
    """For a module that runs the same kernels whatever its inputs are, and trains all its parameters."""

    def __init__(self, module: torch.nn.Module, parameters: Parameters, threads: Threads) -> None:
        super().__init__(module, parameters, threads)
        self._by_shape: dict[tuple[Any, ...], _Pass | None] = {}

    def evaluate_into(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        tensor = torch.from_numpy(inputs)
        if graphs := self._pass_for(inputs.shape, tensor.dtype, learns=False):
            graphs.inputs.copy_(tensor, non_blocking=True)
            graphs.forward.replay()
            outputs[:] = graphs.outputs.numpy(force=True).T
        else:
            super().evaluate_into(inputs, outputs)

    def forward(self, inputs: torch.Tensor, rows: np.ndarray) -> np.ndarray:
        inputs = self._on_device(inputs)
        graphs = self._pass_for((len(rows), inputs.shape[1]), inputs.dtype, learns=True)
        self._replayed = graphs
        if not graphs:
            return super().forward(inputs, rows)
        torch.index_select(inputs, 0, self._on_device(rows), out=graphs.inputs)
        graphs.forward.replay()
        return np.ascontiguousarray(graphs.outputs.numpy(force=True).T)

    def backward(self, output_gradient: np.ndarray, input_gradient: np.ndarray, to_weights: bool) -> None:
        graphs = self._replayed
        if graphs and to_weights and not len(input_gradient):
            graphs.slopes.copy_(torch.from_numpy(output_gradient).T)
            graphs.backward.replay()
            self._gradient += graphs.gradient
            return
        if graphs:
            super().forward(graphs.inputs, np.arange(len(graphs.inputs)))
        super().backward(output_gradient, input_gradient, to_weights)

    def _pass_for(self, shape: tuple[int, ...], dtype: torch.dtype, learns: bool) -> _Pass | None:
        key = shape, dtype, learns

        def capture() -> None:
            self._by_shape[key] = _Pass(self, *key)

        if key not in self._by_shape and len(self._by_shape) < _MOST_SHAPES:
            self._by_shape[key] = None
            self._threads.when_alone(capture)
        return self._by_shape.get(key)
