"""Trains with default settings, and scores 100 deterministic episodes in Gymnasium's own environment.

    python runs/benchmarks/learning.py [FIRST_SEED]

The defaults were chosen on seeds below 1000.
"""

import multiprocessing
import statistics
import sys

import gymnasium as gym
from reporting import store

from se_agents import PolicyGradient, RLAsInference
from se_runs.evaluation import play

N_SEEDS, NEEDED, EPISODES = 10, 9, 100
TASKS = [
    *(
        (agent_class, env_id, 150_000, target)
        for env_id, target in [("CartPole-v1", 475), ("Acrobot-v1", -100), ("Pendulum-v1", -200)]
        for agent_class in (PolicyGradient, RLAsInference)
    ),
    (PolicyGradient, "LunarLander-v3", 999_424, 200),  # The most whole rollouts within a million steps.
]


def final_score(agent_class: type, env_id: str, steps: int, seed: int) -> float:
    agent = agent_class(env_id, seed=seed).learn(steps)
    return round(float(play(agent, gym.make(env_id), EPISODES, seed)[0].mean()), 1)


def main(first_seed: int = 1000) -> int:
    rows, seeds = [], range(first_seed, first_seed + N_SEEDS)
    with multiprocessing.get_context("spawn").Pool() as pool:
        for agent_class, env_id, steps, target in TASKS:
            scores = pool.starmap(final_score, [(agent_class, env_id, steps, seed) for seed in seeds], chunksize=1)
            reached = sum(score >= target for score in scores)
            run = {"agent": agent_class.__name__, "env": env_id, "steps": steps, "target": target}
            rows.append(run | {"reached": reached, "scores": scores})
            print(*run.values(), f"reached {reached}, median {statistics.median(scores):.0f}, worst {min(scores):.0f}")
    store("learning", {"seeds": list(seeds), "runs": rows})
    return 0 if all(row["reached"] >= NEEDED for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
