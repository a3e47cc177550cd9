"""Bandit feedback: the action is one arm, and the reward tells only that arm's loss."""

from typing import Any

import numpy as np
from gymnasium import spaces

from se_envs.errors import UsageError, whole_number
from se_envs.online.base import OnlineEnv
from se_envs.online.losses import Losses, game_generator
from se_envs.online.tables import table_of

MAX_CLASSES, MAX_ADVICE_SIDE = 1000, 1000
_HABIT_RATE = 0.02
_FLOAT32 = float(np.finfo(np.float32).max)


class BanditEnv(OnlineEnv):
    """There is nothing to observe. An adversary knows the player's recent habits, but not the arm of this round."""

    comparator = "best arm"

    def __init__(self, losses: Losses) -> None:
        self._losses = losses
        self.observation_space, self.action_space = spaces.Discrete(1), spaces.Discrete(losses.size)

    def _start(self) -> None:
        self._losses.start()
        self._regrets, self._habits = np.zeros((2, self._losses.size))

    def _deal(self, t: int) -> Any:
        return np.int64(0)

    def _play(self, t: int, action: Any) -> float:
        arm = _arm(action, self._losses.size)
        losses = self._losses.at(t, self.np_random, self._habits)
        self._habits *= 1 - _HABIT_RATE
        self._habits[arm] += _HABIT_RATE
        self._regrets += losses[arm] - losses
        return losses[arm]


class AdvisedBanditEnv(OnlineEnv):
    """One arm in each round loses 0, and the others 1. The observation [expert, arm] is each expert's tip."""

    comparator = "best adviser"

    def __init__(self, n_experts: int = 8, n_arms: int = 4, game_seed: int = 0) -> None:
        shape = (
            whole_number("n_experts", n_experts, 2, MAX_ADVICE_SIDE),
            whole_number("n_arms", n_arms, 2, MAX_ADVICE_SIDE),
        )
        self._shape, self._tips = shape, np.eye(shape[1])
        self._skills = game_generator(game_seed).permutation(np.linspace(0, 0.9, shape[0]))
        self.observation_space, self.action_space = spaces.Box(0, 1, shape, np.float64), spaces.Discrete(shape[1])

    def _start(self) -> None:
        self._regrets = np.zeros(self._shape[0])

    def _play(self, t: int, action: Any) -> float:
        loss = float(_arm(action, self._shape[1]) != self._winner)
        self._regrets += loss - (self._advice != self._winner)
        return loss

    def _deal(self, t: int) -> np.ndarray:
        (n_experts, n_arms), rng = self._shape, self.np_random
        self._winner = rng.integers(n_arms)
        self._advice = np.where(
            rng.random(n_experts) < self._skills, self._winner, rng.integers(n_arms, size=n_experts)
        )
        return self._tips[self._advice]


class ContextualBanditEnv(OnlineEnv):
    """Each round shows a random row of `features`. The arms are the sorted labels: the right one loses 0, others 1."""

    comparator = "best policy"

    def __init__(self, features: Any, labels: Any) -> None:
        self._features = table_of("features", features, (-_FLOAT32, _FLOAT32)).astype(np.float32)
        labels = np.asarray(labels)
        if labels.shape != self._features.shape[:1]:
            raise UsageError(f"labels must be one for each of {len(self._features)} rows; got shape {labels.shape}.")
        if any(label is None or label != label for label in labels.tolist()):
            raise UsageError("A label is missing. Leave out the rows that have none.")
        self.classes, self._labels = np.unique(labels, return_inverse=True)
        n_arms = whole_number("The number of different labels", len(self.classes), 2, MAX_CLASSES)
        # Equal rows with different labels are one context, where no policy can always be right.
        self._contexts = np.unique(self._features, axis=0, return_inverse=True)[1].ravel()
        low, high = self._features.min(initial=0), self._features.max(initial=1)
        self.observation_space = spaces.Box(float(low), float(high), self._features.shape[1:])
        self.action_space = spaces.Discrete(n_arms)

    def _regret(self) -> float:
        pairs = self._contexts * len(self.classes) + self._labels
        distinct, pair_of_row = np.unique(pairs, return_inverse=True)
        most_right = np.zeros(self._contexts.max() + 1)
        np.maximum.at(most_right, distinct // len(self.classes), np.bincount(pair_of_row, self._shown))
        return most_right.sum() - self._right

    def _start(self) -> None:
        self._shown, self._right = np.zeros(len(self._labels)), 0

    def _play(self, t: int, action: Any) -> float:
        right = int(_arm(action, len(self.classes)) == self._labels[self._row])
        self._shown[self._row] += 1
        self._right += right
        return 1 - right

    def _deal(self, t: int) -> np.ndarray:
        self._row = self.np_random.integers(len(self._labels))
        return self._features[self._row].copy()


def _arm(action: Any, n_arms: int) -> int:
    if np.ndim(action) or not (0 <= action < n_arms and action == int(action)):
        raise UsageError(f"The action must be an arm from 0 to {n_arms - 1}; got {action!r}.")
    return int(action)
