"""Gymnasium environments that pay rewards and online losses. Importing this package registers them under ``SE/``."""

import gymnasium as gym

from se_envs.registration import register
from se_envs.task import Task

__all__ = ["Task", "register"]

register("SE/Acrobot-v1", "se_envs.classic.acrobot:acrobot", 500, -100.0)
register("SE/CartPole-v1", "se_envs.classic.cartpole:cartpole", 500, 475.0)
register("SE/MountainCar-v0", "se_envs.classic.mountain_car:mountain_car", 200, -110.0)
register("SE/MountainCarContinuous-v0", "se_envs.classic.mountain_car:mountain_car_continuous", 999, 90.0)
register("SE/Pendulum-v1", "se_envs.classic.pendulum:pendulum", 200)
register("SE/Chain-v0", "se_envs.finite:chain", 200)
register("SE/Grid-v0", "se_envs.finite:grid", 200)
register("SE/RandomMDP-v0", "se_envs.finite:random_mdp", 200)
register("SE/DeepSea-v0", "se_envs.deep_sea:deep_sea")
register("SE/KeyDoor-v0", "se_envs.finite:key_door", 100)
register("SE/Hazard-v0", "se_envs.finite:hazard", 200)
register("SE/Memory-v0", "se_envs.memory:memory")
register("SE/Catch-v0", "se_envs.catch:catch")


def _register_online(name: str, builder: str, max_episode_steps: int | None = 1000) -> None:
    kwargs = {"builder": f"se_envs.online.{builder}"}
    gym.register(f"SE/{name}", "se_envs.task:build", max_episode_steps=max_episode_steps, kwargs=kwargs)


_register_online("StochasticExperts-v0", "catalogue:stochastic_experts")
_register_online("SwitchingExperts-v0", "catalogue:switching_experts")
_register_online("AdversarialExperts-v0", "catalogue:adversarial_experts")
_register_online("LeaderTrap-v0", "catalogue:leader_trap")
_register_online("ExpertTable-v0", "catalogue:expert_table", None)
_register_online("MatrixGame-v0", "catalogue:matrix_game")
_register_online("Portfolio-v0", "catalogue:portfolio", None)
_register_online("StochasticBandit-v0", "catalogue:stochastic_bandit")
_register_online("DriftingBandit-v0", "catalogue:drifting_bandit")
_register_online("AdversarialBandit-v0", "catalogue:adversarial_bandit")
_register_online("AdvisedBandit-v0", "bandits:AdvisedBanditEnv")
_register_online("ContextualBandit-v0", "catalogue:contextual_bandit")
