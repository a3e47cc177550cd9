"""A distribution over listed points, such as a grid of parameters or draws from a prior."""

from typing import Any

import numpy as np
import torch
from torch import nn

from se_envs.errors import UsageError
from se_rl.fitting.feeds import Arrays


class Table(nn.Module):
    """A probability for each of `points`, at first in proportion to `prior`. As a student it copies the teacher."""

    chances: torch.Tensor

    def __init__(self, points: Any, prior: Any = None) -> None:
        super().__init__()
        try:
            given = Arrays.checked(points, None, prior)
        except UsageError as error:
            raise UsageError(f"In a Table, x stands for the points and weights for the prior: {error}") from error
        self.support, self.n_classes = given.columns[0], given.n_rows
        weights = np.ones(self.n_classes) if given.weights is None else given.weights
        self.register_buffer("chances", torch.from_numpy(weights / weights.sum()))

    @property
    def probabilities(self) -> np.ndarray:
        return self.chances.numpy(force=True).copy()

    @property
    def mean(self) -> np.ndarray:
        return np.tensordot(self.probabilities, self.support, 1)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(np.tensordot(self.probabilities, (self.support - self.mean) ** 2, 1))

    def log_probs(self, x: torch.Tensor) -> torch.Tensor:
        return self.chances.log().expand(len(x), -1)

    def refit(self, x: torch.Tensor, q: torch.Tensor) -> None:
        self.chances[:] = q.sum(0)

    def sample(self, count: int) -> np.ndarray:
        ends = self.chances.cpu().cumsum(0)
        return self.support[
            torch.searchsorted(ends, ends[-1] * torch.rand(count, dtype=ends.dtype), right=True).numpy()
        ]
