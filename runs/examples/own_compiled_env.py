"""A compiled environment of your own. From this folder: se-rl train own_compiled_env:Catch-v0"""

import gymnasium as gym
import numpy as np

import se_envs

PADDLE, BALL, HEIGHT = range(3)


def reset(state: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> None:
    state[BALL], state[HEIGHT] = rng.integers(-int(params[0]), int(params[0]) + 1), 2 * params[0]


def step(state: np.ndarray, action: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
    state[PADDLE] += action[0]
    state[HEIGHT] -= 1
    landed = state[HEIGHT] == 0
    return 1.0 if landed and state[PADDLE] == state[BALL] else 0.0, landed


def catch(reach: int = 3) -> se_envs.Task:
    """A ball falls within `reach` cells of the paddle, which moves left, stays or moves right."""
    observations = gym.spaces.Box(-2 * reach, 2 * reach, (3,))
    return se_envs.Task(reset, step, observations, gym.spaces.Discrete(3, start=-1), params=np.array([reach]))


se_envs.register("Catch-v0", catch)

if __name__ == "__main__":
    from se_agents import PolicyGradient

    agent = PolicyGradient("Catch-v0", seed=0).learn(50_000)
    print(f"share of balls caught: {np.mean([episode.total_reward for episode in agent.recent_episodes]):.2f}")
