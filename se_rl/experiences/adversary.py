"""A critic's verdict on a model's samples, beside data: the experience of the GAN rows."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import nn

from se_envs.errors import UsageError, number, whole_number
from se_rl.batch import Batch
from se_rl.divergences import WASSERSTEIN, dual_of
from se_rl.experiences.data import OnData
from se_rl.experiences.protocol import Score
from se_rl.families.perceptrons import centre_and_scale, perceptron
from se_rl.fitting.batches import Columns, Paths
from se_rl.judge import Judge
from se_rl.models.descent import Descent
from se_rl.models.model import Model
from se_rl.threads import Threads

NET_ARCH, ACTIVATION = (64, 64, 64), "relu"
USUAL_BLUR, LASTING_BLUR, FADING_EPOCHS = 0.5, 0.25, 0.7
"""In standard deviations; the share of it that stays; and the share of the epochs in which it would fade to nothing."""


class Adversary(OnData):
    """f = φ*(T), where a critic T learns to tell `data` from the model's samples, and so estimates `divergence`.

    By default that is the fit's own, or Wasserstein-1 where the student fits the likelihood. `network` replaces the
    critic's MLP, and gives one number for each row. The critic sees both sides through fading noise of `blur` standard
    deviations, so that it can lead the model to data that are far away. A Lipschitz one needs none.
    """

    leads = is_stepwise = True
    usual_steps = 3000

    def __init__(
        self,
        data: Any,
        divergence: Any = None,
        *,
        network: nn.Module | None = None,
        critic_steps: int = 3,
        learning_rate: float = 3e-3,
        blur: float | None = None,
    ) -> None:
        super().__init__(data)
        if not (network is None or isinstance(network, nn.Module)):
            raise UsageError(f"network must be a torch.nn.Module; got {network!r}.")
        self.divergence, self.network = None if divergence is None else dual_of(divergence), network
        self.critic_steps = whole_number("critic_steps", critic_steps, high=1000)
        self.learning_rate = number("learning_rate", learning_rate, 0)
        self.blur = None if blur is None else number("blur", blur, 0)

    def setup(self, context: Any) -> None:
        context.density.require("sample", repr(self))
        if self.divergence and context.divergence and self.divergence is not context.divergence:
            raise UsageError(
                f"The Adversary has the divergence {self.divergence!r}, and the fit {context.divergence!r}."
            )
        self.divergence = self.divergence or context.divergence or WASSERSTEIN
        self._blur = USUAL_BLUR * (not self.divergence.is_lipschitz) if self.blur is None else self.blur
        self._context, self._rng, preview = context, context.rng.spawn(1)[0], self.data.preview
        self._centre, self._scale = centre_and_scale(_side_by_side(preview), shared=self.divergence.is_lipschitz)
        self._shape, sizes = preview[-1].shape[1:], (len(self._centre), *NET_ARCH, 1)
        if self.network is None:
            model = Model(perceptron(sizes, ACTIVATION, 0.1, self._rng), self._rng, Threads(), sizes, ACTIVATION)
        else:
            shaped = nn.Unflatten(1, self._shape) if len(preview) == 1 and self._shape else nn.Identity()
            layers = shaped, copy.deepcopy(self.network), nn.Flatten(0), nn.Unflatten(0, (-1, 1))
            model = Model(nn.Sequential(*layers), self._rng, Threads())
        self.judge = Judge(model, self.divergence, self._rng)

    def samples(self, batch: Batch) -> Batch:
        """The critic first catches up with the model, and then scores fresh samples."""
        columns, done = self.data.take().columns, batch.timestep / self._context.n_epochs
        self._noise = self._blur * max(1 - done / FADING_EPOCHS, LASTING_BLUR)
        descent, data = (
            Descent(1, 2 * len(columns[0]), self.learning_rate * (1 - done), 1.0),
            self._standardised(columns),
        )
        for own in np.split(self._standardised(self._forged(columns, self.critic_steps)), self.critic_steps):
            self.judge.learn(self._blurred(data), self._blurred(own), descent)
        return self._context.draw(len(data) if len(columns) == 1 else columns[0], batch.timestep)

    def score(self, batch: Any) -> np.ndarray | Score:
        inputs = self._blurred(self._standardised(batch.columns))
        if not (isinstance(batch, Paths) and batch.tensor.requires_grad):
            return self.judge(inputs)
        slopes = (self.judge.slopes(inputs) / self._scale)[:, -math.prod(self._shape) :]
        return Score(np.zeros(len(batch)), slope=slopes.reshape(batch.sample.shape))

    def figures(self) -> dict[str, float]:
        """The estimate is on some of the data that the critic has seen, and on as many fresh samples."""
        judge = Judge(self.judge.model, self.judge.divergence, np.random.default_rng(0))
        estimate = judge.estimate(*map(self._standardised, (self.data.preview, self._forged(self.data.preview, 1))))
        return {judge.divergence.name: float(estimate * (self._scale[0] if judge.divergence.is_lipschitz else 1))}

    def _forged(self, columns: Columns, times: int) -> Columns:
        """So many samples of the model for each of these rows."""
        given = tuple(np.concatenate([x] * times) for x in columns[:-1])
        with torch.no_grad():
            drawn = self._context.density.sample(given[0] if given else times * len(columns[0])).numpy(force=True)
        if drawn[0].size != math.prod(self._shape):
            raise UsageError(f"The model's samples have shape {drawn.shape[1:]}, and the data's rows {self._shape}.")
        return *given, drawn

    def _standardised(self, columns: Columns) -> np.ndarray:
        return ((_side_by_side(columns) - self._centre) / self._scale).astype(np.float32)

    def _blurred(self, inputs: np.ndarray) -> np.ndarray:
        return inputs + self._noise * self._rng.standard_normal(inputs.shape, np.float32) if self._noise else inputs

    def __repr__(self) -> str:
        critic = f", {self.divergence.critic}" if self.divergence else ""
        return f"{type(self).__name__}({self.data.listed()}{critic})"


def _side_by_side(columns: Columns) -> np.ndarray:
    return np.hstack([column.reshape(len(column), -1) for column in columns])
