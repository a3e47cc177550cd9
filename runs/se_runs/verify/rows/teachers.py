"""The rows whose teacher is exact: against textbook steps, SciPy's solution of the primal problem, and conjugacy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import optimize, stats
from scipy.special import rel_entr, softmax

import se_agents as named
import se_rl as se
from se_runs.verify.check import Check, relative_error, with_control

N_ITERATIONS = 20
_RNG = np.random.default_rng(1)
BLOBS = np.concatenate(
    [
        _RNG.multivariate_normal([0, 0], [[1.0, 0.6], [0.6, 1.0]], 300),
        _RNG.multivariate_normal([3, 1], [[0.5, 0.0], [0.0, 2.0]], 200),
        _RNG.multivariate_normal([1, 4], [[2.0, -0.5], [-0.5, 0.5]], 100),
    ]
)
FIRST_MEANS = np.array([[-1.0, 1], [1, 0], [2, 2]])


def mixture(covariance: str = "full") -> se.GaussianMixture:
    return se.GaussianMixture(2, 3, covariance=covariance, means=FIRST_MEANS, ridge=0)


def iterates(fit: se.Fit) -> list[tuple[np.ndarray, ...]]:
    """A mixture's weights, means and covariances, at the start and after each iteration."""
    seen: list[tuple[np.ndarray, ...]] = []

    def note(*_: Any) -> None:
        seen.append((fit.model.weights, fit.model.means, fit.model.covariances))

    note()
    fit.learn(note)
    return seen


def worst_error(found: list[tuple[np.ndarray, ...]], expected: list[Any]) -> float:
    steps = zip(found[1:], expected, strict=True)
    return max(relative_error(ours, theirs) for step in steps for ours, theirs in zip(*step, strict=False))


def unified_em() -> Iterator[Check]:
    for name, alpha, wrong in ("EM", 1, 0.9), ("hard EM", 0, 0.1), ("annealing", se.Schedule(1, 0, 15), 1):
        ours, mistaken = (iterates(named.UnifiedEM(mixture(), BLOBS, a, n_epochs=N_ITERATIONS)) for a in (alpha, wrong))
        expected = list(_textbook(ours[0], [alpha(t) if callable(alpha) else alpha for t in range(N_ITERATIONS)]))
        error, mistaken_error = worst_error(ours, expected), worst_error(mistaken, expected)
        yield from with_control(name, "the textbook's iterations", 1e-9, error, f"alpha = {wrong}", mistaken_error)


def _textbook(first: tuple[np.ndarray, ...], alphas: list[float]) -> Iterator[tuple[np.ndarray, ...]]:
    weights, means, covariances = first
    for alpha in alphas:
        densities = [stats.multivariate_normal(*each).logpdf(BLOBS) for each in zip(means, covariances, strict=True)]
        joint = np.log(weights) + np.transpose(densities)
        shares = softmax(joint / alpha, axis=1) if alpha else np.eye(3)[joint.argmax(1)]
        weights, means = shares.mean(0), np.array([np.average(BLOBS, 0, column) for column in shares.T])
        covariances = np.array([np.cov(BLOBS.T, aweights=column, bias=True) for column in shares.T])
        yield weights, means, covariances


def posterior_regularisation() -> Iterator[Check]:
    x, bounds = BLOBS[::50], np.array([0.15, 0.8])

    def features(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.c_[y == 2, (y == 1) * x[:, 0] ** 2]

    def teacher(rule: se.Experience) -> tuple[np.ndarray, np.ndarray]:
        fit = named.PosteriorRegularisation(se.GaussianMixture(2, 3, covariance="identity", means=FIRST_MEANS), x, rule)
        posterior = fit.model.predict_proba(x)
        fit.learn(lambda *_: False)
        return posterior, fit.loop.last[1][0].q  # type: ignore[index]

    posterior, ours = teacher(se.Expectation(features, at_most=bounds))
    _, fixed = teacher(se.Rule(lambda x, y: -features(x, y).sum(1)))
    expected = _primal(posterior, features(x.repeat(3, 0), np.tile(np.arange(3), len(x))).T, bounds, None)
    errors = relative_error(ours, expected), relative_error(fixed, expected)
    yield from with_control("the teacher", "SciPy's SLSQP", 1e-4, errors[0], "multipliers fixed at 1", errors[1])


def regularised_bayes() -> Iterator[Check]:
    grid = np.linspace(0.1, 0.9, 15)
    prior, log_likelihood = stats.beta(2, 2).pdf(grid), lambda chance: stats.binom.logpmf(7, 10, chance)
    posterior = softmax(np.log(prior) + log_likelihood(grid))[None]

    def ours(price: float | None) -> np.ndarray:
        bound = se.Expectation(lambda chance: chance, at_most=0.5, slack_price=price)
        return named.RegularisedBayes(se.Table(grid, prior), log_likelihood, bound).learn().model.probabilities

    for name, price, mistake, wrong in ("slack at a price", 4.0, "no slack", None), ("no slack", None, "slack", 4.0):
        expected = _primal(posterior, grid[None], np.array([0.5]), price)[0]
        errors = relative_error(ours(price), expected), relative_error(ours(wrong), expected)
        yield from with_control(name, "SciPy's SLSQP", 1e-4, errors[0], mistake, errors[1])


def _primal(p: np.ndarray, features: np.ndarray, bounds: np.ndarray, price: float | None) -> np.ndarray:
    """The q [row, label] and slacks ξ that minimise mean KL(q‖p) + price·Σξ, with mean E_q[features] ≤ bounds + ξ."""
    (n_rows, n_labels), n_slacks = p.shape, len(bounds)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        q, slacks = np.split(point, [p.size])
        slopes = np.append((np.log(q / p.ravel()) + 1) / n_rows, np.full(n_slacks, price or 0.0))
        return rel_entr(q, p.ravel()).sum() / n_rows + (price or 0.0) * slacks.sum(), slopes

    sums = np.c_[np.kron(np.eye(n_rows), np.ones(n_labels)), np.zeros((n_rows, n_slacks))]
    constraints = [
        optimize.LinearConstraint(sums, 1, 1),
        optimize.LinearConstraint(np.c_[features / n_rows, -np.eye(n_slacks)], ub=bounds),
    ]
    limits = [(1e-12, 1)] * p.size + [(0, None if price else 0)] * n_slacks
    first, options = np.append(np.full(p.size, 1 / n_labels), np.zeros(n_slacks)), {"ftol": 1e-14, "maxiter": 2000}
    found = optimize.minimize(
        objective, first, jac=True, method="SLSQP", bounds=limits, constraints=constraints, options=options
    )
    return found.x[: p.size].reshape(p.shape)


def bayesian_inference() -> Iterator[Check]:
    chances, means = np.linspace(0, 1, 1001), np.linspace(-8, 8, 1001)
    seen = np.random.default_rng(2).normal(1, 2, 12)
    precision = 1 + len(seen) / 4
    cases = {
        "beta and binomial": (chances, stats.beta(2, 5), [lambda t: stats.binom.logpmf(14, 20, t)], stats.beta(16, 11)),
        "normal and normal, one point at a time": (
            means,
            stats.norm(),
            [stats.norm(point, 2).logpdf for point in seen],
            stats.norm(seen.sum() / 4 / precision, precision**-0.5),
        ),
    }
    for name, (grid, prior, log_likelihoods, posterior) in cases.items():
        table, flat = se.Table(grid, prior.pdf(grid)), se.Table(grid, prior.pdf(grid))
        for log_likelihood in log_likelihoods:
            named.BayesianInference(table, log_likelihood).learn()
            se.fit(flat, se.Fitness(log_likelihood), alpha=1, beta=0)
        expected = posterior.pdf(grid) / posterior.pdf(grid).sum()
        errors = relative_error(table.probabilities, expected), relative_error(flat.probabilities, expected)
        yield from with_control(name, "the conjugate posterior", 1e-10, errors[0], "beta = 0", errors[1])
