"""Where losses come from. The same source can feed full information or a bandit."""

import abc
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from se_envs.errors import UsageError, number, unknown, whole_number
from se_envs.online.tables import MAX_EXPERTS, distribution, table_of


class Losses(abc.ABC):
    """One loss for each of `size` choices in each round, from `low` to `high`."""

    size: int
    low, high = 0.0, 1.0
    rounds: int | None = None
    """None if they never run out."""

    def start(self) -> None:  # noqa: B027
        """Begin a game."""

    @abc.abstractmethod
    def at(self, t: int, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        """The losses of round `t`. An adversary may use `weights`: the player's, or a bandit's recent habits."""

    def awake(self, t: int) -> np.ndarray:
        return np.ones(self.size, np.bool_)


class Switching(Losses):
    """Coin flips with mean 1/2, but `gap` lower for one choice, which changes every `period` rounds if given."""

    def __init__(self, size: int, gap: float, game_seed: int, period: int | None = None) -> None:
        self.size, self._gap = _size(size), number("gap", gap, 0, 0.5)
        self._period = None if period is None else whole_number("period", period)
        self._first_best = game_generator(game_seed).integers(self.size)

    def start(self) -> None:
        self._means = np.full(self.size, 0.5)
        self._means[self._first_best] -= self._gap

    def at(self, t: int, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        if self._period and t and t % self._period == 0:
            self._means = np.roll(self._means, rng.integers(1, self.size))
        return 1.0 * (rng.random(self.size) < self._means)


class Drifting(Losses):
    """Coin flips whose means swing between 0.1 and 0.9, each with its own phase."""

    def __init__(self, size: int, period: int, game_seed: int) -> None:
        self.size, self._period = _size(size), whole_number("period", period)
        self._phases = game_generator(game_seed).random(self.size)

    def at(self, t: int, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        return 1.0 * (rng.random(self.size) < 0.5 + 0.4 * np.sin(math.tau * (t / self._period + self._phases)))


class Adversary(Losses):
    """The half of the choices that the player favours lose 1, and the others 0."""

    def __init__(self, size: int) -> None:
        self.size = _size(size)

    def at(self, t: int, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        losses = np.zeros(self.size)
        losses[np.argsort(-weights, kind="stable")[: self.size // 2]] = 1
        return losses


class LeaderTrap(Losses):
    """Two choices, of which the leader so far always loses next."""

    size = 2

    def at(self, t: int, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        return np.array([1.0 - t % 2, t % 2]) if t else np.array([0.5, 0.0])


class Table(Losses):
    """A table [round, choice]. A NaN marks a choice that sleeps in that round."""

    def __init__(self, table: np.ndarray) -> None:
        self._awake, self._table = ~np.isnan(table), np.nan_to_num(table)
        self.rounds, self.size = table.shape
        self.low, self.high = self._table.min(), self._table.max()

    def at(self, t: int, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        return self._table[t]

    def awake(self, t: int) -> np.ndarray:
        return self._awake[min(t, len(self._awake) - 1)]


class Game(Losses):
    """The row player's losses in a zero-sum game [row, column]."""

    _OPPONENTS = ("best-response", "fictitious-play")

    def __init__(self, matrix: Any, opponent: str | Callable[[np.ndarray], Any]) -> None:
        self._matrix, self._opponent = table_of("matrix", matrix), opponent
        self.size, self.low, self.high = len(self._matrix), self._matrix.min(), self._matrix.max()
        if not callable(opponent) and not (isinstance(opponent, str) and opponent in self._OPPONENTS):
            raise UsageError(unknown("opponent", opponent, self._OPPONENTS) + " A function of the weights also serves.")

    def start(self) -> None:
        self._past = np.zeros(self.size)

    def at(self, t: int, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        if callable(self._opponent):
            columns = distribution("The opponent's strategy", self._opponent(weights), self._matrix.shape[1])
            return np.clip(self._matrix @ columns, self.low, self.high)
        column = ((weights if self._opponent == "best-response" else self._past) @ self._matrix).argmax()
        self._past += weights
        return self._matrix[:, column]


def game_generator(game_seed: int) -> np.random.Generator:
    """Decides who is good. The seed of a reset must not, or copies and evaluations would each play another game."""
    return np.random.default_rng(whole_number("game_seed", game_seed, low=0))


def _size(size: int) -> int:
    return whole_number("The number of experts or arms", size, 2, MAX_EXPERTS)
