"""A new objective: balance the pole, and keep the cart half a metre right of the centre."""

import numpy as np

import se_rl as se


def near_the_mark(obs: np.ndarray, action: np.ndarray) -> np.ndarray:
    return -np.abs(obs[:, 0] - 0.5)


positions = []
agent = se.Agent("CartPole-v1", se.LogQ(se.Reward() + 0.5 * se.Reward(near_the_mark)), seed=0).learn(150_000)
agent.learn(10_000, lambda _, batch: positions.append(batch.obs[:, 0]))
print(f"median position: {np.median(positions):.2f}")
