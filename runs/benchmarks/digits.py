"""Regret over 20,000 rounds on scikit-learn's digits as a contextual bandit: NeuralBandit, LinUCB and SB3's PPO.

    python runs/benchmarks/digits.py

Each peer is tuned on seeds 0 and 1, the scaling of its inputs included. All are then judged on ten other seeds.
"""

import functools
import itertools
import multiprocessing
import statistics
import sys

import gymnasium as gym
import numpy as np
import torch
from reporting import store
from sklearn.datasets import load_digits
from stable_baselines3 import PPO

from se_agents import NeuralBandit

ROUNDS, TUNING_SEEDS, SEEDS = 20_000, (0, 1), range(1000, 1010)


def digits(inputs: str) -> gym.Env:
    pixels, labels = load_digits(return_X_y=True)
    features = {"raw": pixels, "0 to 1": pixels / 16, "centred": (pixels - pixels.mean(0)) / 16}[inputs]
    return gym.make("SE/ContextualBandit-v0", features=features, labels=labels, max_episode_steps=-1)


def neural_bandit(seed: int) -> float:
    return NeuralBandit(digits("raw"), seed=seed).learn(ROUNDS).env.unwrapped.regret


def lin_ucb(seed: int, inputs: str, width: float, ridge: float) -> float:
    """One ridge regression for each arm, with an intercept."""
    env = digits(inputs)
    obs, _ = env.reset(seed=seed)
    size, n_arms = len(obs) + 1, int(env.action_space.n)
    inverses, moments = np.tile(np.eye(size) / ridge, (n_arms, 1, 1)), np.zeros((n_arms, size))
    for _ in range(ROUNDS):
        x = np.append(obs, 1.0)
        directions = inverses @ x
        arm = ((directions * moments).sum(1) + width * np.sqrt(directions @ x)).argmax()
        obs, reward, *_ = env.step(arm)
        inverses[arm] -= np.outer(directions[arm], directions[arm]) / (1 + directions[arm] @ x)
        moments[arm] += (reward + 1) * x
    return env.unwrapped.regret


def ppo(seed: int, inputs: str, n_steps: int, learning_rate: float) -> float:
    env = digits(inputs)
    settings = {
        "n_steps": n_steps,
        "batch_size": min(n_steps, 50),
        "learning_rate": learning_rate,
        "gamma": 0.0,
        "ent_coef": 0.01,
    }
    PPO("MlpPolicy", env, seed=seed, device="cpu", **settings).learn(ROUNDS)
    return env.unwrapped.regret


GRIDS = {
    neural_bandit: {},
    lin_ucb: {"inputs": ["0 to 1", "centred"], "width": [0.03, 0.1, 0.2, 0.4, 0.8], "ridge": [0.1, 0.3, 1, 3, 10]},
    ppo: {"inputs": ["centred"], "n_steps": [25, 50, 200], "learning_rate": [1e-3, 3e-3, 1e-2]},
}


def main() -> int:
    results = {}
    with multiprocessing.get_context("spawn").Pool(initializer=torch.set_num_threads, initargs=[1]) as pool:
        for contender, grid in GRIDS.items():
            options = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
            tuning = [sum(pool.map(functools.partial(contender, **option), TUNING_SEEDS)) for option in options]
            best = options[np.argmin(tuning)]
            regrets = pool.map(functools.partial(contender, **best), SEEDS, chunksize=1)
            results[contender.__name__] = {"settings": best, "mean": statistics.fmean(regrets), "regrets": regrets}
            print(contender.__name__, results[contender.__name__], flush=True)
    store("digits", {"seeds": list(SEEDS), "regret": results})
    return 0 if min(results, key=lambda name: results[name]["mean"]) == "neural_bandit" else 1


if __name__ == "__main__":
    sys.exit(main())
