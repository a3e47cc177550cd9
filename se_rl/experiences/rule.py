"""A user's ranking of the actions in each state, which may forbid some."""

from typing import Any

import numpy as np

from se_envs.errors import UsageError
from se_rl.batch import EveryAction, Rollout
from se_rl.context import Context
from se_rl.experiences.answers import Scorer, ask, ask_about_each, numbers_from, one_number_each, require_scorer
from se_rl.experiences.protocol import Experience
from se_rl.parts import name_of


class Rule(Experience):
    """f = `fn(obs, action)`: one number for each row of raw observations and actions.

    −∞ forbids a discrete action, which is then never taken. So the rule is asked about every action at each step,
    unless it is declared `soft`: then it is asked once for each batch, and may not forbid.
    """

    scores_every_action = True

    def __init__(self, fn: Scorer, *, soft: bool = False) -> None:
        self.fn, self.soft, self._discrete = require_scorer(fn, self), soft, True

    @property
    def may_forbid(self) -> bool:
        return self._discrete and not self.soft

    def setup(self, context: Context) -> None:
        actions = context.actions
        self._discrete, self._space = actions.discrete, actions.space
        if actions.discrete:
            self._choices = actions.from_samples(np.arange(actions.n_choices, dtype=np.float32)[:, None])

    def allowed(self, obs: Any) -> np.ndarray:
        return self._table(obs) > -np.inf

    def score(self, batch: Rollout | EveryAction) -> np.ndarray:
        values = self._table(batch.obs) if isinstance(batch, EveryAction) else ask(self.fn, batch)
        scores = one_number_each(values, batch, self, allow_minus_infinity=True)
        if not self.may_forbid and scores.min() == -np.inf:
            cause = "it is declared soft" if self._discrete else f"only Discrete actions can be, not {self._space}"
            raise UsageError(f"{self!r} gave -inf, but cannot forbid an action: {cause}. Give a finite score.")
        return scores

    def _table(self, obs: Any) -> np.ndarray:
        """The scores [row, action] of all actions."""
        pieces = [numbers_from(self, answer, (size,)) for answer, size in ask_about_each(self.fn, obs, self._choices)]
        scores = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if scores.dtype == np.bool_ and not self.soft:
            raise UsageError(
                f"{self!r} gave True and False, which would forbid nothing. To forbid, return "
                "np.where(allowed, 0, -np.inf); to prefer, pass soft=True."
            )
        if not scores.max() < np.inf:
            raise UsageError(f"{self!r} gave {scores.max()}. Only -inf has a meaning: it forbids the action.")
        return scores.reshape(-1, len(self._choices))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({name_of(self.fn)})"
