"""Full information: the action spreads weight over experts or assets, and the observation shows how each did."""

from typing import Any

import numpy as np
from gymnasium import spaces

from se_envs.errors import number
from se_envs.online.base import OnlineEnv
from se_envs.online.hindsight import best_portfolio
from se_envs.online.losses import Losses, Table
from se_envs.online.tables import distribution


class ExpertsEnv(OnlineEnv):
    """The observation has two rows: the last round's losses, 0 for sleepers, and 1 for who is awake in the next.

    The action is scaled to sum to 1 over those awake. Each expert also sleeps at random with probability `sleep`.
    Regret against an expert counts only the rounds in which it was awake.
    """

    comparator = "best expert"

    def __init__(self, losses: Losses, sleep: float = 0.0) -> None:
        self._losses, self._sleep, self.rounds = losses, number("sleep", sleep, 0, 1), losses.rounds
        self.observation_space = spaces.Box(min(losses.low, 0), max(losses.high, 1), (2, losses.size), np.float64)
        self.action_space = spaces.Box(0, 1, (losses.size,), np.float64)

    def _start(self) -> None:
        self._losses.start()
        self._regrets, self._last = np.zeros((2, self._losses.size))

    def _deal(self, t: int) -> np.ndarray:
        self._awake = self._losses.awake(t)
        if self._sleep:
            self._awake = self._awake & (self.np_random.random(self._losses.size) >= self._sleep)
        return np.array([self._last, self._awake])

    def _play(self, t: int, action: Any) -> float:
        weights = distribution("The action", action, self._losses.size, self._awake)
        self._last = self._losses.at(t, self.np_random, weights) * self._awake
        loss = weights @ self._last
        self._regrets += (loss - self._last) * self._awake
        return loss


class PortfolioEnv(ExpertsEnv):
    """The observation's first row holds price relatives, and the reward is the log of the portfolio's growth."""

    comparator = "best rebalanced portfolio"

    def __init__(self, relatives: np.ndarray) -> None:
        super().__init__(Table(relatives))
        self._relatives = relatives.copy()

    def _start(self) -> None:
        super()._start()
        self._log_wealth, self._times_played = 0.0, np.zeros(len(self._relatives))

    def _play(self, t: int, action: Any) -> float:
        log_growth = np.log(super()._play(t, action))
        self._log_wealth += log_growth
        self._times_played[t] += 1
        return -log_growth

    def _regret(self) -> float:
        seen, times = self._relatives[self._times_played > 0], self._times_played[self._times_played > 0]
        return times @ np.log(seen @ best_portfolio(seen, times)) - self._log_wealth if len(seen) else 0.0
