"""Settings tuned for one task each, by runs/benchmarks/presets.py. None is used unless it is asked for."""

from typing import Any

from se_envs.errors import UsageError, unknown

POLICY_GRADIENT: dict[str, dict[str, Any]] = {
    "acrobot": {"n_steps": 32, "learning_rate": 5e-4, "gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.3},
    "pendulum": {"n_steps": 64, "learning_rate": 4e-3, "gamma": 0.95, "gae_lambda": 0.8, "clip_range": 0.2},
}


def with_preset(presets: dict[str, dict[str, Any]], name: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    """The caller's own settings win."""
    if name is None:
        return settings
    if (key := str(name).lower()) not in presets:
        raise UsageError(unknown("preset", name, presets))
    return presets[key] | settings
