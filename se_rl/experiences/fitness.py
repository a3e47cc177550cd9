"""A user's score of a model's own configurations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from se_envs.errors import UsageError
from se_rl.experiences.answers import numbers_from
from se_rl.experiences.protocol import Score
from se_rl.fitting.batches import EveryLabel, Paths, Support
from se_rl.fitting.context import Fitted
from se_rl.fitting.feeds import as_array
from se_rl.parts import name_of


class Fitness(Fitted):
    """f = `fn(t)`, for a batch of the model's samples, or for all the points of a table.

    If it is `differentiable`, it takes and returns torch tensors, and a student that can follows its slope.
    """

    scores_every_action = True

    def __init__(self, fn: Callable[..., Any], *, differentiable: bool = False) -> None:
        if not callable(fn):
            raise UsageError(f"Fitness takes a function of a batch of samples; got {fn!r}.")
        self.fn, self.differentiable = fn, differentiable

    def setup(self, context: Any) -> None:
        self._tensor = context.density.tensor

    def score(self, batch: Any) -> np.ndarray | Score:
        if isinstance(batch, EveryLabel) and not isinstance(batch, Support):
            raise UsageError(f"{self!r} scores a model's samples. To score labels, use se.Rule.")
        columns: list[Any] = [column.copy() for column in batch.columns]
        if self.differentiable:
            columns = list(map(self._tensor, columns))
        if not (self.differentiable and isinstance(batch, Paths) and batch.tensor.requires_grad):
            return self._numbers(self.fn(*columns), columns).reshape(batch.shape)
        with torch.enable_grad():
            values = self.fn(*columns[:-1], columns[-1].requires_grad_())
            self._numbers(values, columns)
            if not (isinstance(values, torch.Tensor) and values.requires_grad):
                raise UsageError(f"{self!r} is declared differentiable, but its result has no gradient.")
            (slope,) = torch.autograd.grad(values.sum(), columns[-1])
        return Score(np.zeros(len(batch)), slope=slope.numpy(force=True))

    def _numbers(self, values: Any, columns: list[Any]) -> np.ndarray:
        return numbers_from(self, as_array(values), (len(columns[0]),))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({name_of(self.fn)})"
