"""Runs jobs in other processes: joblib's on this machine, or Ray's on a cluster."""

import contextlib
import importlib.util
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from se_envs.errors import UsageError, whole_number
from se_runs.studies.protocol import Job, Outcome, run

MAX_JOBS = 1024
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_IDLE_SECONDS = 60
"""After which a worker whose study has been killed ends too."""


class _Local:
    """Each process has an executor of its own, so that a crash fails only the run that caused it."""

    def __init__(self, n_jobs: int | None) -> None:
        self.capacity: float = n_jobs or joblib.cpu_count()
        self._last: dict[Any, Future] = {}

    def submit(self, job: Job) -> Future:
        free = [executor for executor, future in self._last.items() if future.done() and not future.exception()]
        executor = free[0] if free else ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=_ONE_THREAD)
        self._last[executor] = executor.submit(run, job)
        return self._last[executor]

    def close(self) -> None:
        for executor in self._last:
            executor.shutdown(kill_workers=True)


class _Cluster:
    def __init__(self, n_jobs: int | None, address: str) -> None:
        if importlib.util.find_spec("ray") is None:
            raise UsageError("Ray is not installed. Install se-rl[ray].")
        if address == "local":
            raise UsageError("Give the address of a Ray cluster that is running. On one machine, leave Ray out.")
        import ray

        self._ray, self._is_ours, self.capacity = ray, not ray.is_initialized(), n_jobs or math.inf
        if self._is_ours:
            ray.init(address, logging_level="ERROR", log_to_driver=False)
        self._run: Any = ray.remote(num_cpus=1, max_retries=1)(run)

    def submit(self, job: Job) -> Future:
        return self._run.remote(job).future()

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()


class Workers(contextlib.AbstractContextManager):
    def __init__(self, n_jobs: int | None, ray_address: str | None) -> None:
        n_jobs = None if n_jobs is None else whole_number("jobs", n_jobs, high=MAX_JOBS)
        self._pool = _Cluster(n_jobs, ray_address) if ray_address else _Local(n_jobs)
        self.description = "Ray" if ray_address else f"joblib, {self._pool.capacity} at a time"

    def outcomes(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Outcome]]:
        """As they finish."""
        running: dict[Future, Job] = {}
        for job in jobs:
            if len(running) >= self._pool.capacity:
                yield from _finished(running)
            running[self._pool.submit(job)] = job
        while running:
            yield from _finished(running)

    def __exit__(self, *error: Any) -> None:
        self._pool.close()


def _finished(running: dict[Future, Job]) -> Iterator[tuple[Job, Outcome]]:
    for future in wait(running, return_when=FIRST_COMPLETED).done:
        error = future.exception()
        lost = Outcome(error=f"The worker process was lost: {_last_line(error)}", traceback=str(error))
        yield running.pop(future), lost if error else future.result()


def _last_line(error: BaseException | None) -> str:
    """Such as what could not be unpickled there."""
    cause = getattr(error, "__cause__", None)
    lines = str(cause or error).strip('"\n ').splitlines() or [type(error).__name__]
    return lines[-1 if cause else 0]
