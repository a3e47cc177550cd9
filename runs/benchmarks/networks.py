"""Whether the recurrent policy and the CNN learn what they are for, with default settings.

    python runs/benchmarks/networks.py

Each score is the mean of 100 deterministic episodes. No default was chosen on these seeds.
"""

import multiprocessing
import statistics
import sys
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from reporting import store

from se_agents import PolicyGradient
from se_runs.evaluation import play

SEEDS, NEEDED, EPISODES = range(3000, 3010), 9, 100
TRIALS: list[tuple[str, dict[str, Any], dict[str, Any], int, float]] = [
    *(
        (env_id, keywords, {"recurrent": recurrent}, steps, target)
        for env_id, keywords, steps, target in [
            ("SE/Memory-v0", {"delay": 10}, 50_000, 1),
            ("SE/Memory-v0", {"delay": 40}, 200_000, 1),
            ("CartPole without velocities", {}, 200_000, 475),
        ]
        for recurrent in (True, False)
    ),
    ("SE/Catch-v0", {"size": 10}, {}, 25_000, 0.95),
    ("SE/Catch-v0", {"size": 6, "scale": 7}, {}, 15_000, 0.95),
]


def make(env_id: str, keywords: dict[str, Any]) -> gym.Env:
    if env_id.startswith("SE/"):
        return gym.make(env_id, **keywords)
    positions = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], positions)


def final_score(env_id: str, keywords: dict[str, Any], settings: dict[str, Any], steps: int, seed: int) -> float:
    torch.set_num_threads(1)
    env = gym.make_vec(env_id, 8, **keywords) if env_id.startswith("SE/") else lambda: make(env_id, keywords)
    agent = PolicyGradient(env, seed=seed, **settings).learn(steps)
    return round(float(play(agent, make(env_id, keywords), EPISODES, seed)[0].mean()), 2)


def main() -> int:
    rows, passed = [], True
    with multiprocessing.get_context("spawn").Pool() as pool:
        for *trial, target in TRIALS:
            scores = pool.starmap(final_score, [(*trial, seed) for seed in SEEDS], chunksize=1)
            reached = sum(score >= target for score in scores)
            run = dict(zip(("env", "keywords", "settings", "steps"), trial, strict=True))
            rows.append(run | {"target": target, "reached": reached, "scores": scores})
            print(
                *trial, f"reached {reached}, median {statistics.median(scores)}, range {min(scores)} to {max(scores)}"
            )
            passed &= reached >= NEEDED if run["settings"].get("recurrent", True) else reached == 0
    store("networks", {"seeds": list(SEEDS), "runs": rows})
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
