"""Follows the resident memory of `se-rl train` over 50 million steps, with its log, checkpoints and evaluations.

    python runs/benchmarks/memory.py

Needs Linux.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reporting import store

MOST_GROWTH_MB = 5
# Short episodes, of which there are millions to record; and the torch path, which is slower and gets fewer steps.
RUNS = {
    "SE/DeepSea-v0 --eval-every 1e6 --tensorboard": 50_000_000,
    "CartPole-v1": 50_000_000,
    "CartPole-v1 --set recurrent=true": 1_000_000,
}


def megabytes_while(arguments: str, steps: int, folder: Path) -> list[float]:
    """Once a second, for as long as it learns."""
    options = [*arguments.split(), "--steps", str(steps), "--checkpoint-seconds", "5", "--seed", "0", "--out", folder]
    command, samples = [Path(sys.executable).with_name("se-rl"), "train", *options], []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmRSS:")[2]
            log = folder / "log.csv"
            if status and log.exists() and int(log.read_bytes()[-500:].split()[-2].partition(b",")[0]) < 0.98 * steps:
                samples.append(int(status.split()[0]) / 1024)
            time.sleep(1)
    if process.returncode:
        raise RuntimeError(f"se-rl train {arguments} ended with status {process.returncode}.")
    return samples


def main() -> int:
    rows = {}
    for arguments, steps in RUNS.items():
        with tempfile.TemporaryDirectory() as scratch:
            samples = megabytes_while(arguments, steps, Path(scratch))
        fifth = len(samples) // 5
        early, late = (round(max(part), 1) for part in (samples[:fifth], samples[-fifth:]))
        rows[arguments] = {"steps": steps, "first_fifth_mb": early, "last_fifth_mb": late}
        print(arguments, rows[arguments])
    store("memory", {"runs": rows})
    return int(any(row["last_fifth_mb"] - row["first_fifth_mb"] > MOST_GROWTH_MB for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
