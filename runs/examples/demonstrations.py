"""Reward and ten sloppy demonstrations: the agent starts from them, and ends with the shortest way."""

import gymnasium as gym
import numpy as np

import se_rl as se

env, rng = gym.make("SE/KeyDoor-v0").unwrapped, np.random.default_rng(0)
best_actions = env.mdp.optimal_policy(0.99).argmax(1)


def sloppy(obs: np.ndarray) -> np.ndarray:
    return np.where(rng.random(len(obs)) < 0.5, best_actions[obs], rng.integers(4, size=len(obs)))


shown = se.Demonstrations.record(sloppy, "SE/KeyDoor-v0", episodes=10)
experience = se.mix(se.LogQ(), se.Schedule(1.0, 0.0, steps=10_000) * shown)
agent = se.Agent("SE/KeyDoor-v0", experience, seed=0).learn(30_000)
returns = [episode.total_reward for episode in agent.recent_episodes]
print(f"median return, as a share of the optimum: {np.median(returns) / env.optimal_return():.2f}")
