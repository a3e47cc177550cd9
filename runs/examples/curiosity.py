"""Curiosity finds a treasure that random play finds once in 65,536 episodes."""

import gymnasium as gym

import se_rl as se

envs = gym.make_vec("SE/DeepSea-v0", 8, size=16)
agent = se.Agent(envs, se.LogQ(se.Reward() + se.Intrinsic()), seed=0).learn(100_000)
print(f"best recent return: {max(episode.total_reward for episode in agent.recent_episodes):.2f}")
