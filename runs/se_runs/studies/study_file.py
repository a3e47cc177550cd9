"""A study as a TOML file."""

import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from se_envs.errors import UsageError
from se_runs.plan import FILE_SETTINGS

MAX_BYTES = 2**20


def read_study(path: Path, imported: Collection[str]) -> dict[str, Any]:
    """Its keys and values. It may name only modules that the caller has `imported`."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a study file.")
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as that.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    for env_id in _ids_in(given.get("envs")):
        if (module := env_id.strip().rpartition(":")[0]) and module not in {"se_envs", *imported}:
            raise UsageError(f"A study file may not choose a module to import. If you trust it, pass --import {module}")
    for entry in _items_in(given.get("agents")):
        if isinstance(entry, dict):
            _resolve_files(entry.get("settings"), path.parent)
    return given


def _items_in(entries: Any) -> Iterable[Any]:
    return entries.values() if isinstance(entries, dict) else entries if isinstance(entries, list) else ()


def _ids_in(envs: Any) -> list[str]:
    items = envs.split(",") if isinstance(envs, str) else _items_in(envs)
    return [each for item in items if isinstance(each := item.get("id") if isinstance(item, dict) else item, str)]


def _resolve_files(settings: Any, folder: Path) -> None:
    """Demonstrations and experts are looked for beside the study file."""
    for name, value in settings.items() if isinstance(settings, dict) else ():
        if isinstance(value, str) and name in FILE_SETTINGS:
            settings[name] = str(folder / value)
