"""Runs the studies of sample efficiency in runs/studies with `se-rl compare`, and stores their figures.

    python runs/benchmarks/few_steps.py [steps] [seconds] [mujoco]

The reports go to runs/out. `seconds` needs a machine that is doing nothing else.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from reporting import OUT, ROOT, records_of, store

from se_runs.studies.study import RANDOM

ZOO = "sb3-ppo-zoo"


def tables_of(studies: list[str], *options: str) -> list[pd.DataFrame]:
    """Their summaries and their runs."""
    for study in studies:
        arguments = ["compare", ROOT / "runs" / "studies" / f"{study}.toml", "--out", OUT / study, *options]
        subprocess.run([Path(sys.executable).with_name("se-rl"), *arguments], check=True)
    tables = (pd.concat(pd.read_csv(OUT / study / name) for study in studies) for name in ("summary.csv", "runs.csv"))
    return [table[table["agent"] != RANDOM] for table in tables]


def by_seed(runs: pd.DataFrame, measure: str) -> list[dict[str, Any]]:
    return records_of(runs.groupby(["env", "agent"])[measure].agg(list).reset_index())


def against_the_zoo(summary: pd.DataFrame, runs: pd.DataFrame, measure: str) -> dict[str, Any]:
    """The shares are geometric means of the ratio of medians, for the agents that have a median in every task."""
    medians = summary.pivot(index="env", columns="agent", values=measure)
    shares = np.exp(np.log(medians.div(medians[ZOO], axis=0)).mean(skipna=False)).dropna().round(4).to_dict()
    print(medians.to_string(), shares, sep="\n")
    return {"share of the Zoo's": shares, measure: by_seed(runs, measure)}


def steps() -> None:
    store("few_steps", against_the_zoo(*tables_of(["few_steps", "replay", "replay_lander"]), "steps_to_target"))


def seconds() -> None:
    store("few_seconds", against_the_zoo(*tables_of(["few_seconds"], "--jobs", "1"), "seconds_to_target"))


def mujoco() -> None:
    summary, runs = tables_of(["mujoco"])
    overall = pd.read_csv(OUT / "mujoco" / "overall.csv").query("measure == 'final'")
    print(summary[["env", "agent", "final", "final_low", "final_high"]].to_string(), overall.to_string(), sep="\n")
    store("mujoco", {"overall": records_of(overall), "final": by_seed(runs, "final")})


if __name__ == "__main__":
    for part in steps, seconds, mujoco:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
