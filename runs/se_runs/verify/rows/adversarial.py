"""The GAN rows: what their critics estimate between two Gaussians, and whether they find every mode of a ring."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from scipy import integrate, stats
from scipy.special import softmax, xlogy

import se_agents as named
import se_rl as se
from se_runs.verify.check import Check, relative_error, with_control

DATA, MODEL = stats.norm(0, 1), stats.norm(1, 1.5)
ESTIMATE_TOLERANCE, SEED = 0.1, 100
_ANGLES = np.arange(8) * np.pi / 4
CENTRES, SPREAD = 2 * np.c_[np.cos(_ANGLES), np.sin(_ANGLES)], 0.1
MOST_SHORTFALL = 0.7
"""Within three standard deviations of its centre, each mode must have 30% of an eighth of the samples."""

_CUBIC = se.FDivergence(lambda t: np.maximum(2 * t + 1, 0) ** 1.5 / 3 - 1 / 3, lambda v: np.expm1(2 * v) / 2, "cubic")
"""One that is not shipped."""
GENERATING_FUNCTIONS: dict[Any, Callable[[Any], Any]] = {
    "jensen-shannon": lambda r: (xlogy(r, r) - (1 + r) * np.log((1 + r) / 2)) / 2,
    "kl": lambda r: xlogy(r, r),
    "hellinger": lambda r: (np.sqrt(r) - 1) ** 2,
    "pearson": lambda r: (r - 1) ** 2,
    _CUBIC: lambda r: (r**3 - 3 * r + 2) / 6,
}


def jensen_shannon() -> Iterator[Check]:
    return _estimated("jensen-shannon", _f_divergence("jensen-shannon"))


def f_divergences() -> Iterator[Check]:
    for divergence in list(GENERATING_FUNCTIONS)[1:]:
        yield from _estimated(divergence, _f_divergence(divergence))
    # With the sides swapped, so that the data have the heavier tails and the ratio stays bounded.
    yield from _estimated("reverse-kl", _f_divergence("kl"), MODEL, DATA)


def wasserstein() -> Iterator[Check]:
    return _estimated("wasserstein", integrate.quad(lambda t: abs(DATA.cdf(t) - MODEL.cdf(t)), -20, 20)[0])


def _f_divergence(divergence: Any) -> float:
    function = GENERATING_FUNCTIONS[divergence]
    return integrate.quad(lambda t: MODEL.pdf(t) * function(DATA.pdf(t) / MODEL.pdf(t)), -15, 15)[0]


def _estimated(divergence: Any, expected: float, data: Any = DATA, model: Any = MODEL) -> Iterator[Check]:
    def error_of(spread: float) -> float:
        fixed, rows = _Sampler(model.mean(), spread), data.ppf((np.arange(4096) + 0.5) / 4096)[:, None]
        critic = se.Adversary(rows, blur=0, critic_steps=1)
        fit = se.Fit(fixed, critic, divergence, learning_rate=0, n_epochs=30, batch_size=512, seed=0).learn()
        return abs(fit.log[f"{fit.divergence} of {fit.experience}"] / expected - 1)

    name, errors = f"{divergence} between Gaussians", (error_of(model.std()), error_of(1.6 * model.std()))
    yield from with_control(name, "SciPy's integral", ESTIMATE_TOLERANCE, errors[0], "a wider model", errors[1])


class _Sampler(torch.nn.Module):
    """A Gaussian with no `log_prob`, so that even the KL is left to the critic."""

    def __init__(self, mean: float, std: float) -> None:
        super().__init__()
        self.gaussian = se.Gaussian(mean, std)

    def sample(self, count: int) -> torch.Tensor:
        return self.gaussian.sample(count)


def ppo_gan() -> Iterator[Check]:
    rows = DATA.rvs((1024, 1), random_state=0)

    def error_of(fit: se.Fit) -> float:
        lesson, adversary = fit.learn().loop.last[1][0], fit.experience  # type: ignore[index]
        return relative_error(lesson.q, softmax(adversary.score(lesson.batch)))

    ours = error_of(named.PPOGAN(se.Gaussian(1, 1.5), rows, n_epochs=3, seed=0))
    mistaken = error_of(se.Fit(se.Gaussian(1, 1.5), se.Adversary(rows), alpha=0, beta=1, n_epochs=3, seed=0))
    yield from with_control("the teacher", "p · exp f", 1e-10, ours, "cross-entropy in place of KL", mistaken)


def gan_ring() -> Iterator[Check]:
    return _ring(named.GAN, se.Generator(2), se.Generator(2))


def f_gan_ring() -> Iterator[Check]:
    return _ring(functools.partial(named.FGAN, divergence="kl"), se.Generator(2), se.Generator(2))


def wgan_ring() -> Iterator[Check]:
    return _ring(named.WGAN, se.Generator(2), se.Generator(2))


def ppo_gan_ring() -> Iterator[Check]:
    return _ring(named.PPOGAN, se.DiagonalMixture(2), se.DiagonalMixture(2))


def ring(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return CENTRES[rng.integers(8, size=4096)] + rng.normal(0, SPREAD, (4096, 2))


def shortfall(model: Any) -> float:
    """Of the emptiest mode, against its eighth of the samples."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        drawn = model.sample(8000).numpy(force=True)
    return 1 - 8 * (np.linalg.norm(drawn[:, None] - CENTRES, axis=2) < 3 * SPREAD).mean(0).min()


def _ring(recipe: Callable[..., se.Fit], model: Any, other: Any) -> Iterator[Check]:
    rows = ring(SEED)
    fit = recipe(model, rows, seed=SEED).learn()
    idle = se.Adversary(rows, fit.experience.divergence, learning_rate=0)  # type: ignore[attr-defined]
    se.fit(other, idle, fit.divergence, n_epochs=10, seed=SEED)
    name, reference = "shortfall of the emptiest mode", "a ring of eight Gaussians"
    yield from with_control(name, reference, MOST_SHORTFALL, shortfall(model), "an idle critic", shortfall(other))
