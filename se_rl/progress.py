"""How a caller follows `learn`: the progress bar, and callbacks."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from se_envs.errors import UsageError

Callback = Callable[[Any, Any], object]
Callbacks = Callback | Sequence[Callback] | None


@contextlib.contextmanager
def progress_of(total: int, shown: bool) -> Iterator[Callable[[int, Any], None]]:
    """Yields a function to call with each rollout's length and the agent. It draws on standard error."""
    if not shown:
        yield lambda steps, agent: None
        return
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
    ) as progress:
        task = progress.add_task("", total=total)

        def advance(steps: int, agent: Any) -> None:
            progress.update(task, advance=steps, description=_status(agent))

        yield advance


def _status(agent: Any) -> str:
    returns, shares = (
        [episode.total_reward for episode in getattr(agent, "recent_episodes", ())],
        getattr(agent, "shares", {}),
    )
    notes = [f"return {statistics.fmean(returns):.4g}"] if returns else []
    if len(shares) > 1:
        leader = max(shares, key=shares.__getitem__)
        notes.append(f"{shares[leader]:.0%} {leader}")
    return ", ".join(notes)


@contextlib.contextmanager
def callbacks_of(given: Callbacks) -> Iterator[Callable[[Any, Any], bool] | None]:
    """Yields a function that calls them all and says whether to go on. One that is a context manager is entered."""
    callbacks: Any = given if isinstance(given, list | tuple) else [] if given is None else [given]
    for callback in callbacks:
        if not callable(callback) or isinstance(callback, type):
            raise UsageError(f"callback must be a function of (agent, batch), or a list of them; got {callback!r}.")

    def goes_on(agent: Any, outcome: Any) -> bool:
        answers = [callback(agent, outcome) for callback in callbacks]
        # Only False stops, so that a callback need return nothing.
        return not any(answer is False or answer is np.False_ for answer in answers)

    with contextlib.ExitStack() as entered:
        for callback in callbacks:
            if isinstance(callback, contextlib.AbstractContextManager):
                entered.enter_context(callback)
        yield goes_on if callbacks else None
