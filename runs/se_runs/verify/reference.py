"""An SB3 algorithm, left to collect and train by itself, with a record of what it saw and computed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

import se_rl as se
from se_agents.baselines import matched
from se_agents.baselines.matched import N_ENVS
from se_rl.batch import Rollout, Steps
from se_rl.models.model import Model
from se_rl.rollouts.adapters import sb3_endings
from se_rl.rollouts.opening import make_env


class Reference:
    """One full-batch Adam step for each rollout, with normalised advantages and otherwise our default settings."""

    def __init__(self, algorithm: type[A2C | PPO], env_id: str, n_steps: int) -> None:
        self._n_steps, full_batch = n_steps, {"n_epochs": 1, "batch_size": N_ENVS * n_steps}
        env = DummyVecEnv([lambda: make_env(env_id)] * N_ENVS)
        _require_common_spaces(env, env_id)
        own: dict[str, Any] = {"use_rms_prop": False} if algorithm is A2C else full_batch
        self.sb3 = algorithm("MlpPolicy", env, seed=0, device="cpu", **matched.sb3_as_ours(n_steps), **own)
        self.sb3.set_logger(Logger(None, []))
        self._networks = matched.networks_of(self.sb3.policy)
        self.sb3.policy.optimizer.register_step_pre_hook(self._before_step)
        matched.clip_each_network(self.sb3.policy)
        self.gradients: list[np.ndarray] = []
        """The actor's and the critic's in the last update, before clipping."""

    def weights(self) -> list[np.ndarray]:
        return [flat(network) for network in self._networks]

    def follower(self, agent_class: Callable[..., se.Agent], **settings: Any) -> se.Agent:
        """Our agent with the same settings and weights, and its normalisers off."""
        agent = agent_class(self.sb3.env, seed=0, **matched.ours_as_a2c(self._n_steps) | settings)
        self.lend_weights(agent)
        return agent

    def lend_weights(self, agent: se.Agent) -> None:
        for model, weights in zip(models_of(agent), self.weights(), strict=True):
            model.parameters.weights.copy_(torch.from_numpy(weights))

    def update(self) -> Steps:
        """Collect one rollout and train on it. Returns its steps."""
        rounds = []

        def record(seen: dict[str, Any], _: Any) -> bool:
            # SB3 has not yet added its bootstrap value to the rewards.
            outcome = seen["rewards"].astype(np.float64), *sb3_endings(seen["new_obs"], seen["dones"], seen["infos"])
            samples = seen["actions"].reshape(N_ENVS, -1).astype(np.float32)
            decision = samples, seen["log_probs"].double().numpy(), seen["clipped_actions"]
            rounds.append((seen["obs_tensor"].numpy().copy(), *decision, *outcome, np.arange(N_ENVS)))
            return True

        self.sb3.learn(N_ENVS * self.sb3.n_steps, record, reset_num_timesteps=False)
        return Steps(*map(np.concatenate, zip(*rounds, strict=True)))

    def _before_step(self, *_: Any) -> None:
        self.gradients = [flat([tensor.grad for tensor in network]) for network in self._networks]


def batch_for(agent: se.Agent, steps: Steps) -> Rollout:
    return agent.source.batch_of(steps, agent.num_timesteps)


def models_of(agent: Any) -> tuple[Model, Model]:
    """The actor and the critic."""
    return agent.actor.model, agent.experience.reward.heads.critic.model


def flat(tensors: list[Any]) -> np.ndarray:
    return torch.nn.utils.parameters_to_vector(tensors).detach().numpy()


def _require_common_spaces(env: DummyVecEnv, env_id: str) -> None:
    for space in env.observation_space, env.action_space:
        if not (isinstance(space, spaces.Box) or (isinstance(space, spaces.Discrete) and space.start == 0)):
            raise se.UsageError(f"verify needs Box spaces, or Discrete ones that start at 0; {env_id} has {space}.")
    if isinstance(env.action_space, spaces.Box) and not env.action_space.is_bounded():
        raise se.UsageError(f"SB3 needs bounded actions, so it cannot be the reference for {env_id}.")
