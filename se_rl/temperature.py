"""Temperatures that set themselves."""

import math
from typing import Any

import numpy as np
import scipy
from scipy.special import entr, rel_entr, softmax

from se_envs.errors import UsageError, number
from se_rl.batch import Candidates, EveryAction
from se_rl.context import Context
from se_rl.experiences.protocol import Score
from se_rl.lessons import Lesson
from se_rl.parts import Part
from se_rl.state import State
from se_rl.teacher import weigh_rows

_RESIDUAL_SHARE = 0.5
MOST_STATES = 256
"""Replayed states are a random draw, so this many of them are enough to solve a budget."""
FIRST_ALPHA, ALPHA_RATE, LOWEST_ALPHA, HIGHEST_ALPHA = 0.1, 0.003, 1e-6, 1e3
ENTROPY_SHARE = 0.3


class KLBudget(Part):
    """Pass it as both `alpha` and `beta`: the lowest ρ at which the teacher is within `nats` of the policy."""

    def __init__(self, nats: float) -> None:
        self.nats = number("kl_budget", nats, 0, above=True)

    def solve(self, score: Score, log_prior: np.ndarray | None = None) -> float:
        """ρ for one distribution, or for the mean KL of those in rows. What is scored −∞ does not count against it.

        `log_prior` is log p − log b, and so 0 on the policy's own samples.
        """
        f, log_p = (np.atleast_2d(each)[:MOST_STATES] for each in (score.f, 0.0 if log_prior is None else log_prior))
        possible = (f > -np.inf) & (log_p > -np.inf)
        if not possible.any(1).all():
            return 1.0  # The teacher says what is wrong.
        log_p = np.where(possible, log_p, -np.inf)
        f = np.where(possible, f - np.where(possible, f, -np.inf).max(1, keepdims=True), 0.0)
        if (spread := -float(f.min())) == 0:
            return 1.0
        p, log_b = np.maximum(softmax(log_p, axis=1), 1e-300), np.zeros_like(f)

        def excess(log_rho: float) -> float:
            rho = math.exp(log_rho)
            kl = rel_entr(weigh_rows(log_p, f, log_b, rho, rho), p).sum() / len(f)
            # Its log is nearly linear in log ρ, so the root takes few steps.
            return math.log(max(kl / self.nats, 1e-9))

        # The residual enters to first order in 1/ρ, which means nothing once ρ is far below it.
        lowest = max(_RESIDUAL_SHARE * math.sqrt(np.mean(np.square(score.residual))), 1e-6 * spread)
        if excess(math.log(lowest)) <= 0:
            return lowest
        # By Hoeffding's lemma the KL is at most (spread/ρ)²/8, so this ρ is well inside the budget.
        highest = spread / math.sqrt(self.nats)
        return math.exp(scipy.optimize.brentq(excess, math.log(lowest), math.log(highest), xtol=5e-4))

    def arguments(self) -> dict[str, Any]:
        return {"nats": self.nats}


class EntropyTarget(Part):
    """Pass it as `alpha`, with `beta=0`: α is learned so that the policy keeps an entropy of `nats`.

    By default that is −1 for each number of a Box, scaled to ±1 (Haarnoja et al., 2018), and otherwise a share of the
    entropy of a uniform choice.
    """

    def __init__(self, nats: float | None = None) -> None:
        self.nats = None if nats is None else number("target_entropy", nats)

    def setup(self, context: Context) -> None:
        if not context.settings.replays:
            raise UsageError("An EntropyTarget goes with se.SoftQ(). Without replay, ent_coef is the entropy bonus.")
        self._actions, self._batch_size = context.actions, context.settings.batch_size
        self._log_alpha = np.log([FIRST_ALPHA])
        most = self._uniform_entropy(None)
        if self.nats is not None and not (0 if self._actions.categorical else -math.inf) < self.nats < most:
            above = "above 0 and " * self._actions.categorical
            raise UsageError(
                f"target_entropy must be {above}below {most:.4g}, that of a uniform choice from "
                f"{self._actions.space}; got {self.nats}."
            )

    @property
    def alpha(self) -> float:
        return math.exp(self._log_alpha.item())

    def follow(self, lesson: Lesson) -> None:
        """A step of dual ascent on log α."""
        batch, actions = lesson.batch, self._actions
        if isinstance(batch, EveryAction):
            entropy = entr(np.maximum(lesson.q, 0)).sum(1).mean()
        else:
            entropy = -(batch.log_prob if isinstance(batch, Candidates) else batch.log_prob[:, 0]).mean()
        usual = ENTROPY_SHARE * self._uniform_entropy(batch.allowed) if actions.categorical else -actions.sample_size
        lack = ((usual if self.nats is None else self.nats) - entropy) / (abs(usual) or 1.0)
        step = ALPHA_RATE * len(batch) / self._batch_size * np.clip(lack, -1, 1)
        self._log_alpha[:] = np.clip(self._log_alpha + step, math.log(LOWEST_ALPHA), math.log(HIGHEST_ALPHA))

    def state(self) -> State:
        return {"log_alpha": self._log_alpha}

    def arguments(self) -> dict[str, Any]:
        return {"nats": self.nats}

    def _uniform_entropy(self, allowed: np.ndarray | None) -> float:
        actions = self._actions
        if not actions.categorical:
            return actions.sample_size * math.log(2) if actions.decoding.squashed.all() else math.inf
        allowed = np.ones((1, actions.n_choices)) if allowed is None else allowed
        return sum(np.log(allowed[:, start:end].sum(1)).mean() for start, end in actions.spans)
