"""Feature extractors, which see an observation in its own shape: a user's network, or the CNN for images."""

import copy
import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from se_envs.errors import UsageError
from se_rl.images import as_floats
from se_rl.layout import Layout, map_arrays, stacked
from se_rl.models.layers import HIDDEN_GAIN, convolution, linear
from se_rl.observations import Observations

# Filters, size, stride and padding of each convolution, and then the units of the dense layer.
_LARGE_CNN = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], 512  # Mnih et al., 2015
_SMALL_CNN = [(16, 3, 1, 1), (32, 3, 2, 1)], 128
_LARGE_SIDE = 36
"""The least that the large one can take."""
MAX_CNN_WEIGHTS = 2**27
_ROUNDING = 1e-3


class Extractor(nn.Module):
    """Gives `network` the flat features in the observation's nesting. Any further inputs pass on beside its output."""

    def __init__(self, observations: Observations, network: nn.Module) -> None:
        super().__init__()
        self.network, self._layout, self._n_encoded = network, observations.layout, observations.n_encoded
        self._pieces = list(zip(observations.places, observations.layout.leaves, observations.images, strict=True))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        try:
            outputs = self.network(self.shaped(inputs))
        except Exception as error:
            error.add_note("A network gets float32: a Box standardised unless normalize_obs=False, a Discrete one-hot.")
            raise
        return torch.cat([outputs, inputs[:, self._n_encoded :]], 1) if inputs.shape[1] > self._n_encoded else outputs

    def shaped(self, inputs: torch.Tensor) -> Any:
        """An image is [batch, channel, height, width], and a one-hot leaf [batch, value]."""
        tensors = []
        for place, leaf, image in self._pieces:
            tensor = inputs[:, place]
            if leaf.space.shape and not isinstance(leaf.space, spaces.MultiDiscrete):
                tensor = tensor.unflatten(1, leaf.space.shape)
            if image:
                tensor = tensor.permute(0, *(axis + 1 for axis in image.axes)).unsqueeze(1).flatten(1, -3)
            # A user's network may work in place, or call `view`.
            is_ours = isinstance(self.network, SideBySide)
            tensors.append(tensor if is_ours else tensor.clone(memory_format=torch.contiguous_format))
        return self._layout.nest(tensors)


class SideBySide(nn.Module):
    """One branch for each leaf of an observation, with their outputs joined."""

    def __init__(self, layout: Layout, branches: list[nn.Module]) -> None:
        super().__init__()
        self.branches, self._layout = nn.ModuleList(branches), layout

    def forward(self, obs: Any) -> torch.Tensor:
        leaves = self._layout.picked(obs)
        return torch.cat([branch(leaf) for branch, leaf in zip(self.branches, leaves, strict=True)], 1)


class _ChannelsLast(nn.Module):
    """The order in memory that convolutions are fastest in."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.contiguous(memory_format=torch.channels_last)


def extractor_for(
    observations: Observations, network: nn.Module | None, rng: np.random.Generator
) -> tuple[Extractor, int]:
    """Around a copy of `network`, or else a CNN for each image; with the number of its outputs."""
    if network is None:
        branches = [
            _cnn([leaf.space.shape[axis] for axis in image.axes], rng) if image else nn.Flatten()
            for leaf, image in zip(observations.layout.leaves, observations.images, strict=True)
        ]
        extractor = Extractor(observations, SideBySide(observations.layout, branches))
    else:
        extractor = Extractor(observations, _copy_of(network))
    with torch.random.fork_rng([]), torch.no_grad():  # A lazy layer draws its weights in its first call.
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        return extractor, _tried(extractor, observations)


def _copy_of(network: nn.Module) -> nn.Module:
    if isinstance(network, torch.jit.ScriptModule):
        raise UsageError("network must be a plain module. Pass it as it was before torch.jit.")
    try:
        return copy.deepcopy(network).to("cpu", torch.float32).eval()
    except (RuntimeError, TypeError) as error:
        raise UsageError(
            f"The policy and each critic need a copy of network, and it cannot be copied: {error}"
        ) from error


def _tried(extractor: Extractor, observations: Observations) -> int:
    """The number of its outputs. Log p is the same in acting and in learning only if each row's are its own."""
    space = copy.deepcopy(observations.space)
    space.seed(0)
    features = observations.features(observations.as_rows(stacked([space.sample() for _ in range(3)]))[0])
    inputs = torch.tensor(as_floats(features))
    shapes = map_arrays(lambda tensor: f"[batch, {', '.join(map(str, tensor.shape[1:]))}]", extractor.shaped(inputs))
    promise, results = f"network must map {shapes} to one tensor [batch, features]", []
    for count in 3, 1:
        try:
            outputs = extractor.network(extractor.shaped(inputs[-count:]))
        except Exception as error:
            raise UsageError(f"{promise}; it raised {type(error).__name__}: {error}") from error
        if not isinstance(outputs, torch.Tensor) or outputs.ndim != 2 or len(outputs) != count:
            found = getattr(outputs, "shape", type(outputs).__name__)
            raise UsageError(f"{promise}; for a batch of {count} it gave {found}.")
        results.append(outputs[-1])
    if not results[0].isfinite().all():
        raise UsageError("network gave a number that is not finite.")
    if results[0].shape != results[1].shape or (results[0] - results[1]).norm() > _ROUNDING * results[0].norm():
        raise UsageError(
            "network gave one observation two different outputs, alone and in a batch. Look for a missing "
            "batch_first=True, or for randomness that eval mode does not turn off."
        )
    return len(results[0])


def _cnn(shape: list[int], rng: np.random.Generator) -> nn.Module:
    channels, sides = math.prod(shape[:-2]), shape[-2:]
    convolutions, units = _LARGE_CNN if min(sides) >= _LARGE_SIDE else _SMALL_CNN
    layers: list[nn.Module] = [_ChannelsLast()]
    for filters, size, stride, padding in convolutions:
        layers += [convolution(channels, filters, size, stride, padding, rng), nn.ReLU(inplace=True)]
        channels, sides = filters, [(side + 2 * padding - size) // stride + 1 for side in sides]
    if (n_flat := channels * math.prod(sides)) * units > MAX_CNN_WEIGHTS:
        raise UsageError(
            f"A CNN for images of {shape[-2]}×{shape[-1]} would have over {MAX_CNN_WEIGHTS:,} weights. "
            "Shrink them with gymnasium.wrappers.ResizeObservation, or pass network=."
        )
    return nn.Sequential(*layers, nn.Flatten(), linear(n_flat, units, HIDDEN_GAIN, rng), nn.ReLU())
