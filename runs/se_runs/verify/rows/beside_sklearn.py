"""The checks that take a reference or data from scikit-learn, which is an extra, and so is imported late."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import stats
from scipy.special import softmax

import se_agents as named
import se_rl as se
from se_runs.verify.check import Check, relative_error, with_control
from se_runs.verify.rows.teachers import BLOBS, FIRST_MEANS, N_ITERATIONS, iterates, mixture, worst_error

SEEDS = range(100, 105)
FEW_LABELS, MORE_LABELS = 100, 150


def logistic_regression() -> Iterator[Check]:
    return _logistic("logistic regression", False)


def weighted_logistic_regression() -> Iterator[Check]:
    return _logistic("logistic regression with sample weights", True)


def _logistic(name: str, is_weighted: bool) -> Iterator[Check]:
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(3)
    x = rng.normal(size=(500, 4))
    y, weights = (x @ rng.normal(size=(4, 3)) + rng.gumbel(size=(500, 3))).argmax(1), rng.exponential(size=500)
    theirs = LogisticRegression(alpha=1e-12, tol=1e-10, max_iter=1000).fit(x, y, weights if is_weighted else None)
    fits = (
        named.SupervisedMLE(se.Classifier(4, 3, net_arch=[]), x, y, seed=0),
        named.Reweighting(se.Classifier(4, 3, net_arch=[]), x, y, weights, seed=0),
    )
    errors = [relative_error(fit.learn().model.predict_proba(x), theirs.predict_proba(x)) for fit in fits]
    mistake = "no weights" if is_weighted else "weights"
    yield from with_control(name, "scikit-learn's", 5e-3, errors[is_weighted], mistake, errors[not is_weighted])


def active_learning() -> Iterator[Check]:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)

    def errors_of(seed: int) -> list[float]:
        pool, held_out = np.split(np.random.default_rng(seed).permutation(len(labels)), [1200])
        fits: list[se.Fit] = [
            named.ActiveLearning(se.Classifier(64, 10), pixels[pool], labels[pool].take, FEW_LABELS, seed=seed)
        ]
        for rows in pool[:FEW_LABELS], pool[:MORE_LABELS]:
            fits.append(named.SupervisedMLE(se.Classifier(64, 10), pixels[rows], labels[rows], seed=seed))
        return [np.mean(fit.learn().model.predict(pixels[held_out]) != labels[held_out]) for fit in fits]

    active, at_random, with_more = np.mean([errors_of(seed) for seed in SEEDS], 0)
    name, reference = f"error rate on digits with {FEW_LABELS} labels", f"that with {MORE_LABELS} random labels"
    yield from with_control(name, reference, 1, active / with_more, "random labels", at_random / with_more)


def expectation_maximisation() -> Iterator[Check]:
    from sklearn.mixture import GaussianMixture

    for covariance in "full", "diagonal":
        ours = iterates(named.ExpectationMaximisation(mixture(covariance), BLOBS, n_epochs=N_ITERATIONS))
        tempered = iterates(se.Fit(mixture(covariance), se.Unlabelled(BLOBS), alpha=0.99, n_epochs=N_ITERATIONS))
        (weights, means, covariances), expected = ours[0], []
        precisions = np.linalg.inv(covariances) if covariance == "full" else 1 / covariances.diagonal(0, 1, 2)
        first = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
        theirs = GaussianMixture(3, covariance_type=covariance[:4], reg_covar=0, max_iter=1, warm_start=True, **first)
        for _ in range(N_ITERATIONS):
            with warnings.catch_warnings(action="ignore"):  # That one iteration has not converged.
                spreads = theirs.fit(BLOBS).covariances_
            expected.append(
                (theirs.weights_, theirs.means_, spreads if spreads.ndim == 3 else spreads[:, None] * np.eye(2))
            )
        errors = worst_error(ours, expected), worst_error(tempered, expected)
        name = f"each iteration, {covariance} covariances"
        yield from with_control(name, "scikit-learn's GaussianMixture", 1e-9, errors[0], "alpha = 0.99", errors[1])


def k_means() -> Iterator[Check]:
    from sklearn.cluster import KMeans

    theirs = [KMeans(3, init=FIRST_MEANS, n_init=1, max_iter=count, tol=0).fit(BLOBS) for count in range(1, 11)]
    expected = [(np.full(3, 1 / 3), each.cluster_centers_) for each in theirs]
    hard, soft = (
        worst_error(iterates(named.UnifiedEM(mixture("identity"), BLOBS, a, n_epochs=10)), expected) for a in (0, 1)
    )
    yield from with_control("k-means", "scikit-learn's KMeans", 1e-9, hard, "alpha = 1", soft)


def variational_em() -> Iterator[Check]:
    return _factor_analysis(named.VariationalEM)


def wake_sleep() -> Iterator[Check]:
    return _factor_analysis(named.WakeSleep)


def _factor_analysis(recipe: Any) -> Iterator[Check]:
    from sklearn.decomposition import FactorAnalysis

    rng = np.random.default_rng(4)
    x = rng.normal(size=(4000, 1)) * [2, 1, -1, 0.5] + rng.normal(size=(4000, 4)) * [1, 0.5, 0.8, 1.2]
    best = FactorAnalysis(1, tol=1e-6, svd_method="lapack").fit(x).score(x)

    def errors_of(model: se.LatentGaussian, guide: se.Regressor) -> tuple[float, float]:
        """In nats: how far the exact evidence is from the highest, and the guide from the exact posterior."""
        (offset, moved), (noise, _) = (each.numpy(force=True) for each in model.decoder([[0.0], [1.0]]))
        loadings = moved - offset
        evidence = stats.multivariate_normal(offset, np.outer(loadings, loadings) + np.diag(noise**2)).logpdf(x).mean()
        variance = 1 / (1 + loadings**2 @ noise**-2)
        means = torch.tensor(variance * (x - offset) @ (loadings / noise**2))[:, None]
        guessed, exact = (
            torch.distributions.Normal(*guide(x)),
            torch.distributions.Normal(means, float(variance) ** 0.5),
        )
        return abs(best - evidence), torch.distributions.kl_divergence(guessed, exact).mean().item()

    guide, blind = se.Regressor(4, 1, net_arch=[]), se.Regressor(4, 1, net_arch=[])
    ours = errors_of(model := recipe(se.LatentGaussian(4, 1), x, guide, seed=0).learn().model, guide)
    blind.learning_rate = 0
    misled = recipe(se.LatentGaussian(4, 1), x, blind, seed=0, n_epochs=20).learn().model
    mistaken = errors_of(misled, blind)[0], errors_of(model, blind)[1]
    references = {"evidence": "scikit-learn's FactorAnalysis", "posterior": "the model's exact one"}
    for (name, reference), error, mistaken_error in zip(references.items(), ours, mistaken, strict=True):
        yield from with_control(
            f"{name}, in nats", reference, 5e-3, error, "a guide that does not learn", mistaken_error
        )


def maximum_entropy() -> Iterator[Check]:
    from sklearn.linear_model import PoissonRegressor

    points = np.arange(12.0)
    counts, features = np.random.default_rng(5).integers(1, 40, 12), np.c_[points, points**2, np.sin(points)]
    # Poisson regression on the counts has the same maximum as the exponential family's likelihood.
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(features, counts)
    expected, means = softmax(features @ theirs.coef_), np.average(features, 0, counts)
    ours = named.MaximumEntropy(se.Table(features, counts), lambda t: t, means).learn().model
    near_prior = se.fit(se.Table(features, counts), se.Expectation(lambda t: t, equals=means), beta=0.5)
    errors = [relative_error(table.probabilities, expected) for table in (ours, near_prior)]
    yield from with_control("its dual", "scikit-learn's log-linear MLE", 1e-6, errors[0], "beta = 0.5", errors[1])


def lasso() -> Iterator[Check]:
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import Lasso

    x, y = load_diabetes(return_X_y=True)
    theirs = Lasso(0.2, tol=1e-12, max_iter=100_000).fit(x, y)
    models = [named.Lasso(x, y, penalty, seed=0).learn().model for penalty in (0.2, 0.1)]
    errors = [_error_of_line(model, theirs) for model in models]
    yield from with_control("Lasso's weights", "scikit-learn's", 1e-3, errors[0], "half the penalty", errors[1])
    errors = [np.sum((model.coef == 0) != (theirs.coef_ == 0)) for model in models]
    yield from with_control("Lasso's zeros", "scikit-learn's", 0, errors[0], "half the penalty", errors[1])


def linear_svm() -> Iterator[Check]:
    from sklearn.datasets import load_breast_cancer
    from sklearn.svm import SVC

    x, y = load_breast_cancer(return_X_y=True)
    x = stats.zscore(x)
    theirs = SVC(kernel="linear", C=1 / (0.02 * len(x)), tol=1e-8).fit(x, y)
    models = [named.LinearSVM(x, y, penalty, seed=0).learn().model for penalty in (0.02, 0.01)]
    errors = [_error_of_line(model, theirs) for model in models]
    yield from with_control("linear SVM's weights", "scikit-learn's", 1e-2, errors[0], "half the penalty", errors[1])


def _error_of_line(ours: Any, theirs: Any) -> float:
    return relative_error(np.append(ours.coef, ours.intercept), np.append(theirs.coef_, theirs.intercept_))
