"""Stable-Baselines3's algorithms, as baselines that take an environment and predict as our agents do."""

from se_agents.baselines.sb3 import BASELINES, Baseline, Unsuitable

__all__ = ["BASELINES", "Baseline", "Unsuitable"]
