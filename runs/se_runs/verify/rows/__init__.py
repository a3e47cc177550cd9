"""The rows that `se.fit` trains, each against a reference, and each with a control."""

import importlib.util
from collections.abc import Callable, Iterable

from se_rl.threads import one_torch_thread
from se_runs.verify.check import Check
from se_runs.verify.rows import adversarial, beside_sklearn, gradients, teachers, transformations

CHECKS: dict[str, list[Callable[[], Iterable[Check]]]] = {
    "Supervised MLE": [gradients.supervised, beside_sklearn.logistic_regression],
    "Self-supervised MLE": [gradients.self_supervised],
    "Data re-weighting": [gradients.reweighted, beside_sklearn.weighted_logistic_regression],
    "Data augmentation": [gradients.augmented],
    "Reward-augmented MLE": [gradients.reward_augmented],
    "Knowledge distillation": [gradients.distilled],
    "Active learning": [beside_sklearn.active_learning],
    "Unsupervised MLE (EM)": [beside_sklearn.expectation_maximisation],
    "Unified EM": [teachers.unified_em, beside_sklearn.k_means],
    "Posterior regularisation": [teachers.posterior_regularisation],
    "Regularised Bayes with slack": [teachers.regularised_bayes],
    "Variational EM": [beside_sklearn.variational_em],
    "Wake-sleep": [beside_sklearn.wake_sleep],
    "Maximum entropy": [beside_sklearn.maximum_entropy],
    "Bayesian inference": [teachers.bayesian_inference],
    "GAN": [adversarial.jensen_shannon, adversarial.gan_ring],
    "f-GAN": [adversarial.f_divergences, adversarial.f_gan_ring],
    "WGAN": [adversarial.wasserstein, adversarial.wgan_ring],
    "PPO-GAN": [adversarial.ppo_gan, adversarial.ppo_gan_ring],
    "Variational bounds": [transformations.variational_bounds],
    "Density ratio by classification": [transformations.density_ratio],
    "Score by denoising": [transformations.denoising_score],
    "Evolution strategies": [transformations.smoothed_gradient, transformations.cartpole],
    "Convex relaxation": [beside_sklearn.lasso, beside_sklearn.linear_svm],
}


def run_checks() -> tuple[list[Check], list[str]]:
    """The checks, each named after its row, and what was skipped."""
    checks, skipped, has_sklearn = [], [], importlib.util.find_spec("sklearn") is not None
    with one_torch_thread():
        for row, functions in CHECKS.items():
            for function in functions:
                if has_sklearn or function.__module__ != beside_sklearn.__name__:
                    checks += [check._replace(name=f"{row}: {check.name}") for check in function()]
                else:
                    skipped.append(f"{row}, {function.__name__.replace('_', ' ')}: scikit-learn is not installed")
    return checks, skipped
