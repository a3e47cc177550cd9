"""Data with a latent y that cannot be listed, so that the teacher q(y|x) is itself a network: the guide."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import nn

from se_envs.errors import UsageError
from se_rl.batch import Batch
from se_rl.divergences import REVERSE_KL
from se_rl.experiences.data import OnData
from se_rl.experiences.fitness import Fitness
from se_rl.experiences.protocol import Experience
from se_rl.fitting.batches import Columns, Examples
from se_rl.fitting.students import start, student_for
from se_rl.loop import Loop
from se_rl.models.likelihood import Density


class Inferred(OnData):
    """x alone, with y drawn from `guide`, which has `sample(x)` and `log_prob(x, y)`. The model's is the joint.

    The guide learns the posterior in a loop of its own: down KL(q‖p), as in variational EM; or by `sleep`, as the
    likelihood of the pairs (x, y) that the model's `sample` dreams.
    """

    is_stepwise = True

    def __init__(self, data: Any, guide: nn.Module, *, sleep: bool = False) -> None:
        super().__init__(data)
        if not isinstance(guide, nn.Module):
            raise UsageError(f"guide must be a torch.nn.Module; got {guide!r}.")
        self.guide, self.sleep = guide, sleep

    def setup(self, context: Any) -> None:
        self._model, self._guide = context.density, Density(self.guide)
        self._guide.require("sample", f"The guide of {self!r}")
        self._guide.require("log_prob", f"The guide of {self!r}")
        if self.sleep:
            self._model.require("sample", "Sleep")
        context.previews[-1] = self.data.preview[:1]
        self._context = dataclasses.replace(
            context, density=self._guide, actions=None, divergence=None if self.sleep else REVERSE_KL
        )
        start(self.guide, context.previews[-1:], context.rng)
        experience = _Dreamt() if self.sleep else Fitness(self._joint, differentiable=True)
        self._loop = Loop(experience.bound(self._context), 1, 0, student_for(self._context))

    def samples(self, batch: Batch) -> Batch:
        x, epoch = self.data.take().columns[0], batch.timestep
        self._loop.update(Examples.of(self._dream(len(x)), epoch) if self.sleep else self._context.draw(x, epoch))
        return Examples.of(self._guessed(x), epoch)

    def score(self, batch: Batch) -> np.ndarray:
        return np.zeros(len(batch))

    def figures(self) -> dict[str, float]:
        """The bound on a row's log evidence, on some of the data."""
        columns = self._guessed(self.data.preview[0])
        joint, guessed = (each.evaluate(each.log_prob, *columns) for each in (self._model, self._guide))
        return {"elbo": float(np.mean(joint - guessed))}

    def _joint(self, *columns: torch.Tensor) -> torch.Tensor:
        return self._model.log_prob(*map(self._model.tensor, columns))

    def _guessed(self, x: np.ndarray) -> Columns:
        with torch.no_grad():
            return x, self._guide.sample(x).numpy(force=True)

    def _dream(self, count: int) -> Columns:
        with torch.no_grad():
            dreamt = self._model.module.sample(count)
        if not isinstance(dreamt, tuple) or len(dreamt) != 2:
            raise UsageError(f"For sleep, {self._model.name}.sample must give a pair (x, y).")
        return tuple(column.numpy(force=True) for column in dreamt)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data.listed()}, guide{', sleep=True' * self.sleep})"


class _Dreamt(Experience):
    def score(self, batch: Batch) -> np.ndarray:
        return np.zeros(len(batch))
