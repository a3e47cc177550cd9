"""Divergences in their dual form: D(q, p) = max over T of E_q[T] − E_p[φ*(T)], where a critic stands for T."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from se_envs.errors import UsageError, unknown
from se_rl.parts import name_of

Elementwise = Callable[[np.ndarray], np.ndarray]

_STEP, _REACH = 1e-4, 15.0
"""Of the central difference that stands for a derivative; and how far from 0 an f-divergence reads a critic."""
_OUTPUTS = np.linspace(_STEP - _REACH, _REACH - _STEP, 3001)
MOST_RATIO = 10.0
"""A model's sample is drawn uphill no harder than one at this q/p, or a few would rule each step."""


class FDivergence:
    """E_p[φ(q/p)], given by the convex `conjugate` φ*. `activation` maps a critic's output into its domain.

    Both are NumPy functions of an array. Training is steadiest where T = φ′(r) is the activation of log r.
    """

    critic = "discriminator"
    is_lipschitz = False

    def __init__(self, conjugate: Elementwise, activation: Elementwise = np.positive, name: str | None = None) -> None:
        if not (callable(conjugate) and callable(activation)):
            raise UsageError(f"FDivergence takes two functions of an array; got {conjugate!r} and {activation!r}.")
        self.conjugate, self.activation, self.name = conjugate, activation, name or name_of(conjugate)
        with np.errstate(all="ignore"):
            up, down = (
                (side(_OUTPUTS + _STEP) - side(_OUTPUTS - _STEP)) / (2 * _STEP)
                for side in (self.on_data, self.on_model)
            )
        if np.shape(down) != _OUTPUTS.shape or not np.isfinite(down).all():
            raise UsageError(
                f"conjugate(activation(v)) must be a finite number for each v from {-_REACH:g} to {_REACH:g}. "
                "Give an activation that maps every number into the conjugate's domain."
            )
        # φ*′(T) is the ratio q/p that an output stands for. It is unknown where the activation has gone flat.
        self._known, down = _OUTPUTS[up > 0], np.maximum(down[up > 0], 0)
        ratios = down / up[up > 0]
        if not (self.is_lipschitz or (len(down) and ratios[0] < 0.7 and ratios[-1] > 1.4)):
            raise UsageError(
                "The activation must rise, and the conjugate's slope rise through 1, as exp(t - 1)'s does."
            )
        self.chances = np.array([_OUTPUTS, 1 - 1 / (1 + np.interp(_OUTPUTS, self._known, ratios))])
        """Outputs, and under each how hard the bound draws it down at a sample of the model; at a row of data it is
        drawn up by 1 less that. Both slopes are divided by their sum, which moves no point's best T, and keeps rare
        rows from ruling a step."""
        self._rises = np.where(ratios > MOST_RATIO, down[np.argmax(ratios > MOST_RATIO)], down)

    def on_data(self, outputs: np.ndarray) -> np.ndarray:
        """T"""
        return self.activation(outputs if self.is_lipschitz else outputs.clip(-_REACH, _REACH))

    def on_model(self, outputs: np.ndarray) -> np.ndarray:
        """φ*(T), which is the experience f: the model lowers D by raising it."""
        return self.conjugate(self.on_data(outputs))

    def rises(self, outputs: np.ndarray) -> np.ndarray:
        """The slope of `on_model`."""
        return np.interp(outputs, self._known, self._rises)

    def at_ratio(self, ratio: float, scores: np.ndarray) -> float:
        """The best critic's f at a point where q/p is `ratio`, beside the points that it gave these `scores`."""
        at_each = self.on_model(_OUTPUTS)
        return float(at_each[np.argmax(ratio * self.on_data(_OUTPUTS) - at_each)])

    @property
    def is_named(self) -> bool:
        return self is NAMED.get(self.name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (dual_of, (self.name,)) if self.is_named else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return self.name


class _Wasserstein(FDivergence):
    critic = "1-Lipschitz critic"
    is_lipschitz = True

    def at_ratio(self, ratio: float, scores: np.ndarray) -> float:
        """The point has no distance from the others, so it is taken to be no farther out than they are apart."""
        return float(scores.mean() + np.ptp(scores) * (ratio - 1) / (ratio + 1))


CROSS_ENTROPY = "cross-entropy"
JENSEN_SHANNON = FDivergence(
    lambda t: -np.log(2 - np.exp(2 * t)) / 2, lambda v: (math.log(2) - np.logaddexp(0, -v)) / 2, "jensen-shannon"
)
JENSEN_SHANNON.critic = "binary classifier"
KL = FDivergence(lambda t: np.exp(t - 1), lambda v: 1 + v, "kl")
REVERSE_KL = FDivergence(lambda t: -1 - np.log(-t), lambda v: -np.exp(-v), "reverse-kl")
WASSERSTEIN = _Wasserstein(np.positive, name="wasserstein")
NAMED = {
    divergence.name: divergence
    for divergence in (
        JENSEN_SHANNON,
        KL,
        REVERSE_KL,
        WASSERSTEIN,
        FDivergence(lambda t: t / (1 - t), lambda v: 1 - np.exp(-v / 2), "hellinger"),
        FDivergence(lambda t: t * t / 4 + t, lambda v: 2 * np.expm1(v), "pearson"),
    )
}
_OTHER_NAMES = {"ce": CROSS_ENTROPY, "js": JENSEN_SHANNON.name, "w1": "wasserstein", "wasserstein-1": "wasserstein"}


def divergence_of(given: Any) -> FDivergence | None:
    """From itself or its name. None is the cross-entropy, which needs no critic."""
    if isinstance(given, FDivergence):
        return given
    if not isinstance(given, str):
        raise UsageError(f"divergence must be a name, such as 'kl', or an se.FDivergence; got {given!r}.")
    name = "-".join(given.lower().replace("_", " ").split())
    if (name := _OTHER_NAMES.get(name, name)) != CROSS_ENTROPY and name not in NAMED:
        raise UsageError(unknown("divergence", given, [CROSS_ENTROPY, *NAMED]))
    return NAMED.get(name)


def dual_of(given: Any) -> FDivergence:
    """The same for a critic. The cross-entropy is the KL plus the data's entropy, which no model changes."""
    return divergence_of(given) or KL
