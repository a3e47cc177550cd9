"""Rollouts: the source of batches that comes from acting in environments."""
