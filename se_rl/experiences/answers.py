"""Calls a user's code, and checks what it gives."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from se_envs.errors import UsageError
from se_envs.signatures import signature_of
from se_rl.batch import Batch, Rollout
from se_rl.layout import copy_of, first_array, map_arrays
from se_rl.parts import Part, name_of

Scorer = Callable[[Any, np.ndarray], ArrayLike]
"""A user's function from batches of raw observations and actions to one number each."""
_MOST_NUMBERS_AT_ONCE = 2**24


def require_scorer(fn: Any, taker: Part) -> Scorer:
    try:
        signature_of(fn).bind("obs", "action")
    except TypeError as error:
        raise UsageError(f"{type(taker).__name__} takes a function of (obs, action); got {fn!r}.") from error
    except ValueError:  # A built-in function may have no signature to check.
        pass
    return fn


def ask(fn: Scorer, batch: Rollout) -> ArrayLike:
    # Copies, so that a function that works in place cannot change what others see.
    return call(fn, copy_of(batch.obs), batch.action.copy())


def call(fn: Scorer, obs: Any, actions: np.ndarray) -> ArrayLike:
    try:
        return fn(obs, actions)
    except Exception as error:
        shapes = map_arrays(np.shape, obs)
        error.add_note(f"{name_of(fn)} was given a whole batch: obs of shape {shapes}, and {len(actions)} actions.")
        raise


def ask_about_each(fn: Scorer, obs: Any, choices: np.ndarray) -> Iterator[tuple[ArrayLike, int]]:
    """`fn`'s answers for every one of `choices` in each row of `obs`, a piece at a time, with the piece's length."""
    first = first_array(obs)
    step = max(_MOST_NUMBERS_AT_ONCE // (first[:1].size * len(choices) or 1), 1)
    for rows in (slice(start, start + step) for start in range(0, len(first), step)):
        actions = choices[None].repeat(len(first[rows]), 0).ravel()
        yield (
            call(fn, map_arrays(lambda array, rows=rows: array[rows].repeat(len(choices), 0), obs), actions),
            len(actions),
        )


def one_number_each(values: Any, batch: Batch, source: Part, allow_minus_infinity: bool = False) -> np.ndarray:
    """What `source` gave, as a float64 vector with one finite number for each row."""
    values = numbers_from(source, values, batch.shape).astype(np.float64, order="C")
    valid = values < np.inf if allow_minus_infinity else np.isfinite(values)
    if not valid.all():
        place = np.unravel_index(valid.argmin(), valid.shape)
        raise UsageError(f"{source!r} gave {values[place]} {batch.place(int(place[0]))}.")
    return values


def numbers_from(source: Part, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "fiub" or values.shape not in (shape, (*shape, 1)):
        raise UsageError(
            f"{source!r} must give {shape[0]} numbers, one for each row; got {values.dtype} of shape {values.shape}."
        )
    return values.reshape(shape)
