"""A budget of 1.5, where the short way costs 3: the agent learns to take it half the time."""

import numpy as np

import se_rl as se

agent = se.Agent("SE/Hazard-v0", se.LogQ(se.Reward() + se.Constraint(budget=1.5)), seed=0).learn(100_000)
costs = []
agent.learn(50_000, lambda agent, _: costs.append(agent.log["episode cost of Constraint()"]))
print(f"mean cost of an episode: {np.mean(costs):.2f}")
