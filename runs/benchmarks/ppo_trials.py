"""SB3's PPO on the tasks of trials.py, from the environment's reward. It takes about an hour on one core.

    python runs/benchmarks/ppo_trials.py

It has SB3's defaults, with the 2,048 steps of a rollout spread over 8 copies. On MountainCar it also runs with the
RL Baselines3 Zoo's tuned settings.
"""

from typing import Any

import torch
import trials
from reporting import store
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def ppo(trial: trials.Trial, seed: int) -> PPO:
    return PPO("MlpPolicy", make_vec_env(lambda: trial.env(seed), 8), n_steps=256, seed=seed, device="cpu")


class TunedForMountainCar:
    def __init__(self, seed: int) -> None:
        self.envs = VecNormalize(make_vec_env(trials.MOUNTAIN_CAR.env_id, 16))
        self.model = PPO("MlpPolicy", self.envs, n_steps=16, gae_lambda=0.98, n_epochs=4, seed=seed, device="cpu")

    def predict(self, obs: Any, deterministic: bool) -> Any:
        return self.model.predict(self.envs.normalize_obs(obs), deterministic=deterministic)


def greedy_return(trial: trials.Trial, seed: int) -> float:
    return round(float(trial.greedy_returns(ppo(trial, seed).learn(trial.steps), seed).mean()), 3)


def tuned_mountain_car(seed: int) -> float:
    agent = TunedForMountainCar(seed)
    agent.model.learn(trials.MOUNTAIN_CAR.steps)
    return round(float(trials.MOUNTAIN_CAR.greedy_returns(agent, seed).mean()), 3)


def key_door(seed: int) -> dict[str, Any]:
    model, progress = ppo(trials.KEY_DOOR, seed), []
    while model.num_timesteps < trials.KEY_DOOR.steps:
        progress.append(trials.key_door_progress(model.learn(2048, reset_num_timesteps=False), seed))
    return trials.key_door_summary(progress)


def hazard(seed: int) -> list[float]:
    totals = trials.HAZARD.exact_totals(ppo(trials.HAZARD, seed).learn(trials.HAZARD.steps), seed)
    return [round(total, 3) for total in totals]


def main() -> None:
    torch.set_num_threads(1)
    figures: dict[str, Any] = {"seeds": list(trials.SEEDS)}
    for name, run in {
        "key_door": key_door,
        "deep_sea": lambda seed: greedy_return(trials.DEEP_SEA, seed),
        "mountain_car_tuned": tuned_mountain_car,
        "mountain_car": lambda seed: greedy_return(trials.MOUNTAIN_CAR, seed),
        "hazard_return_and_cost": hazard,
        "cartpole": lambda seed: greedy_return(trials.CARTPOLE, seed),
        "pendulum": lambda seed: greedy_return(trials.PENDULUM, seed),
    }.items():
        figures[name] = list(map(run, trials.SEEDS))
        print(name, figures[name], flush=True)
    store("ppo_trials", figures)


if __name__ == "__main__":
    main()
