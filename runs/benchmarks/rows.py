"""The rows of the table that learn by chance, on ten seeds that nothing was tuned on.

python runs/benchmarks/rows.py
"""

import functools
import multiprocessing
import runpy
import sys

import gymnasium as gym
import numpy as np
import torch
from reporting import ROOT, store

import se_agents
import se_rl as se
from se_runs.evaluation import play
from se_runs.verify.rows.adversarial import MOST_SHORTFALL, ring, shortfall

SEEDS = range(1000, 1010)
GANS = {
    "GAN": (se_agents.GAN, se.Generator),
    "f-GAN, KL": (functools.partial(se_agents.FGAN, divergence="kl"), se.Generator),
    "WGAN": (se_agents.WGAN, se.Generator),
    "PPO-GAN": (se_agents.PPOGAN, se.DiagonalMixture),
}


def panoramic(seed):
    return dict(runpy.run_path(ROOT / "runs/examples/panoramic.py")["accuracies"](seed))


def rings(seed):
    fits = {name: recipe(model(2, seed=seed), ring(seed), seed=seed) for name, (recipe, model) in GANS.items()}
    return {name: shortfall(fit.learn().model) for name, fit in fits.items()}


def cartpole(seed):
    def returned(agent):
        return play(agent, gym.make("CartPole-v1"), 20, seed)[0].mean()

    expert = se_agents.PolicyGradient("CartPole-v1", seed=seed + 100).learn(100_000)
    shown = se.Demonstrations.record(expert, "CartPole-v1", seed=seed + 100)
    figures = {"evolution": returned(se_agents.EvolutionStrategies("CartPole-v1", seed=seed).learn(300_000))}
    for divergence in "jensen-shannon", "kl", "reverse-kl", "hellinger", "pearson", "wasserstein":
        imitator = se_agents.AdversarialImitation("CartPole-v1", shown, divergence=divergence, seed=seed)
        figures[divergence] = returned(imitator.learn(50_000))
    return figures


STUDIES = {
    panoramic: lambda runs: max(runs, key=lambda name: np.mean(runs[name])) == "all together",
    rings: lambda runs: max(map(max, runs.values())) <= MOST_SHORTFALL,
    cartpole: lambda runs: min(runs["evolution"]) >= 475,
}


def main():
    studies = {}
    with multiprocessing.get_context("spawn").Pool(initializer=torch.set_num_threads, initargs=[1]) as pool:
        for study, meets_target in STUDIES.items():
            results = pool.map(study, SEEDS, chunksize=1)
            runs = {name: [round(float(result[name]), 3) for result in results] for name in results[0]}
            studies[study.__name__] = {"met": bool(meets_target(runs)), **runs}
            print(study.__name__, *studies[study.__name__].items(), sep="\n  ", flush=True)
    store("rows", {"seeds": list(SEEDS), "studies": studies})
    return int(not all(study["met"] for study in studies.values()))


if __name__ == "__main__":
    sys.exit(main())
