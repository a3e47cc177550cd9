"""What all online environments share."""

import abc
from typing import Any

import gymnasium as gym
import numpy as np

from se_envs.errors import UsageError


class OnlineEnv(gym.Env, abc.ABC):
    """One long game, whose reward is minus the loss. A reset with a seed starts it afresh.

    A time limit or a table's last row cuts it into episodes. A reset with no seed goes on with the same game, from the
    top of its table if it has one, so `regret` covers all that a learner has played.
    """

    comparator: str
    """What `regret` is measured against."""
    rounds: int | None = None
    """The length of its table, if it has one."""
    _t: int | None = None
    _regrets: np.ndarray
    """Against each expert or arm."""

    @property
    def regret(self) -> float:
        """The loss so far in this game, less the comparator's."""
        return 0.0 if self._t is None else float(self._regret())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._t is None:
            self._t = 0
            self._start()
        elif self.rounds:
            self._t = 0
        return self._deal(self._t), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._t is None or self._t == self.rounds:
            raise UsageError("Call reset() before the first step, and after the table's last row.")
        loss = self._play(self._t, action)
        self._t += 1
        return self._deal(self._t), -float(loss), False, self._t == self.rounds, {}

    @abc.abstractmethod
    def _start(self) -> None:
        """Begin a game."""

    @abc.abstractmethod
    def _deal(self, t: int) -> Any:
        """The observation before round `t`."""

    @abc.abstractmethod
    def _play(self, t: int, action: Any) -> float:
        """The loss."""

    def _regret(self) -> float:
        return self._regrets.max()
