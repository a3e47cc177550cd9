"""Settings under which SB3 and our agents do the same thing, so that a difference is one of method."""

import math
from typing import Any

import torch
from gymnasium import Space

from se_rl.settings import DEFAULT_N_ENVS, DEFAULT_RATE_FACTOR, Settings, defaults_for

OURS = Settings()
N_ENVS, N_STEPS = 4, 64
_SHARED = {name: getattr(OURS, name) for name in ("gamma", "gae_lambda", "learning_rate", "ent_coef")}


def ours_as_a2c(n_steps: int = N_STEPS) -> dict[str, Any]:
    """Our settings for one full-batch Adam step on each rollout, at a constant rate and with no normaliser."""
    plain = {"normalize_obs": False, "normalize_reward": False, "decay_steps": None, "cnn": False, "log_std_init": 0}
    sizes = {"n_envs": N_ENVS, "n_steps": n_steps, "n_epochs": 1, "batch_size": N_ENVS * n_steps}
    return plain | sizes | {"critic_learning_rate": OURS.learning_rate}


def sb3_as_ours(n_steps: int = N_STEPS) -> dict[str, Any]:
    """SB3's side of that, with `clip_each_network`. A2C also needs `use_rms_prop=False`."""
    return _SHARED | {
        "n_steps": n_steps,
        "normalize_advantage": True,
        "vf_coef": 0.5,
        "max_grad_norm": math.inf,
        "policy_kwargs": {"net_arch": list(OURS.net_arch), "normalize_images": False},
    }


def ppo_with_our_defaults(action_space: Space) -> dict[str, Any]:
    """With `clip_each_network`, `follow_our_rates`, and actions scaled from ±1."""
    sizes = {name: getattr(OURS, name) for name in ("batch_size", "n_epochs", "clip_range")}
    usual = defaults_for(action_space, DEFAULT_N_ENVS)
    policy = {"share_features_extractor": False, "log_std_init": usual["log_std_init"]}
    further = {"n_envs": DEFAULT_N_ENVS, "normalize": True, "policy_kwargs": policy}
    return sb3_as_ours(usual["n_steps"]) | sizes | further


def networks_of(policy: Any) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The actor's and the critic's parameters, each in the order of ours."""
    actor = policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net
    critic = policy.vf_features_extractor, policy.mlp_extractor.value_net, policy.value_net
    first, second = ([tensor for module in network for tensor in module.parameters()] for network in (actor, critic))
    return first + ([policy.log_std] if hasattr(policy, "log_std") else []), second


def clip_each_network(policy: Any) -> None:
    """SB3 would clip the gradients of both as one."""
    networks = networks_of(policy)

    def clip(*_: Any) -> None:
        for network in networks:
            torch.nn.utils.clip_grad_norm_(network, OURS.max_grad_norm or math.inf)

    policy.optimizer.register_step_pre_hook(clip)


def follow_our_rates(model: Any) -> None:
    """They fall with the steps, and the critic's is higher."""
    optimizer, size = model.policy.optimizer, model.n_steps * model.n_envs
    optimizer.param_groups[0]["params"], critic = networks_of(model.policy)
    optimizer.add_param_group({"params": critic})

    def set_rates(*_: Any) -> None:
        rate = model.lr_schedule(1.0) * OURS.decay(model.num_timesteps - size)
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, DEFAULT_RATE_FACTOR * rate

    optimizer.register_step_pre_hook(set_rates)
