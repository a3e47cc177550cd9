"""The batches of a fit. Their `timestep` counts epochs. Where a model has no x, `features` has no columns."""

import dataclasses
from typing import Any, Self

import numpy as np
import torch

from se_rl.batch import Batch, EveryAction

Columns = tuple[np.ndarray, ...]
"""What a model's `log_prob` takes: t alone, or x and y."""


class _ByEpoch:
    timestep: int

    def place(self, row: int) -> str:
        return f"for row {row} of a batch in epoch {self.timestep + 1}"


@dataclasses.dataclass(frozen=True, eq=False)
class Rows(_ByEpoch, Batch):
    @classmethod
    def of(cls, columns: Columns, timestep: int, log_prob: np.ndarray | None = None, **fields: Any) -> Self:
        count = len(columns[0])
        features = columns[0] if len(columns) == 2 else np.empty((count, 0), np.float32)
        return cls(features, columns[-1], np.zeros(count) if log_prob is None else log_prob, timestep, **fields)

    @property
    def columns(self) -> Columns:
        return (self.sample,) if self.features.shape[1:] == (0,) else (self.features, self.sample)


@dataclasses.dataclass(frozen=True, eq=False)
class Examples(Rows):
    """Rows of data."""

    is_given = True


@dataclasses.dataclass(frozen=True, eq=False)
class Draws(Rows):
    """The model's own samples."""

    is_own = True


@dataclasses.dataclass(frozen=True, eq=False)
class Paths(Draws):
    """The same for a student that moves them uphill. Their `log_prob` is not filled in."""

    tensor: torch.Tensor
    """The samples, with their gradient if the sampler is differentiable."""
    is_weighed = False


@dataclasses.dataclass(frozen=True, eq=False)
class EveryLabel(_ByEpoch, EveryAction):
    """Each x, which is both `obs` and `features`, with all the labels that it could have."""


@dataclasses.dataclass(frozen=True, eq=False)
class GivenLabels(EveryLabel):
    is_given = True


@dataclasses.dataclass(frozen=True, eq=False)
class Support(EveryLabel):
    """One row, whose labels stand for the points in `obs`."""

    def pairs(self, actions: Any) -> Any:
        return Rows.of((self.obs,), self.timestep)

    @property
    def columns(self) -> Columns:
        return (self.obs,)
