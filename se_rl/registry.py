"""Names for agents and parts, from the entry points of installed packages."""

import functools
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from se_envs.errors import UsageError, unknown

AGENTS, PARTS = "se_rl.agents", "se_rl.parts"


@functools.cache
def entries(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def find(group: str, key: str) -> Any:
    if key not in entries(group):
        advice = f" Yours needs an entry point in the group {group}." * (":" in str(key))
        raise UsageError(unknown("agent" if group == AGENTS else "part", key, entries(group)) + advice)
    return entries(group)[key].load()


def key_of(group: str, cls: type) -> str | None:
    for key, entry in entries(group).items():
        if entry.attr == cls.__name__ and entry.load() is cls:
            return key
    return None
