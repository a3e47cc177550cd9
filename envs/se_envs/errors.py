"""One-line errors that name the thing, its value and what to do next."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any


class UsageError(ValueError):
    """The caller asked for something that cannot be done."""


class UnknownKeyword(UsageError, TypeError):
    """Also a `TypeError`, as for any Python call with a keyword that it does not take."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """A message for an unknown name, with the nearest known one."""
    by_lower_case = {option.lower(): option for option in sorted(known)}
    for option in list(by_lower_case.values()):
        if "".join(word[:1] for word in option.split("_")) == name:  # Such as lr.
            by_lower_case[str(name)] = option
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    return f"Unknown {kind} {name!r}." + (f" The nearest is {by_lower_case[nearest[0]]!r}." if nearest else "")


def require_known(kind: str, keywords: Iterable[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            raise UnknownKeyword(unknown(kind, name, known))


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, above: bool = False, below: bool = False
) -> float:
    """`value` as a finite float from `low` (or `above` it) to `high` (or `below` it)."""
    if _is_finite(value) and low <= value <= high and not (above and value == low) and not (below and value == high):
        return float(value)
    limits = [f"{'above' if above else 'at least'} {low:g}"] if low > -math.inf else []
    limits += [f"{'below' if below else 'at most'} {high:g}"] if high < math.inf else []
    raise UsageError(f"{name} must be a finite number{', ' * bool(limits)}{' and '.join(limits)}; got {value!r}.")


def whole_number(name: str, value: Any, low: int = 1, high: int = 2**63 - 1) -> int:
    """`value` as an int from `low` to `high`. A float such as 1e5 counts."""
    if _is_finite(value) and value == int(value) and low <= value <= high:
        return int(value)
    limit = f" and at most {high:,}" if high < 2**63 - 1 or (_is_finite(value) and value > high) else ""
    raise UsageError(f"{name} must be a whole number, at least {low}{limit}; got {value!r}.")


def _is_finite(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and -math.inf < value < math.inf
