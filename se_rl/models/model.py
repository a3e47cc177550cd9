"""The model: forward, backward from any output gradient, and an optimiser."""

import functools
import math
from typing import Any

import numpy as np
import torch

from se_envs.boxes import Box, boxed
from se_envs.errors import UsageError
from se_envs.jit import for_kernels, inner_kernel
from se_rl.models import mlp, paths
from se_rl.models.descent import Descent, clipped_step, descend, pull_back
from se_rl.models.losses import Loss
from se_rl.models.parameters import Parameters
from se_rl.models.torch_net import TorchNet
from se_rl.state import State, prefixed
from se_rl.threads import Threads


class Diverged(UsageError):
    """The weights that led to it are not worth saving."""


class Model:
    """A torch module from inputs [sample, feature] to outputs [sample, unit], with Adam.

    Given `sizes`, the module is the MLP with those layers and that `activation`, and runs compiled on its own memory.
    Otherwise a `net_class` runs it.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        rng: np.random.Generator,
        threads: Threads,
        sizes: tuple[int, ...] | None = None,
        activation: str = "tanh",
        net_class: type[TorchNet] = TorchNet,
    ) -> None:
        # Dropout or batch statistics would make log p differ between acting and learning.
        self.module = module.eval()
        self.parameters = Parameters(module, mlp.spare_room(sizes) if sizes else 0)
        self._rng, self._threads, self._sizes, self._activation = rng, threads, sizes, activation
        self._net_class = net_class

    @property
    def net(self) -> paths.AnyNet:
        """The model as loops marked `on_either_path` take it."""
        self.parameters.keep_attached()
        return self._net

    @property
    def is_compiled(self) -> bool:
        return self._sizes is not None

    @property
    def gradient(self) -> np.ndarray:
        """The flat gradient of the last minibatch, before clipping, plus what `backward` has added since."""
        return self.parameters.gradient.numpy(force=True).copy()

    @property
    def n_outputs(self) -> int:
        """Of a module that ends in a linear layer."""
        return self.parameters.tensors[-1].numel()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An array for inputs. For a GPU it is pinned, which is faster both to fill and to send."""
        if not self.parameters.buffers[0].is_cuda:
            return np.empty(shape, dtype)
        n_bytes = math.prod(shape) * dtype.itemsize
        return torch.empty(n_bytes, dtype=torch.uint8, pin_memory=True).numpy().view(dtype).reshape(shape)

    def rescale_outputs(self, factors: np.ndarray, shifts: np.ndarray) -> None:
        """Rewrite that layer, so that each output becomes factor × output + shift."""
        self.parameters.keep_attached()
        start = self.parameters.size - sum(tensor.numel() for tensor in self.parameters.tensors[-2:])
        layer = self.parameters.buffers[0][start : self.parameters.size]
        values = layer.numpy(force=True)
        _rescale(values, self.n_outputs, factors, shifts)
        if not layer.is_cpu:
            layer.copy_(torch.from_numpy(values))

    def move_toward(self, other: Model, share: float) -> None:
        """Replace this share of each weight by that of a model with the same layers."""
        self.parameters.keep_attached()
        self.parameters.weights.lerp_(other.parameters.weights, share)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        net, inputs = self.net, self._checked(inputs)
        return (net.evaluate(inputs) if isinstance(net, TorchNet) else mlp.evaluate(net, inputs)).T

    def backward(self, inputs: np.ndarray, output_gradient: np.ndarray, to_inputs: bool = True) -> np.ndarray:
        """Add the parameters' share of `output_gradient` to `gradient`. Return the inputs' share, if it is wanted."""
        input_gradient = np.empty((len(inputs) * to_inputs, inputs.shape[1]), np.float32)
        pull_back(self.net, self.prepared(inputs), np.array(output_gradient, order="C"), input_gradient, True)
        return input_gradient

    def with_slopes(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A model's only output, and its gradient by the inputs."""
        outputs, slopes = np.ones((len(inputs), 1), np.float32), np.empty(inputs.shape, np.float32)
        pull_back(self.net, self.prepared(inputs), outputs, slopes, False)
        return outputs[:, 0], slopes

    def step(self, descent: Descent) -> None:
        """One step of Adam on what `backward` has added up since the last one."""
        net = self.net
        _require_finite(clipped_step(net, descent))
        paths.zero_gradient(net)

    def fit(self, inputs: np.ndarray, loss: Loss, descent: Descent, successor: np.ndarray | None = None) -> None:
        """Descend on `loss`, which has an entry for each row of `inputs`. `successor` links the rows, as in a batch."""
        self.parameters.require_trainable()
        if len(loss.targets) != len(inputs):
            raise UsageError(f"There are {len(inputs)} inputs but {len(loss.targets)} targets.")
        _require_finite(descend(self.net, self.prepared(inputs, successor), loss, descent, self._generator))

    def state(self) -> State:
        parameters = self.parameters
        adam = {"mean": parameters.adam_mean, "square": parameters.adam_square, "count": parameters.adam_count}
        return {**prefixed("module", self.module.state_dict()), **prefixed("adam", adam), "rng": self._rng}

    @functools.cached_property
    def _net(self) -> paths.AnyNet:
        if self._sizes:
            return mlp.build(self._sizes, self._activation, self.parameters)
        return self._net_class(self.module, self.parameters, self._threads)

    @functools.cached_property
    def _generator(self) -> Box:
        return boxed(self._rng, mlp.reorder)

    def prepared(self, inputs: np.ndarray, successor: np.ndarray | None = None) -> Any:
        """As its `net` takes them."""
        net, inputs = self._net, self._checked(inputs)
        return net.prepare(inputs, successor) if isinstance(net, TorchNet) else inputs

    def _checked(self, inputs: np.ndarray) -> np.ndarray:
        """The kernels check no bounds."""
        if self._sizes and inputs.shape[1:] != self._sizes[:1]:
            raise UsageError(f"The model takes rows of {self._sizes[0]} numbers; got shape {inputs.shape}.")
        return for_kernels(inputs, np.uint8 if inputs.dtype == np.uint8 and not self._sizes else np.float32)

    def __getstate__(self) -> dict[str, Any]:
        # A copy's must point to the copy's memory.
        return {name: value for name, value in vars(self).items() if name not in ("_net", "_generator")}


@inner_kernel
def _rescale(layer: np.ndarray, n_outputs: int, factors: np.ndarray, shifts: np.ndarray) -> None:
    """`layer` is the weights and then the biases. One factor and shift may stand for all."""
    n_inputs = len(layer) // n_outputs - 1
    for unit in range(n_outputs):
        factor, bias = factors[unit % len(factors)], n_outputs * n_inputs + unit
        for i in range(unit * n_inputs, (unit + 1) * n_inputs):
            layer[i] *= np.float32(factor)
        layer[bias] = layer[bias] * factor + shifts[unit % len(shifts)]


def _require_finite(stepped: bool) -> None:
    if not stepped:
        raise Diverged("A gradient is not finite, so training stopped before that step. Lower learning_rate.")
