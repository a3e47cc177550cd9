"""Measures of how new a step is. `Intrinsic` turns one into a reward stream."""

import abc
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from se_envs.jit import kernel
from se_rl.batch import Moves, Rollout
from se_rl.context import Context
from se_rl.critic import Critic
from se_rl.experiences.embedding import SIZE, Embedding
from se_rl.parts import Part
from se_rl.state import State, prefixed

EFFORT = 0.1
_MOVING_TARGET_EFFORT = 0.4
"""A forward model must also keep up with its embedding. With half of this, some seeds do not settle on CartPole."""
RIDGE = 0.1
_TARGET_SIZE = 16


class Bonus(Part, abc.ABC):
    """Subclass this and write `bonus`, and perhaps `setup`, `learn` and `state`, as for an experience."""

    strength = 10.0
    """How many of the first rewards the spread of the bonus's returns is worth. A bonus that fades needs more."""

    @abc.abstractmethod
    def bonus(self, batch: Rollout) -> ArrayLike:
        """One number for each row, in any unit. It is called once for each batch."""

    def again(self, moves: Moves) -> ArrayLike | None:
        """The bonus of replayed steps, as it would be now; or None if they keep the one that they had."""
        return None

    def arguments(self) -> dict[str, Any]:
        return {}


class _PredictionError(Bonus):
    predictor: Critic
    _effort = EFFORT

    @abc.abstractmethod
    def _question_and_answer(self, steps: Rollout | Moves) -> tuple[np.ndarray, np.ndarray]: ...

    def bonus(self, batch: Rollout) -> np.ndarray:
        # Laid out by row now, while the critics are still learning.
        question, answer = map(np.ascontiguousarray, self._question_and_answer(batch))
        self._lesson = question, answer
        return self._error(*self._lesson)

    def again(self, moves: Moves) -> np.ndarray:
        return self._error(*self._question_and_answer(moves))

    def learn(self, batch: Rollout) -> None:
        if lesson := vars(self).pop("_lesson", None):
            self.predictor.fit(lesson[0], lesson[1], batch, self._effort)

    def _error(self, question: np.ndarray, answer: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.predictor.standardised(question) - answer, axis=1)


class RandomDistillation(_PredictionError):
    """How badly a network predicts a fixed random one at the next observation (Burda et al., 2019)."""

    strength = 30.0

    def setup(self, context: Context) -> None:
        self._observations = context.observations
        self._target = context.model(None, _TARGET_SIZE, output_gain=1.0)
        self.predictor = context.critic(n_outputs=_TARGET_SIZE, normalize=False)

    def _question_and_answer(self, steps: Rollout | Moves) -> tuple[np.ndarray, np.ndarray]:
        features = self._observations.features(steps.next_obs)
        return features, self._target(features)

    def state(self) -> State:
        return prefixed("target", self._target.module.state_dict())


class ForwardModel(_PredictionError):
    """How badly a network predicts the embedding of the next observation (Pathak et al., 2017)."""

    _effort = _MOVING_TARGET_EFFORT

    def __init__(self) -> None:
        self.embedding = Embedding()

    def setup(self, context: Context) -> None:
        self._pairs = context.pairs
        self.predictor = context.critic(SIZE + context.actions.n_outputs, n_outputs=SIZE, normalize=False)

    def _question_and_answer(self, steps: Rollout | Moves) -> tuple[np.ndarray, np.ndarray]:
        before, after = self.embedding(steps.obs), self.embedding(steps.next_obs)
        return self._pairs(before, steps.sample), after - before


class Elliptical(Bonus):
    """φᵀC⁻¹φ, where φ embeds the next observation and C = ridge + Σ φφᵀ over the episode (Henaff et al., 2022)."""

    def __init__(self) -> None:
        self.embedding = Embedding()

    def setup(self, context: Context) -> None:
        self._inverses = np.tile(np.eye(SIZE) / RIDGE, (context.settings.n_envs or 1, 1, 1))

    def bonus(self, batch: Rollout) -> np.ndarray:
        embedded = np.ascontiguousarray(self.embedding(batch.next_obs), np.float64)
        return _elliptical(embedded, batch.env_index, batch.first, self._inverses)

    def running_state(self) -> State:
        return {"inverses": self._inverses}


@kernel
def _elliptical(embedded: np.ndarray, env_index: np.ndarray, first: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """`inverses` carry each copy's C⁻¹ over, and follow it by Sherman and Morrison's formula."""
    count, size = embedded.shape
    bonuses, solved = np.zeros(count), np.empty(size)
    for row in range(count):
        inverse, phi = inverses[env_index[row]], embedded[row]
        for i in range(size):
            solved[i] = 0.0
            for j in range(size if first[row] else 0):
                inverse[i, j] = (i == j) / RIDGE
        for i in range(size):
            for j in range(size):
                solved[j] += phi[i] * inverse[i, j]
        for i in range(size):
            bonuses[row] += phi[i] * solved[i]
        shrink = 1 / (1 + bonuses[row])
        for i in range(size):
            for j in range(size):
                inverse[i, j] -= solved[i] * solved[j] * shrink
    return bonuses
