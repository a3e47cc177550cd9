"""AWR beside behaviour cloning, on the same recorded steps of mixed quality.

    python runs/benchmarks/offline.py

A data set has as many steps from each of three sources: a random policy, a half-trained one, and a trained one, both
stochastic. It is made from seed 0, and is the same for every run. The report goes to runs/out/offline.
"""

import sys
from typing import Any

import numpy as np
from reporting import OUT, records_of, store

import se_rl as se
from se_agents import PolicyGradient
from se_runs import Entrant, compare

STEPS_OF_EACH, BUDGET = 10_000, 10_240
TRAINING = {"CartPole-v1": (0, 3_072, 50_000), "Acrobot-v1": (0, 10_240, 100_000), "Pendulum-v1": (0, 8_192, 100_000)}
"""The steps that each source has learned for."""


def mixed_data(env_id: str) -> tuple[se.Demonstrations, list[float]]:
    """With the mean return of each source."""
    recordings, returns = [], []
    for steps in TRAINING[env_id]:
        source, episodes = PolicyGradient(env_id, seed=0).learn(steps), []
        while sum(len(each.actions) for each in episodes) < STEPS_OF_EACH:
            seed = len(recordings) + len(episodes)
            episodes.append(se.Demonstrations.record(source, env_id, 1, deterministic=False, seed=seed).recording)
        recordings += episodes
        returns.append(round(float(np.mean([each.rewards.sum() for each in episodes])), 1))
    names = "obs", "actions", "terminated", "episode_starts", "rewards", "next_obs"
    columns = {name: np.concatenate([getattr(each, name) for each in recordings]) for name in names}
    return se.Demonstrations(**columns), returns


def main() -> int:
    figures: dict[str, Any] = {}
    for env_id in TRAINING:
        data, returns = mixed_data(env_id)
        agents = [
            Entrant("awr", "awr", {"data": data}),
            Entrant("behaviour-cloning", "cloning", {"demonstrations": data}),
            # Cloning's steps are far cheaper, so it also gets as many gradient steps as AWR's policy.
            Entrant("behaviour-cloning", "cloning, longer", {"demonstrations": data, "n_epochs": 128}),
        ]
        protocol = {"seeds": 10, "first_seed": 7000, "steps": BUDGET, "eval_every": BUDGET, "episodes": 20}
        summary = compare(agents, [env_id], OUT / "offline" / env_id, jobs=1, **protocol).tables.summary
        print(env_id, returns, summary[["agent", "final", "final_low", "final_high"]].to_string(index=False), sep="\n")
        figures[env_id] = {"sources": returns, "summary": records_of(summary)}
    store("offline", figures)
    finals = ([row["final"] for row in task["summary"]] for task in figures.values())
    return 0 if all(ours > max(others) for ours, *others in finals) else 1


if __name__ == "__main__":
    sys.exit(main())
