"""Weighted combinations of parts: what `+`, `*` and `mix` build."""

import abc
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from se_rl.parts import Part
from se_rl.schedule import Schedule, number_or_schedule, value_at


class Summable(Part, abc.ABC):
    """A part that adds to others of its kind, and scales by a number or a schedule."""

    __array_ufunc__ = None  # So that NumPy leaves `np.float64(2) * part` to us.

    @abc.abstractmethod
    def _weighted_sum(self, terms: list[Any], weights: list[Any]) -> Any: ...

    def __add__(self, other: Any) -> Any:
        kind = type(self._weighted_sum([self, other], [1.0, 1.0]))
        terms, weights = zip(*spread_out(self, kind), *spread_out(other, kind), strict=True)
        return kind(terms, weights)

    def __radd__(self, other: Any) -> Any:
        return self if isinstance(other, int) and other == 0 else self + other  # sum() starts from 0.

    def __sub__(self, other: Any) -> Any:
        self._weighted_sum([self, other], [1.0, 1.0])  # Refuses what cannot be added.
        return self + -other

    def __mul__(self, weight: float | Schedule) -> Any:
        return self._weighted_sum([self], [weight])

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Any:
        return self * (1 / divisor)

    def __neg__(self) -> Any:
        return -1 * self


class Weighted(Part):
    """Terms, each with a number or a schedule as its weight."""

    _lowest_weight = -math.inf

    def __init__(self, terms: Sequence[Any], weights: Sequence[float | Schedule]) -> None:
        self.terms = list(terms)
        self.weights = [number_or_schedule("A weight", weight, self._lowest_weight) for weight in weights]
        self._pulls: list[tuple[Part, Any]] = []

    def leaves(self, timestep: int) -> Iterator[tuple[Any, float]]:
        """The terms with their weights now, through nested combinations of the same kind."""
        for term, weight in zip(self.terms, self.weights, strict=True):
            for leaf, inner in term.leaves(timestep) if type(term) is type(self) else [(term, 1.0)]:
                yield leaf, inner * value_at(weight, timestep)

    def in_force(self, timestep: int) -> Iterator[tuple[Part, float]]:
        for leaf, weight in self.leaves(timestep):
            if weight:
                yield from ((part, weight * inner) for part, inner in leaf.in_force(timestep))

    def shares(self) -> list[tuple[Part, float]]:
        pulls = self._pulls or [(leaf, 0.0) for leaf, _ in self.leaves(0)]
        sizes = [_size_of(pull) for _, pull in pulls]
        return [
            (part, share * size / (sum(sizes) or 1.0))
            for (leaf, _), size in zip(pulls, sizes, strict=True)
            for part, share in leaf.shares()
        ]

    def arguments(self) -> dict[str, Any]:
        return {"terms": self.terms, "weights": self.weights}

    def _listed(self) -> list[str]:
        pairs = zip(self.terms, self.weights, strict=True)
        return [repr(term) if weight == 1 else f"{weight} * {term!r}" for term, weight in pairs]

    def __repr__(self) -> str:
        return f"({' + '.join(self._listed())})"


def spread_out(part: Any, kind: type) -> list[tuple[Any, Any]]:
    """The terms and weights of a combination of this `kind`; anything else is one term."""
    is_of_kind = type(part) is kind
    return list(zip(part.terms, part.weights, strict=True)) if is_of_kind else [(part, 1.0)]


def _size_of(pull: np.ndarray | float) -> float:
    """A mixture's weight, or the spread of what a term added to the rows that have any weight."""
    if not isinstance(pull, np.ndarray):
        return pull
    finite = pull[pull > -np.inf]
    return float(finite.std()) if finite.size else 0.0
