"""The supervised rows: the student's gradient is that of the usual torch loss, on both model paths."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import se_agents as named
import se_rl as se
from se_runs.verify.check import Check, relative_error, with_control

TOLERANCE = 1e-5
ONE_STEP: dict[str, Any] = {"n_epochs": 1, "learning_rate": 0, "batch_size": 1000, "seed": 0}
_RNG = np.random.default_rng(0)
X, Y, WEIGHTS = _RNG.normal(size=(200, 6)), _RNG.integers(4, size=200), _RNG.exponential(size=200)
_LABELS = torch.tensor(Y)


def gradient_of(fit: se.Fit) -> np.ndarray:
    return fit.learn().loop.student.model.gradient


def supervised() -> Iterator[Check]:
    return _compare(
        "torch's cross_entropy",
        lambda model: named.SupervisedMLE(model, X, Y, **ONE_STEP),
        lambda model: functional.cross_entropy(model(X), _LABELS),
        "the model's own labels",
        lambda model: named.UnifiedEM(model, X, alpha=0, **ONE_STEP),
    )


def self_supervised() -> Iterator[Check]:
    def loss(model: se.Regressor) -> torch.Tensor:
        means, stds = model(X[:, :4])
        return functional.gaussian_nll_loss(means, torch.tensor(X[:, 4:]), stds**2, reduction="sum") / len(X)

    return _compare(
        "torch's gaussian_nll_loss",
        lambda model: named.SelfSupervisedMLE(model, X, lambda t, rng: (t[:, :4], t[:, 4:]), **ONE_STEP),
        loss,
        "a target that the input shows",
        lambda model: named.SelfSupervisedMLE(model, X, lambda t, rng: (t[:, :4], t[:, 2:4]), **ONE_STEP),
        lambda: se.Regressor(4, 2),
    )


def reweighted() -> Iterator[Check]:
    return _compare(
        "torch's cross_entropy, weighted",
        lambda model: named.Reweighting(model, X, Y, WEIGHTS, **ONE_STEP),
        lambda model: (
            functional.cross_entropy(model(X), _LABELS, reduction="none").double()
            @ torch.tensor(WEIGHTS / WEIGHTS.sum())
        ),
    )


def augmented() -> Iterator[Check]:
    drawn = []

    def jitter(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        drawn.append(x + rng.normal(size=x.shape))
        return drawn[-1], y

    return _compare(
        "torch's cross_entropy on the same draws",
        lambda model: named.Augmentation(model, X, Y, jitter, **ONE_STEP),
        lambda model: functional.cross_entropy(model(drawn[-1]), _LABELS),
    )


def reward_augmented() -> Iterator[Check]:
    payoffs = torch.exp(-(torch.arange(4) - _LABELS[:, None]).abs() / 0.7)
    return _compare(
        "torch's cross_entropy with soft targets",
        lambda model: named.RewardAugmentedMLE(
            model, X, Y, lambda y, true: -abs(y - true), temperature=0.7, **ONE_STEP
        ),
        lambda model: functional.cross_entropy(model(X), payoffs / payoffs.sum(1, keepdim=True)),
    )


def distilled() -> Iterator[Check]:
    source = se.fit(se.Classifier(6, 4, seed=1), se.Data(X, Y), n_epochs=20, seed=0)
    targets = (source(X).detach() / 2).softmax(1)
    return _compare(
        "torch's kl_div",
        lambda model: named.KnowledgeDistillation(model, X, source, temperature=2, **ONE_STEP),
        lambda model: functional.kl_div(model(X).log_softmax(1), targets, reduction="batchmean"),
        "the source's best label",
        lambda model: named.SupervisedMLE(model, X, source.predict(X), **ONE_STEP),
    )


def _compare(
    reference: str,
    recipe: Callable[[Any], se.Fit],
    loss: Callable[[Any], torch.Tensor],
    mistake: str = "the plain labels",
    mistaken: Callable[[Any], se.Fit] = lambda model: named.SupervisedMLE(model, X, Y, **ONE_STEP),
    make: Callable[[], torch.nn.Module] = lambda: se.Classifier(6, 4),
) -> Iterator[Check]:
    # The kernels take only float32.
    for path, model in ("compiled", make()), ("torch", make().double()):
        found, wrong = gradient_of(recipe(model)), gradient_of(mistaken(model))
        expected = torch.cat([each.ravel() for each in torch.autograd.grad(loss(model), [*model.parameters()])]).numpy()
        error, mistaken_error = relative_error(found, expected), relative_error(wrong, expected)
        yield from with_control(f"gradient, {path} model", reference, TOLERANCE, error, mistake, mistaken_error)
