"""Where benchmarks keep things: figures in runs/results, reports in runs/out, and peers in their own venvs."""

import json
import os
import platform
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path
from typing import Any

from se_runs import output

ROOT = Path(__file__).parents[2]
RESULTS, OUT = ROOT / "runs" / "results", ROOT / "runs" / "out"
APART = {
    # Rejax fails with the gymnax that it would pick.
    "Rejax": (["rejax==0.1.3"], ["--no-deps", "gymnax==0.0.9"]),
    # Box2D comes from pip's cache, where scripts/install left its build.
    "SBX": (["sbx-rl==0.28.0", f"torch=={version('torch').partition('+')[0]}", "gymnasium[box2d,mujoco]"],),
}


def store(name: str, figures: dict[str, Any]) -> None:
    machine = {"architecture": platform.machine(), "cores": os.cpu_count(), "python": platform.python_version()}
    versions = {package: version(package) for package in ("gymnasium", "numba", "stable-baselines3", "torch")}
    (RESULTS / f"{name}.json").write_text(json.dumps({"machine": machine | versions, **figures}, indent=1) + "\n")


def records_of(table: Any) -> list[dict[str, Any]]:
    return output.records_of(table, 4)


def peer_python(peer: str) -> Path:
    """The Python to run a contender with. Some live in a venv of their own, which is made on first use."""
    if not (installs := APART.get(peer)):
        return Path(sys.executable)
    home = ROOT / f".venv-{peer.lower()}"
    python, installed = home / "bin" / "python", home / "installed"
    if not installed.exists():
        venv.create(home, with_pip=True)
        for arguments in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        installed.touch()
    return python
