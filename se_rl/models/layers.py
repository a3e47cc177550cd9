"""Torch layers whose first weights come from an agent's generator, and not from torch's global one."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from se_rl.models.activations import MODULES

HIDDEN_GAIN = math.sqrt(2)
_HIDDEN_BIAS = 0.1
"""With none, a constant observation would leave every hidden unit at 0, where the critic gets no gradient."""


class AppendLogStd(nn.Module):
    """Follows a Gaussian's means with its log standard deviations, which do not depend on the input."""

    def __init__(self, size: int, first: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), first, dtype=torch.float32))

    def forward(self, means: torch.Tensor) -> torch.Tensor:
        return torch.cat([means, self.log_std.expand_as(means)], dim=-1)


def hidden_layers(sizes: Sequence[int], activation: str, rng: np.random.Generator) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for n_in, n_out in itertools.pairwise(sizes):
        layers += [linear(n_in, n_out, HIDDEN_GAIN, rng, _HIDDEN_BIAS), MODULES[activation]()]  # type: ignore[operator]
    return layers


def linear(n_in: int, n_out: int, gain: float, rng: np.random.Generator, bias_std: float = 0.0) -> nn.Module:
    return _filled(nn.Linear(n_in, n_out, device="meta"), gain, rng, bias_std)


def convolution(n_in: int, n_out: int, size: int, stride: int, padding: int, rng: np.random.Generator) -> nn.Module:
    return _filled(nn.Conv2d(n_in, n_out, size, stride, padding, device="meta"), HIDDEN_GAIN, rng, 0.0)


def orthogonal(shape: Sequence[int], gain: float, rng: np.random.Generator) -> torch.Tensor:
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    return nn.init.orthogonal_(torch.empty(*shape, dtype=torch.float64), gain, generator).float()


def _filled(layer: nn.Linear | nn.Conv2d, gain: float, rng: np.random.Generator, bias_std: float) -> nn.Module:
    weight = orthogonal(layer.weight.shape, gain, rng)
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(weight.new_tensor(rng.normal(0, bias_std, len(weight))))
    return layer
