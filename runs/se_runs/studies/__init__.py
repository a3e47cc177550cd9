"""Comparisons of agents and baselines under one protocol: `compare` and `tune`."""
