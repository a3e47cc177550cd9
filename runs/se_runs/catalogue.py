"""What is installed: the equation's table, agents, environments and settings."""

import dataclasses
import inspect
from typing import Any

import gymnasium as gym

from se_agents.baselines import BASELINES
from se_envs.twins import twin_of
from se_rl import registry
from se_rl.settings import Settings
from se_runs.plan import own_keywords
from se_runs.table import table


def catalogue() -> dict[str, Any]:
    agents = {name: registry.find(registry.AGENTS, name) for name in sorted(registry.entries(registry.AGENTS))}
    originals = {twin_of(env_id): env_id for env_id in gym.registry}
    return {
        "table": table(),
        "agents": [
            {"name": name, "summary": (inspect.getdoc(cls) or "").partition("\n")[0], "settings": own_keywords(cls)}
            for name, cls in agents.items()
        ],
        "baselines": BASELINES,
        "environments": [
            {"id": env_id, "twin_of": originals.get(env_id)} for env_id in gym.registry if env_id.startswith("SE/")
        ],
        "settings": dataclasses.asdict(Settings()),
    }
