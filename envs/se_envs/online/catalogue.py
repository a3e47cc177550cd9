"""The online environments under SE/, with their settings. Those that take data make up a small set without any."""

from collections.abc import Callable
from typing import Any

import numpy as np

from se_envs.errors import UsageError
from se_envs.online.bandits import BanditEnv, ContextualBanditEnv
from se_envs.online.experts import ExpertsEnv, PortfolioEnv
from se_envs.online.losses import Adversary, Drifting, Game, LeaderTrap, Switching, Table
from se_envs.online.tables import RELATIVES, table_of

_ROCK_PAPER_SCISSORS = ((0, 1, -1), (-1, 0, 1), (1, -1, 0))


def stochastic_experts(n_experts: int = 10, gap: float = 0.1, sleep: float = 0.0, game_seed: int = 0) -> ExpertsEnv:
    return ExpertsEnv(Switching(n_experts, gap, game_seed), sleep)


def switching_experts(
    n_experts: int = 10, gap: float = 0.3, period: int = 250, sleep: float = 0.0, game_seed: int = 0
) -> ExpertsEnv:
    return ExpertsEnv(Switching(n_experts, gap, game_seed, period), sleep)


def adversarial_experts(n_experts: int = 10, sleep: float = 0.0) -> ExpertsEnv:
    return ExpertsEnv(Adversary(n_experts), sleep)


def leader_trap() -> ExpertsEnv:
    return ExpertsEnv(LeaderTrap())


def expert_table(losses: Any = None) -> ExpertsEnv:
    if losses is None:
        losses = np.random.default_rng(0).normal(np.linspace(0, 0.5, 5), size=(1000, 5))
    return ExpertsEnv(Table(table_of("losses", losses, gaps=True)))


def matrix_game(
    matrix: Any = _ROCK_PAPER_SCISSORS, opponent: str | Callable[[np.ndarray], Any] = "best-response"
) -> ExpertsEnv:
    return ExpertsEnv(Game(matrix, opponent))


def portfolio(relatives: Any = None) -> PortfolioEnv:
    if relatives is None:
        relatives = np.random.default_rng(0).lognormal(0, np.linspace(0.01, 0.2, 5), size=(1000, 5))
    return PortfolioEnv(table_of("relatives", relatives, RELATIVES))


def stochastic_bandit(n_arms: int = 10, gap: float = 0.2, game_seed: int = 0) -> BanditEnv:
    return BanditEnv(Switching(n_arms, gap, game_seed))


def drifting_bandit(n_arms: int = 10, period: int = 5000, game_seed: int = 0) -> BanditEnv:
    return BanditEnv(Drifting(n_arms, period, game_seed))


def adversarial_bandit(n_arms: int = 10) -> BanditEnv:
    return BanditEnv(Adversary(n_arms))


def contextual_bandit(features: Any = None, labels: Any = None) -> ContextualBanditEnv:
    if (features is None) != (labels is None):
        raise UsageError("Give both features and labels.")
    if features is None:
        features = np.random.default_rng(0).normal(size=(2000, 4))
        labels = 2 * (features[:, 0] * features[:, 1] > 0) + (features[:, 2] > 0)
    return ContextualBanditEnv(features, labels)
