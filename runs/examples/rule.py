"""A rule that forbids: never push the cart outward once it is near an edge."""

import numpy as np

import se_rl as se


def no_push_at_edge(obs: np.ndarray, action: np.ndarray) -> np.ndarray:
    outward = obs[:, 0] * (2 * action - 1) > 0.5
    return np.where(outward, -np.inf, 0.0)


scores = []
agent = se.Agent("CartPole-v1", se.LogQ() + se.Rule(no_push_at_edge), seed=0)
agent.learn(50_000, lambda _, batch: scores.append(no_push_at_edge(batch.obs, batch.action)))
print(f"forbidden actions taken: {np.isinf(scores).sum()}")
