"""The online learners against textbook versions, their regret bounds and river."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import se_agents as agents
from se_envs.online.hindsight import duality_gap
from se_runs.verify import textbook
from se_runs.verify.check import Check, match

TOLERANCE = 1e-12
ROUNDS, BANDIT_SEEDS = 1000, 5
_N_EXPERTS, _N_ARMS = 6, 4

_EXPERT_TASKS = (
    "StochasticExperts",
    "SwitchingExperts",
    "AdversarialExperts",
    "LeaderTrap",
    "ExpertTable",
    "MatrixGame",
)
_BANDIT_TASKS = ("StochasticBandit", "DriftingBandit", "AdversarialBandit")
TASKS: dict[Any, tuple[str, ...]] = {
    agents.MultiplicativeWeights: _EXPERT_TASKS,
    agents.FixedShare: _EXPERT_TASKS,
    agents.OptimisticHedge: _EXPERT_TASKS,
    agents.ExponentiatedGradient: ("Portfolio",),
    agents.Exp3: _BANDIT_TASKS,
    agents.Exp3IX: _BANDIT_TASKS,
    agents.Exp4: ("AdvisedBandit",),
}
"""Where each learner's bound applies."""


def round_by_round() -> Iterator[Check]:
    rng, size = np.random.default_rng(0), _N_EXPERTS
    losses = rng.random((ROUNDS, size)) * np.linspace(0.9, 1, size)
    sleeping = np.where(rng.random(losses.shape) < np.linspace(0, 0.5, size), np.nan, losses)
    for name, learner, table, expected in [
        ("Hedge", agents.MultiplicativeWeights(size, 5), losses, textbook.hedge(losses, 0.2)),
        ("AdaHedge", agents.MultiplicativeWeights(size), losses, textbook.adahedge(losses)),
        ("AdaHedge with sleepers", agents.MultiplicativeWeights(size), sleeping, textbook.adahedge(sleeping)),
        ("FixedShare", agents.FixedShare(size, 2, 0.01), losses, textbook.fixed_share(losses, 0.5, 0.01)),
        ("OptimisticHedge", agents.OptimisticHedge(size, 5), losses, textbook.optimistic_hedge(losses, 0.2)),
        (
            "ExponentiatedGradient",
            agents.ExponentiatedGradient(size, 0.1),
            losses + 0.5,
            textbook.exponentiated_gradient(losses + 0.5, 0.1),
        ),
    ]:
        yield _alike(name, "textbook version", learner.run(table), expected)

    # `run` gives the weights and `play` the arms. With one seed they are the same game.
    one_arm_each = np.broadcast_to(np.eye(size), (ROUNDS, size, size))
    for make in agents.Exp3, agents.Exp3IX:
        arms, held = make(size, seed=0).play(losses), make(size, seed=0).run(losses)
        expected = textbook.exp4(losses, one_arm_each, arms, held, make is agents.Exp3IX)
        yield _alike(make.__name__, "textbook version", held, expected)
    game = losses[:, :_N_ARMS], rng.dirichlet(np.full(_N_ARMS, 0.3), (ROUNDS, size))
    arms, held = agents.Exp4(size, _N_ARMS, seed=0).play(*game), agents.Exp4(size, _N_ARMS, seed=0).run(*game)
    yield _alike("Exp4", "textbook version", held, textbook.exp4(*game, arms, held))


def regret_bounds() -> Iterator[Check]:
    """The error is the regret as a share of its bound; for bandits, on average over seeds."""
    for make, tasks in TASKS.items():
        for task in tasks:
            seeds = range(BANDIT_SEEDS if task.endswith("Bandit") else 1)
            learners = [make(f"SE/{task}-v0", seed=seed).learn(ROUNDS) for seed in seeds]
            share = float(np.mean([_regret(learner) / learner.regret_bound() for learner in learners]))
            yield match(f"regret: {make.__name__}, SE/{task}-v0", "its bound", share, 1.0)


def leader_control() -> Check:
    trap = "SE/LeaderTrap-v0"
    leader, hedge = (agents.MultiplicativeWeights(trap, rho).learn(ROUNDS) for rho in (1e-9, None))
    share = _regret(leader) / hedge.regret_bound()
    return Check(f"control, must miss: follow the leader, {trap}", "AdaHedge's bound", share, 1.0, share > 1)


def self_play() -> Check:
    matrix = np.random.default_rng(0).uniform(-1, 1, (50, 50))
    gap = duality_gap(matrix, *agents.self_play(matrix, 10_000))
    return match("self-play: a random 50×50 game", "duality gap of 0", gap, 1e-3)


def beside_river() -> Iterator[Check]:
    from river import base, datasets, ensemble

    class Pollster(base.Regressor):
        def __init__(self, name: str) -> None:
            self.name = name

        def learn_one(self, x: Any, y: Any) -> None: ...

        def predict_one(self, x: Any) -> float:
            return x[self.name]

    rows, names = list(datasets.TrumpApproval()), ("gallup", "ipsos", "morning_consult", "rasmussen", "you_gov")
    forecasts, targets = np.array([[x[name] for name in names] for x, _ in rows]), np.array([y for _, y in rows])
    theirs, expected = ensemble.EWARegressor([Pollster(name) for name in names], learning_rate=0.002), []
    for x, y in rows:
        expected.append(np.divide(theirs.weights, sum(theirs.weights)))
        theirs.learn_one(x, y)
    held = agents.MultiplicativeWeights(len(names), 500).run((forecasts - targets[:, None]) ** 2)
    yield _alike("Hedge, TrumpApproval", "river EWARegressor", held, expected)
    blend = agents.MultiplicativeWeights(len(names)).blend(forecasts, targets).forecast
    yield match(
        "RMSE of the blend: TrumpApproval", "its targets", float(np.sqrt(np.mean((blend - targets) ** 2))), 0.65
    )


def _alike(name: str, reference: str, held: np.ndarray, expected: Iterable[np.ndarray]) -> Check:
    """Weights sum to 1, so the largest difference in any round is already relative."""
    return match(f"round by round: {name}", reference, float(np.abs(held - list(expected)).max()), TOLERANCE)


def _regret(learner: Any) -> float:
    return learner.env.unwrapped.regret
