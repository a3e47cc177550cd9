"""An environment of your own. From this folder: se-rl train corridor:Corridor-v0 --steps 20000"""

import gymnasium as gym


class Corridor(gym.Env):
    """Ten cells. Each step costs 1, until the right end."""

    observation_space, action_space = gym.spaces.Discrete(10), gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        self.cell = max(self.cell + (1 if action else -1), 0)
        return self.cell, -1.0, self.cell == 9, False, {}


gym.register("Corridor-v0", Corridor, max_episode_steps=100)
