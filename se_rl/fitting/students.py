"""The student for each kind of model. All take the same lessons as an agent's."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from se_envs.errors import UsageError
from se_rl.actions import Actions
from se_rl.batch import Batch, ByState
from se_rl.families.perceptrons import Perceptron
from se_rl.fitting.batches import Columns
from se_rl.fitting.context import FitContext
from se_rl.fitting.feeds import labels_of, stacked
from se_rl.lessons import Lesson, summary
from se_rl.models.likelihood import Density, Likelihood, Questions
from se_rl.models.losses import LOG_PROB, Loss
from se_rl.models.model import Model
from se_rl.models.torch_net import gradients_of
from se_rl.settings import Settings
from se_rl.student import Student, descent_at, joined
from se_rl.threads import Threads


def start(module: Any, previews: Sequence[Columns], rng: np.random.Generator) -> None:
    """Let a model take its scale, or its first guess, from the data."""
    if previews and hasattr(module, "start_from_data"):
        module.start_from_data(previews, rng)


def student_for(context: FitContext) -> FitStudent:
    density, rng = context.density, context.rng.spawn(1)[0]
    module, settings = (
        density.module,
        context.fit_settings.for_student(density.module, context.n_epochs, context.is_stepwise),
    )
    if context.is_exact:
        return ExactStudent(density, None, context.actions, settings)
    _require_trainable(module)
    if context.divergence:
        return SlopeStudent(density, Likelihood(density, rng), context.actions, settings)
    if isinstance(module, Perceptron) and module.can_compile:
        model = Model(module.body, rng, Threads(), module.sizes, module.activation_fn)
        actions = context.actions or Actions(spaces.Box(-np.inf, np.inf, module.sizes[-1:]))
        return CompiledStudent(density, model, actions, settings)
    return LikelihoodStudent(density, Likelihood(density, rng), context.actions, settings)


class FitStudent(Student):
    def __init__(self, density: Density, model: Any, actions: Any, settings: Settings) -> None:
        super().__init__(model, actions, settings)
        self._density = density

    def log_probabilities(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        return self._density.evaluate(self._density.log_probs, features)

    def figures(self, batch: Batch, lessons: Sequence[Lesson]) -> dict[str, float]:
        """−E_q[log p], with each source's mean counted by its weight."""
        loss = 0.0
        for samples, q, _, weight, *_ in lessons:
            if isinstance(samples, ByState):
                log_p, q = self.log_probabilities(samples.features), q / len(q)
                q = q if samples.mass is None else q * samples.mass[:, None]
            else:
                log_p = self._density.evaluate(self._density.log_prob, *samples.columns)  # type: ignore[attr-defined]
            loss -= weight * (q[q != 0] @ log_p[q != 0])
        return {"loss": loss}

    def _by_state(self, lessons: Sequence[Lesson]) -> Loss:
        return super()._by_state(list(map(self._with_checked_labels, lessons)))

    def _with_checked_labels(self, lesson: Lesson) -> Lesson:
        if isinstance(batch := lesson.batch, ByState):
            return lesson
        if len(batch.columns) < 2:  # type: ignore[attr-defined]
            raise UsageError("Beside se.Unlabelled, se.Data must have labels y.")
        labels = labels_of(batch.sample, self._actions.n_choices)
        return lesson._replace(batch=dataclasses.replace(batch, sample=labels[:, None]))


class LikelihoodStudent(FitStudent):
    """For any module with `log_prob`."""

    def _inputs(self, batches: Sequence[Any]) -> Questions:
        density, by_state = self._density, any(isinstance(batch, ByState) for batch in batches)
        columns = stacked([(batch.features,) if by_state else batch.columns for batch in batches])
        is_cut = batches[0].n_minibatches > 1 and self._settings.n_epochs == 1
        return Questions(density, density.log_probs if by_state else density.log_prob, columns, is_cut)

    def _loss(
        self, whole: bool, lessons: Sequence[Lesson], targets: Sequence[np.ndarray], weights: Sequence[np.ndarray]
    ) -> Loss:
        shares = joined(targets, np.float32) if whole else np.ones((sum(map(len, weights)), 1), np.float32)
        return Loss(LOG_PROB, shares, joined(weights, np.float64))


class CompiledStudent(FitStudent):
    """For the default MLP, which learns as an agent's policy does, on standardised rows."""

    _last: tuple[Any, Any] = None, None

    def fit(self, lessons: Sequence[Lesson]) -> None:
        super().fit([lesson._replace(batch=self._encoded(lesson.batch)) for lesson in lessons])

    def log_probabilities(self, features: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        return Student.log_probabilities(self, self._standardised(features))

    def _standardised(self, rows: np.ndarray) -> np.ndarray:
        """A data set comes again in each epoch, as the same array."""
        if rows is not self._last[0]:
            self._last = rows, self._density.module.inputs.of_array(rows)
        return self._last[1]

    def _encoded(self, batch: Any) -> Batch:
        module, fields = self._density.module, {}
        if not isinstance(batch, ByState):
            if len(batch.columns) < 2:
                self._density.require_takes(1)
            fields["sample"] = module.targets(batch.sample)
        return dataclasses.replace(batch, features=self._standardised(batch.features), **fields)


class ExactStudent(FitStudent):
    """For a model whose `refit(x, q)` is the best θ in closed form, from weights [row, label] that sum to 1."""

    def fit(self, lessons: Sequence[Lesson]) -> None:
        total, pieces = sum(lesson.weight for lesson in lessons), []
        for lesson in map(self._with_checked_labels, lessons):
            targets, weights = summary(lesson, self._actions, lesson.weight / total)
            pieces.append((lesson.batch.features, targets * weights[:, None]))
        if pieces:
            with torch.no_grad():
                self._density.module.refit(*map(self._density.tensor, stacked(pieces)))


class SlopeStudent(FitStudent):
    """Raises E_p[f] + α H(p) on the model's own samples, which lowers KL(p‖q), or what a critic estimates.

    A term that has a slope is followed along the samples. Any other gets the score function's estimate.
    """

    model: Likelihood

    def fit(self, lessons: Sequence[Lesson]) -> None:
        with torch.enable_grad():
            pulls = [pull for lesson in lessons for pull in self._pulls(lesson)]
        if pulls:
            self.model.pull(*zip(*pulls, strict=True))
            self.model.step(descent_at(self._settings, lessons[0].batch.timestep, self._settings.learning_rate))

    def figures(self, batch: Batch, lessons: Sequence[Lesson]) -> dict[str, float]:
        return {}

    def _pulls(self, lesson: Lesson) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Tensors, each with the gradient of the loss by it."""
        batch: Any = lesson.batch
        density, f, share, pulls = self._density, lesson.q, -lesson.weight / len(batch), []
        *given, drawn = map(density.tensor, batch.columns)
        if np.isneginf(f).any():
            raise UsageError("A sample scored -inf, so KL(p‖q) is infinite. Give the model the same support as f.")
        if has_slope := isinstance(lesson.slope, np.ndarray):
            slope = density.tensor(lesson.slope)
            if lesson.alpha:
                # Only through the sample: the rest is 0 on average, and all noise (Roeder et al., 2017).
                (by_sample,) = gradients_of(density.log_prob(*given, drawn.requires_grad_()).sum(), [drawn])
                slope = slope - lesson.alpha * by_sample
            pulls.append((batch.tensor, share * slope))
        if (f.any() or not has_slope) and len(f) > 1:
            density.require("log_prob", "A score with no slope", "Or make `sample` and the score differentiable.")
            log_p = density.log_prob(*given, drawn.detach())
            f = f - (0 if has_slope else lesson.alpha) * log_p.numpy(force=True)
            # Each sample's baseline is the mean of the others.
            pulls.append((log_p, share * density.tensor((f - f.mean()) * len(f) / (len(f) - 1))))
        return pulls


def _require_trainable(module: nn.Module) -> None:
    kinds = {f"{each.dtype} on {each.device}" for each in module.parameters() if each.requires_grad}
    if len(kinds) != 1:
        found = " and ".join(sorted(kinds)) or "none"
        raise UsageError(f"{type(module).__name__} must have parameters to train, all of one kind; it has {found}.")
