"""Bounds on what the teacher may expect."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from se_envs.errors import UsageError, number
from se_rl.dual import Limit
from se_rl.experiences.answers import ask_about_each
from se_rl.experiences.protocol import Score
from se_rl.fitting.batches import EveryLabel, Support
from se_rl.fitting.context import Fitted
from se_rl.fitting.feeds import array_of
from se_rl.parts import name_of


class Expectation(Fitted):
    """`at_least` ≤ E_q[`fn`] ≤ `at_most`, or E_q[`fn`] `equals` a value. f is λ·`fn`, with λ solved from the dual.

    `fn` takes what the model's `log_prob` takes, and gives a number for each row, or several; a bound may then list as
    many. With a `slack_price` C, the teacher may miss a bound at C for each unit, which caps λ at C.
    """

    scores_every_action = True

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        at_least: Any = None,
        at_most: Any = None,
        equals: Any = None,
        slack_price: float | None = None,
    ) -> None:
        if not callable(fn):
            raise UsageError(f"Expectation takes a function of a batch; got {fn!r}.")
        if (equals is None) == (at_least is None and at_most is None):
            raise UsageError("Give an Expectation either equals, or one or both of at_least and at_most.")
        low, high = (at_least, at_most) if equals is None else (equals, equals)
        try:
            sides = np.array(np.broadcast_arrays(-math.inf if low is None else low, math.inf if high is None else high))
            self._bounds = sides.astype(np.float64).reshape(2, -1)
        except (TypeError, ValueError) as error:
            raise UsageError(f"An Expectation's bounds must be numbers, or lists of one length: {error}") from error
        if not (
            (self._bounds[0] <= self._bounds[1]) & (self._bounds[0] < math.inf) & (self._bounds[1] > -math.inf)
        ).all():
            raise UsageError(f"No number is at least {low} and at most {high}.")
        self.fn, self.slack_price = fn, None if slack_price is None else number("slack_price", slack_price, 0)
        self.multipliers = np.zeros(0)
        """λ for each of `fn`'s numbers: positive where it is drawn up."""

    def setup(self, context: Any) -> None:
        if context.divergence:
            raise UsageError(f"{self!r} tilts the teacher's weights, and under {context.divergence!r} there are none.")

    def score(self, batch: Any) -> Score:
        if isinstance(batch, EveryLabel) and not isinstance(batch, Support):
            answers = list(ask_about_each(self.fn, batch.obs, batch.sample[0]))
        else:
            answers = [(self.fn(*(column.copy() for column in batch.columns)), batch.log_prob.size)]
        values = np.concatenate([self._rows(*answer) for answer in answers]).T.astype(np.float64, order="C")
        if self._bounds.shape[1] not in (1, len(values)):
            raise UsageError(
                f"{self!r} gave {len(values)} numbers for each row, and has {self._bounds.shape[1]} bounds."
            )
        low, high = np.broadcast_to(self._bounds, (2, len(values)))
        self.multipliers = self.multipliers if len(self.multipliers) else np.zeros(len(values))
        price = math.inf if self.slack_price is None else self.slack_price
        return Score(np.zeros(batch.shape), limits=(Limit(repr(self), values, low, high, price, self.multipliers),))

    def figures(self) -> dict[str, float]:
        names = ["lambda"] if len(self.multipliers) == 1 else [f"lambda {k}" for k in range(len(self.multipliers))]
        return dict(zip(names, self.multipliers.tolist(), strict=True))

    def _rows(self, answer: Any, count: int) -> np.ndarray:
        if len(values := array_of(f"The answer of {self!r}", answer)) != count:
            raise UsageError(f"{self!r} must answer for each of {count} rows; got shape {values.shape}.")
        return values.reshape(count, -1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({name_of(self.fn)}{'' if self.slack_price is None else ', slack_price'})"
