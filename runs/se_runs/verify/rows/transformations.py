"""The transformations, against closed forms."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import stats

import se_agents as named
import se_rl as se
from se_runs.evaluation import play
from se_runs.verify.check import Check, direction_error, relative_error, with_control
from se_runs.verify.rows.gradients import ONE_STEP, gradient_of

CURVATURES, PEAK, STDS = np.array([1.0, 4.0, 0.5]), np.array([1.0, -1.0, 2.0]), np.array([0.5, 1.0, 2.0])
SEEDS, STEPS, SOLVED = range(100, 103), 300_000, 475


def _quadratic(t: Any) -> Any:
    """For arrays and for tensors."""
    return -sum(curvature * (t[:, i] - PEAK[i]) ** 2 / 2 for i, curvature in enumerate(CURVATURES.tolist()))


def _smoothed_gradient(entropy_weight: float) -> np.ndarray:
    """Of −E[quadratic] − weight·H at mean 0, by the mean in standard deviations and by their logarithms."""
    return np.append(-CURVATURES * PEAK * STDS, CURVATURES * STDS**2 - entropy_weight)


def variational_bounds() -> Iterator[Check]:
    def gradients(fit: se.Fit) -> np.ndarray:
        seen = []
        fit.learn(lambda *_: seen.append(fit.loop.student.model.gradient))
        return np.array(seen)

    def gaussian() -> se.Gaussian:
        return se.Gaussian(np.zeros(3), STDS)

    settings: dict[str, Any] = {"n_epochs": 500, "batch_size": 256, "learning_rate": 0}
    expected, variances = _smoothed_gradient(1), []
    for gradient in "reparametrised", "score-function":
        ours = gradients(named.VariationalBound(gaussian(), _quadratic, gradient=gradient, seed=0, **settings))
        fitness = se.Fitness(_quadratic, differentiable=gradient == "reparametrised")
        mistaken = gradients(se.Fit(gaussian(), fitness, "reverse-kl", alpha=0, seed=1, **settings))
        errors = relative_error(ours.mean(0), expected), relative_error(mistaken.mean(0), expected)
        yield from with_control(f"mean {gradient} gradient", "closed form", 0.03, errors[0], "no entropy", errors[1])
        variances.append(ours.var(0).sum())
    again = gradients(named.VariationalBound(gaussian(), _quadratic, gradient="score-function", seed=1, **settings))
    ratios = variances[0] / variances[1], again.var(0).sum() / variances[1]
    name, reference = "variance of the reparametrised gradient", "that of the score function's"
    yield from with_control(name, reference, 0.5, ratios[0], "the score function's", ratios[1])


def density_ratio() -> Iterator[Check]:
    above, below, points = stats.norm(0, 1), stats.norm(1, 1.5), np.linspace(-2, 2.5, 50)[:, None]
    rows = above.rvs((20_000, 1), random_state=0), below.rvs((40_000, 1), random_state=1)
    ours = named.DensityRatio(se.Classifier(1, 2), *rows, seed=0).learn().log_ratio(points)
    pooled = se.Data(np.concatenate(rows), np.repeat([1, 0], [len(each) for each in rows]))
    mistaken = np.diff(np.log(se.fit(se.Classifier(1, 2), pooled, seed=0).predict_proba(points)))[:, 0]
    expected = (above.logpdf(points) - below.logpdf(points))[:, 0]
    errors = relative_error(ours, expected), relative_error(mistaken, expected)
    yield from with_control("log ratio", "closed form", 0.1, errors[0], "samples of unequal size pooled", errors[1])


def denoising_score() -> Iterator[Check]:
    rng, points = np.random.default_rng(6), np.linspace(-3, 3, 61)
    rows, variance = rng.choice([-2, 2], 20_000) + rng.normal(0, 0.6, 20_000), 0.6**2 + 0.8**2
    expected = (2 * np.tanh(2 * points / variance) - points) / variance
    models = (
        named.DenoisingScore(se.Regressor(1), rows, noise, n_epochs=40, seed=0).learn().model for noise in (0.8, 0.4)
    )
    errors = [relative_error(model.predict(points), expected) for model in models]
    yield from with_control("score of two Gaussians", "closed form", 0.1, errors[0], "half the noise", errors[1])


def smoothed_gradient() -> Iterator[Check]:
    settings = ONE_STEP | {"batch_size": 400_000}
    fits = (
        named.EvolutionarySearch(se.Gaussian(np.zeros(3), STDS), _quadratic, rho=rho, **settings) for rho in (1e4, 1)
    )
    errors = [direction_error(gradient_of(fit), _smoothed_gradient(0)) for fit in fits]
    yield from with_control("gradient of a smoothed quadratic", "closed form", 0.02, errors[0], "rho = 1", errors[1])


def cartpole() -> Iterator[Check]:
    def shortfall(seed: int, **settings: Any) -> float:
        agent = named.EvolutionStrategies("CartPole-v1", seed=seed, **settings).learn(STEPS)
        return 500 - play(agent, gym.make("CartPole-v1"), 20, seed)[0].mean()

    worst, best_mistaken = max(map(shortfall, SEEDS)), min(shortfall(seed, learning_rate=0) for seed in SEEDS)
    name, reference = "steps short of 500 as an agent, on the worst seed", "Gymnasium's CartPole-v1"
    yield from with_control(name, reference, 500 - SOLVED, worst, "no learning", best_mistaken)
