"""Kills `se-rl train --resume` at random moments, and compares the run that survives with one that was left alone.

    python runs/benchmarks/kills.py [KILLS]

The run saves after every update, so that many kills land in a save. Needs a system that forks. Given a number, it
stores nothing.
"""

import contextlib
import io
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from reporting import store
from safetensors.numpy import load_file

import se_rl as se
from se_runs import cli
from se_runs.folders import LOCK, is_litter

KILLS, LONGEST_LIFE = 200, 0.25
COMMAND = "train Pendulum-v1 --agent intrinsic-reward --set bonus=counts --seed 0 --eval-every 100000 --resume"


def train(folder: Path, steps: int, checkpoint_seconds: int = 0) -> None:
    options = f"--steps {steps} --checkpoint-seconds {checkpoint_seconds}"
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if status := cli.main([*COMMAND.split(), *options.split(), "--out", str(folder)]):
            sys.exit(status)


def main(n_kills: int, parent: Path) -> dict[str, int | bool]:
    killed, left_alone, rng = parent / "killed", parent / "left alone", random.Random(0)
    train(killed, 1)  # Also loads all that the children need.
    steps, n_in_a_save = 0, 0
    for _ in range(n_kills):
        child = multiprocessing.get_context("fork").Process(target=train, args=(killed, 10**9))
        child.start()
        time.sleep(rng.uniform(0, LONGEST_LIFE))
        child.kill()
        child.join()
        if child.exitcode != -9:
            raise RuntimeError(f"The run could not resume: it ended by itself, with status {child.exitcode}.")
        for path in killed.iterdir():
            if is_litter(path) and path.name != LOCK:
                n_in_a_save += 1
                path.rename(parent / "counted")
        steps = se.load(killed / "agent.se").num_timesteps
    train(killed, steps + 1)
    train(left_alone, steps + 1, checkpoint_seconds=60)
    first, second = (load_file(folder / "agent.se") for folder in (killed, left_alone))
    records = "episodes.csv", "log.csv", "evaluations.csv"
    return {
        "kills": n_kills,
        "while_writing": n_in_a_save,
        "steps": steps,
        "same_checkpoint": first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first),
        "same_records": all((killed / name).read_bytes() == (left_alone / name).read_bytes() for name in records),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        figures = main(int(sys.argv[1]) if sys.argv[1:] else KILLS, Path(scratch))
    print(figures)
    if not sys.argv[1:]:
        store("kills", figures)
    sys.exit(not (figures["same_checkpoint"] and figures["same_records"]))
