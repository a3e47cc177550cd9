"""Environments that pay online losses. Each knows its best choice in hindsight, so `regret` is exact."""
