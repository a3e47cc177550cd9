"""What a user's own code, each kind of experience and each agent leave of `PolicyGradient`'s speed, for speed.py."""

import dataclasses
import statistics
import time
import types

import numpy as np

import se_agents
import se_envs
import se_rl as se
from se_envs.classic import cartpole

ENV_ID, STEPS, ROUNDS = "CartPole-v1", 51_200, 9
BONUSES = {f"Bonus: {name}": name for name in ("counts", "rnd", "curiosity", "elliptical")}
FLOORS = {"Own reward": 0.7, "Own soft rule": 0.7, "Own compiled environment": 0.95, **dict.fromkeys(BONUSES, 0.5)}


def near_centre(obs: np.ndarray, action: np.ndarray) -> np.ndarray:
    position, velocity = obs[:, 0], obs[:, 1]
    distance = np.abs(position + 0.5 * velocity)
    return -(np.minimum(distance, 1.0) ** 2)


def no_push_outward(obs: np.ndarray, action: np.ndarray, penalty: float = -1.0) -> np.ndarray:
    direction = 2 * action - 1
    outward = obs[:, 0] * direction > 0.5
    return np.where(outward, penalty, 0.0)


def users_cartpole() -> str:
    """The same dynamics, as functions from outside the package, so that only the way in differs."""
    reset, step = (
        types.FunctionType(function.__code__, vars(cartpole) | {"__name__": __name__})
        for function in (cartpole.reset, cartpole.step)
    )
    se_envs.register("OwnCartPole-v0", dataclasses.replace(cartpole.cartpole(), reset=reset, step=step), 500)
    return "OwnCartPole-v0"


def contenders() -> dict[str, se.Agent]:
    expert = se_agents.PolicyGradient(ENV_ID, seed=1).learn(STEPS)
    shown = se.Demonstrations.record(expert, ENV_ID)
    experiences = {
        "Own reward": se.LogQ(se.Reward() + 0.5 * se.Reward(near_centre)),
        "Own soft rule": se.LogQ() + se.Rule(no_push_outward, soft=True),
        "Own rule that forbids": se.LogQ() + se.Rule(lambda obs, action: no_push_outward(obs, action, -np.inf)),
        **{label: se.LogQ(se.Reward() + se.Intrinsic(name)) for label, name in BONUSES.items()},
    }
    needs = {
        "ConstrainedPolicyGradient": {"cost": lambda obs, _: np.abs(obs[:, 0]), "budget": 50},
        **{name: {"expert": expert} for name in ("DAgger", "Distillation")},
        **{
            name: {"demonstrations": shown}
            for name in ("BehaviourCloning", "AdversarialImitation", "GuidedPolicyGradient")
        },
        **{name: {} for name in ("RLAsInference", "EvolutionStrategies", "SoftQ", "SoftActorCritic", "MPO", "AWR")},
    }
    return {
        "PolicyGradient": se_agents.PolicyGradient(ENV_ID, seed=0),
        "Own compiled environment": se_agents.PolicyGradient(users_cartpole(), seed=0),
        **{name: se.Agent(ENV_ID, experience, seed=0) for name, experience in experiences.items()},
        **{name: getattr(se_agents, name)(ENV_ID, seed=0, **given) for name, given in needs.items()},
    }


def speed_of(agent: se.Agent) -> float:
    start, before = time.perf_counter(), agent.num_timesteps
    agent.learn(STEPS // 50 if agent.settings.replays else STEPS)
    return (agent.num_timesteps - before) / (time.perf_counter() - start)


def speeds() -> dict[str, float]:
    agents = {name: agent.learn(1024) for name, agent in contenders().items()}
    rounds = [{name: speed_of(agent) for name, agent in agents.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in agents}
