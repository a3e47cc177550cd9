"""Every row of the Standard Equation. Its f, D, α and β are read from a recipe that is made, and not run."""

from typing import Any

import numpy as np

import se_agents as named
import se_rl as se
from se_rl.divergences import CROSS_ENTROPY

_ENV = "SE/CartPole-v1"
_X, _Y = np.eye(2), np.arange(2)


def table() -> list[dict[str, str]]:
    kinds = {"row": _rows(), "transformation": _transformations()}
    return [
        {"name": name, "recipe": type(recipe).__name__, **_terms_of(recipe), "kind": kind}
        for kind, recipes in kinds.items()
        for name, recipe in recipes
    ]


def _terms_of(recipe: Any) -> dict[str, str]:
    if isinstance(recipe, named.MultiplicativeWeights):
        return {"f": f"−{recipe.feedback_name}", "D": CROSS_ENTROPY, "alpha": "ρ", "beta": "ρ"}
    loop = recipe.loop
    alpha, beta = (f"{each:g}" if isinstance(each, float) else repr(each) for each in (loop.alpha, loop.beta))
    return {"f": repr(loop.experience), "D": str(recipe.divergence), "alpha": alpha, "beta": beta}


def _called(name: str) -> Any:
    """Stands for a user's function."""

    def function(x: Any, *others: Any) -> Any:
        return x, _Y

    function.__name__ = name
    return function


def _classifier() -> se.Classifier:
    return se.Classifier(2, 2, net_arch=[])


def _rows() -> list[tuple[str, Any]]:
    mixture, latent, guide = se.GaussianMixture(2, 2), se.LatentGaussian(2, 1), se.Regressor(2, 1, net_arch=[])
    bound = se.Expectation(_called("rule"), at_most=0, slack_price=1)
    small: dict[str, Any] = {"buffer_size": 1000}
    return [
        ("Policy gradient", named.PolicyGradient(_ENV)),
        ("Intrinsic reward", named.IntrinsicReward(_ENV)),
        ("RL as inference", named.RLAsInference(_ENV)),
        ("AWR", named.AWR(_ENV, **small)),
        ("MPO", named.MPO(_ENV, **small)),
        ("Soft Q-learning", named.SoftQ(_ENV, munchausen=0, **small)),
        ("Munchausen DQN", named.SoftQ(_ENV, munchausen=0.9, **small)),
        ("SAC", named.SoftActorCritic("SE/Pendulum-v1", **small)),
        ("Multiplicative weights", named.MultiplicativeWeights(2)),
        ("Supervised MLE", named.SupervisedMLE(_classifier(), _X, _Y)),
        ("Self-supervised MLE", named.SelfSupervisedMLE(_classifier(), _X, _called("split"))),
        ("Data re-weighting", named.Reweighting(_classifier(), _X, _Y, [1, 2])),
        ("Data augmentation", named.Augmentation(_classifier(), _X, _Y, _called("augment"))),
        ("Reward-augmented MLE", named.RewardAugmentedMLE(_classifier(), _X, _Y, _called("reward"))),
        ("Knowledge distillation", named.KnowledgeDistillation(_classifier(), _X, _classifier())),
        ("Active learning", named.ActiveLearning(_classifier(), _X, _called("oracle"), 2)),
        ("Unsupervised MLE (EM)", named.ExpectationMaximisation(mixture, _X)),
        ("Unified EM", named.UnifiedEM(mixture, _X, se.Schedule(1, 0, 10), _called("rule"))),
        ("Posterior regularisation", named.PosteriorRegularisation(mixture, _X, bound)),
        ("Regularised Bayes with slack", named.RegularisedBayes(se.Table(_Y), _called("log_likelihood"), bound)),
        ("Variational EM", named.VariationalEM(latent, _X, guide)),
        ("Wake-sleep", named.WakeSleep(latent, _X, guide)),
        ("Maximum entropy", named.MaximumEntropy(se.Table(_Y), _called("features"), 0.5)),
        ("Bayesian inference", named.BayesianInference(se.Table(_Y), _called("log_likelihood"))),
        ("GAN", named.GAN(se.Generator(2), _X)),
        ("f-GAN", named.FGAN(se.Generator(2), _X, se.FDivergence(np.exp, name="any f-divergence"))),
        ("WGAN", named.WGAN(se.Generator(2), _X)),
        ("PPO-GAN", named.PPOGAN(se.DiagonalMixture(2), _X)),
    ]


def _transformations() -> list[tuple[str, Any]]:
    """These have no recipe of their own in the equation. Each shows the one that it turns its problem into."""
    return [
        ("Variational bounds", named.VariationalBound(se.Gaussian(0), _called("log_density"))),
        ("Density ratio by classification", named.DensityRatio(_classifier(), _X, _X)),
        ("Score by denoising", named.DenoisingScore(se.Regressor(2, 2, net_arch=[]), _X, 1)),
        ("Evolution strategies", named.EvolutionarySearch(se.Gaussian(0), _called("fitness"))),
        ("Evolution strategies", named.EvolutionStrategies(_ENV)),
        ("Convex relaxation", named.Lasso(_X, _Y, 1)),
        ("Convex relaxation", named.LinearSVM(_X, _Y, 1)),
    ]
