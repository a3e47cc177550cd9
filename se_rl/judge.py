"""A critic that estimates a divergence between data and a model's samples, through its dual form."""

import numpy as np

from se_rl.divergences import FDivergence
from se_rl.models.descent import Descent
from se_rl.models.losses import tabulated
from se_rl.models.model import Model

PENALTY, _NUDGE = 2.5, 0.02
"""On the square of a Lipschitz critic's slope beyond 1; and the step along that slope that gives its gradient."""


class Judge:
    """`model` has one output. Inputs are float32 rows, whose numbers should spread by about 1."""

    def __init__(self, model: Model, divergence: FDivergence, rng: np.random.Generator) -> None:
        self.model, self.divergence, self._rng = model, divergence, rng

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """f"""
        return self.divergence.on_model(self._outputs(inputs))

    def slopes(self, inputs: np.ndarray) -> np.ndarray:
        """Of f, by the inputs."""
        outputs, slopes = self.model.with_slopes(inputs)
        return slopes * self.divergence.rises(outputs)[:, None]

    def learn(self, data: np.ndarray, own: np.ndarray, descent: Descent) -> None:
        """Climb E_data[T] − E_own[φ*(T)]. Both have as many rows, and a minibatch counts those of both."""
        if not self.divergence.is_lipschitz:
            is_data = np.arange(2 * len(data)) < len(data)
            self.model.fit(np.concatenate([data, own]), tabulated(is_data, self.divergence.chances), descent)
            return
        for _ in range(descent.n_epochs):
            count = min(-(-2 * len(data) // descent.batch_size), len(data))
            for rows in np.array_split(self._rng.permutation(len(data)), count):
                self._step_with_penalty(data[rows], own[rows], descent)

    def _step_with_penalty(self, data: np.ndarray, own: np.ndarray, descent: Descent) -> None:
        """That of Gulrajani et al. (2017), on one side. A slope's length is a derivative along it."""
        between, slopes, lengths = self._slopes_between(data, own)
        nudges, excess = _NUDGE * slopes / np.maximum(lengths, 1)[:, None], np.maximum(lengths - 1, 0)
        halves, penalties = np.full(len(own), 0.5), PENALTY * excess / _NUDGE
        inputs = np.concatenate([data, own, between + nudges, between - nudges])
        gradient = np.concatenate([-halves, halves, penalties, -penalties]) / len(own)
        self.model.backward(inputs, gradient.astype(np.float32)[:, None], to_inputs=False)
        self.model.step(descent)

    def estimate(self, data: np.ndarray, own: np.ndarray) -> float:
        """Of the divergence. In expectation it is a lower bound, which a good critic makes tight."""
        gap = self.divergence.on_data(self._outputs(data)).mean() - self(own).mean()
        # A penalty lets the slope rise a little above 1.
        return gap / max(self._slopes_between(data, own)[2].mean(), 1) if self.divergence.is_lipschitz else gap

    def _outputs(self, inputs: np.ndarray) -> np.ndarray:
        return self.model(inputs)[:, 0].astype(np.float64)

    def _slopes_between(self, data: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        between = own + self._rng.random((len(own), 1), np.float32) * (data - own)
        slopes = self.model.with_slopes(between)[1]
        return between, slopes, np.linalg.norm(slopes, axis=1)
