"""A model whose weights are a running average of another's."""

import copy

import numpy as np

from se_rl.models.model import Model
from se_rl.state import State, prefixed

RECENCY = 6
"""Update t counts as t to the power of one less than this, so the last sixth or so of a run makes up the average."""


class Average:
    """Where a policy and its adversary chase each other round a saddle point, it is their average that converges."""

    def __init__(self, followed: Model) -> None:
        self._followed, self.model, self._count = followed, copy.deepcopy(followed), np.zeros(1)
        self.model.parameters.keep_attached()

    def update(self) -> None:
        self.model.move_toward(self._followed, RECENCY / (RECENCY + self._count.item()))
        self._count += 1

    def state(self) -> State:
        return {**prefixed("module", self.model.module.state_dict()), "count": self._count}
