"""The tasks on which combined experiences and SB3's PPO are both measured: their steps, seeds and scores."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from se_runs.evaluation import play

SEEDS = range(2000, 2010)
"""Defaults were chosen on seeds below 1000. A seed also draws the task's layout, where it has one."""
EPISODES = 100


class Trial(NamedTuple):
    env_id: str
    steps: int
    settings: dict[str, Any]
    layout: str | None = None
    """The setting that takes the seed."""

    def keywords(self, seed: int) -> dict[str, Any]:
        return self.settings | ({self.layout: seed} if self.layout else {})

    def env(self, seed: int) -> gym.Env:
        return gym.make(self.env_id, **self.keywords(seed))

    def greedy_returns(self, agent: Any, seed: int) -> np.ndarray:
        # With a layout the task is deterministic, and one episode tells all.
        return play(agent, self.env(seed), 1 if self.layout else EPISODES, seed)[0]

    def exact_totals(self, agent: Any, seed: int) -> tuple[float, float]:
        """The expected return and cost of the stochastic policy on a finite task."""
        env = self.env(seed)
        states = torch.arange(int(env.observation_space.n))
        with torch.no_grad():
            if hasattr(agent.policy, "get_distribution"):
                logits = agent.policy.get_distribution(states).distribution.logits
            else:
                logits = agent.policy(torch.eye(len(states)))
        return env.unwrapped.mdp.episode_totals(logits.double().softmax(1).numpy(), env.spec.max_episode_steps)


# Steps are whole rollouts of 2,048, so that no contender rounds them up.
DEEP_SEA = Trial("se_envs:SE/DeepSea-v0", 198_656, {"size": 20}, "mapping_seed")
MOUNTAIN_CAR = Trial("MountainCar-v0", 198_656, {})
KEY_DOOR = Trial("se_envs:SE/KeyDoor-v0", 102_400, {"size": 8}, "layout_seed")
HAZARD = Trial("se_envs:SE/Hazard-v0", 198_656, {"size": 5})
CARTPOLE = Trial("CartPole-v1", 149_504, {})
PENDULUM = Trial("Pendulum-v1", 149_504, {})


def key_door_progress(agent: Any, seed: int) -> tuple[int, float, float]:
    """The steps so far, and the greedy and the stochastic policy's returns as shares of the optimum."""
    best = KEY_DOOR.env(seed).unwrapped.optimal_return()
    greedy, stochastic = KEY_DOOR.greedy_returns(agent, seed).item(), KEY_DOOR.exact_totals(agent, seed)[0]
    return agent.num_timesteps, round(greedy / best, 3), round(stochastic / best, 3)


def key_door_summary(progress: list[tuple[int, float, float]]) -> dict[str, Any]:
    summary = {}
    for column, name in (1, "greedy"), (2, "stochastic"):
        summary[f"{name}_steps_to_90"] = next((row[0] for row in progress if row[column] >= 0.9), None)
        summary[f"{name}_final"] = progress[-1][column]
    return summary
