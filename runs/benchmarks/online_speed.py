"""Times the online learners beside river's, and plays ten million rounds through `update`.

python runs/benchmarks/online_speed.py
"""

import resource
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from reporting import store
from river import bandit, base, ensemble

from se_agents import Exp3, MultiplicativeWeights

ROUNDS = {10: 200_000, 1000: 10_000}
"""For each number of arms or experts."""
NEEDED = {10: {"round by round": 1, "run": 20}, 1000: {"round by round": 10, "run": 20}}
"""Exp3's lead over river's."""


class Constant(base.Regressor):
    """An expert that costs river as little as one can."""

    def learn_one(self, x: dict, y: float) -> None: ...

    def predict_one(self, x: dict) -> float:
        return 0.0


def rivers_exp3(losses: np.ndarray) -> None:
    learner, arms = bandit.Exp3(gamma=0.01, seed=0), list(range(losses.shape[1]))
    for t in range(len(losses)):
        arm = learner.pull(arms)
        learner.update(arm, 1 - losses.item(t, arm))


def our_exp3(losses: np.ndarray) -> None:
    learner = Exp3(losses.shape[1], seed=0)
    for t in range(len(losses)):
        arm = learner.choose()
        learner.update(arm, losses.item(t, arm))


def rivers_hedge(losses: np.ndarray) -> None:
    learner = ensemble.EWARegressor([Constant() for _ in range(losses.shape[1])], learning_rate=0.1)
    for t in range(len(losses)):
        learner.learn_one({}, losses.item(t, 0))


def our_hedge(losses: np.ndarray) -> None:
    learner = MultiplicativeWeights(losses.shape[1], rho=10)
    for row in losses:
        learner.update(row)


CONTESTS: dict[str, dict[str, Callable[[np.ndarray], object]]] = {
    "Exp3": {
        "river": rivers_exp3,
        "round by round": our_exp3,
        "play": lambda losses: Exp3(losses.shape[1], seed=0).play(losses),
        "run": lambda losses: Exp3(losses.shape[1], seed=0).run(losses),
    },
    "Hedge": {
        "river": rivers_hedge,
        "round by round": our_hedge,
        "run": lambda losses: MultiplicativeWeights(losses.shape[1], rho=10).run(losses),
    },
}


def rounds_per_second(job: Callable[[np.ndarray], object], losses: np.ndarray) -> int:
    job(losses[:10])
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        job(losses)
        seconds.append(time.perf_counter() - start)
    return round(len(losses) / statistics.median(seconds))


def endurance() -> dict[str, float]:
    """It runs first, so that the process's peak memory would show any growth."""
    losses = np.random.default_rng(0).random((1000, 10)) * np.linspace(0.5, 1, 10)
    hedge, exp3, peaks = MultiplicativeWeights(10), Exp3(10, seed=0), []
    for _ in range(10_000):
        for row in losses:
            hedge.update(row)
            arm = exp3.choose()
            exp3.update(arm, row[arm])
        if hedge.num_timesteps in (100_000, 10_000_000):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    sums = {"hedge_weight_sum": hedge.weights.sum().item(), "exp3_weight_sum": exp3.weights.sum().item()}
    return {"rounds": hedge.num_timesteps, "memory_growth_kib": peaks[1] - peaks[0], **sums}


def main() -> int:
    long_run, speeds = endurance(), {}
    print(long_run)
    passed = long_run["memory_growth_kib"] < 1024 and np.allclose(list(long_run.values())[2:], 1)
    for name, jobs in CONTESTS.items():
        for size, rounds in ROUNDS.items():
            losses = np.random.default_rng(1).random((rounds, size))
            speeds[f"{name}, {size}"] = row = {way: rounds_per_second(job, losses) for way, job in jobs.items()}
            print(name, size, *(f"| {way} {speed:,} ({speed / row['river']:.1f}×)" for way, speed in row.items()))
            if name == "Exp3":
                passed &= all(row[way] >= ratio * row["river"] for way, ratio in NEEDED[size].items())
    store("online_speed", {"endurance": long_run, "rounds_per_second": speeds})
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
