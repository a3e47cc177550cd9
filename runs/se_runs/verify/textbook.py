"""The online algorithms as textbooks state them, in extended precision. They share no code with the learners.

Each takes a table [round, expert] and yields the weights held before each round.
"""

from collections.abc import Iterator

import numpy as np

Weights = Iterator[np.ndarray]


def _uniform(size: int) -> np.ndarray:
    return np.ones(size, np.longdouble) / size


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def hedge(losses: np.ndarray, eta: float) -> Weights:
    weights = _uniform(losses.shape[1])
    for loss in losses.astype(np.longdouble):
        yield weights
        weights = _normalised(weights * np.exp(-eta * loss))


def adahedge(losses: np.ndarray) -> Weights:
    """A sleeping expert, marked by NaN, is charged the learner's own loss."""
    size = losses.shape[1]
    totals, gaps = np.zeros(size, np.longdouble), np.longdouble(0)

    def mix(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if gaps == 0:
            return _normalised(np.longdouble(1) * (totals == totals.min())), totals.min()
        eta = np.log(np.longdouble(size)) / gaps
        weights = np.exp(-eta * (totals - totals.min()))
        return _normalised(weights), totals.min() - np.log(weights.mean()) / eta

    for loss in losses:
        awake, weights = ~np.isnan(loss), np.zeros(size, np.longdouble)
        weights[awake] = mix(totals[awake])[0]
        yield weights
        own, before = weights[awake] @ loss[awake], mix(totals)[1]
        totals = totals + np.where(awake, loss, own)
        gaps += max(own - (mix(totals)[1] - before), 0)


def fixed_share(losses: np.ndarray, eta: float, share: float) -> Weights:
    weights = _uniform(losses.shape[1])
    for loss in losses.astype(np.longdouble):
        yield weights
        weights = (1 - share) * _normalised(weights * np.exp(-eta * loss)) + share * _uniform(len(loss))


def optimistic_hedge(losses: np.ndarray, eta: float) -> Weights:
    weights, last = _uniform(losses.shape[1]), np.zeros(losses.shape[1])
    for loss in losses.astype(np.longdouble):
        yield weights
        weights, last = _normalised(weights * np.exp(-eta * (2 * loss - last))), loss


def exponentiated_gradient(relatives: np.ndarray, eta: float) -> Weights:
    weights = _uniform(relatives.shape[1])
    for row in relatives:
        yield weights
        weights = _normalised(weights * np.exp(eta * row / (weights @ row)))


def exp4(
    losses: np.ndarray, advice: np.ndarray, arms: np.ndarray, played: np.ndarray, implicit: bool = False
) -> Weights:
    """With the anytime rate. If each expert names one arm, this is Exp3.

    A loss is divided by the chance with which its arm was really drawn, under the weights `played`. Replaying the arms
    under other weights would be unstable: one rounding error can grow a thousandfold in a thousand rounds.
    """
    _, n_experts, n_arms = advice.shape
    totals = np.zeros(n_experts, np.longdouble)
    for t, (loss, tips, arm, drawn_by) in enumerate(zip(losses, advice, arms, played, strict=True), 1):
        eta = np.sqrt(np.log(np.longdouble(n_experts)) / (t * n_arms))
        yield _normalised(np.exp(-eta * (totals - totals.min())))
        totals = totals + tips[:, arm] * loss[arm] / (drawn_by @ tips[:, arm] + implicit * eta / 2)
