"""What an agent tells a user about its last update. It is computed only when asked for."""

import collections
from collections.abc import Iterable

import numpy as np

from se_rl.batch import Batch
from se_rl.lessons import Lesson
from se_rl.loop import Loop
from se_rl.parts import Part
from se_rl.temperature import EntropyTarget, KLBudget


def shares_of(objective: Part) -> dict[str, float]:
    return _numbered((repr(part), share) for part, share in objective.shares())


def log_of(loop: Loop) -> dict[str, float]:
    objective = loop.experience
    figures = ((f"{name} of {part!r}", value) for _, part in objective.walk() for name, value in part.figures().items())
    if loop.last is None:  # Only what a checkpoint holds is known.
        return {name: value for name, value in _numbered(figures).items() if not name.startswith("explained variance")}
    shares = {f"share of {name}": share for name, share in shares_of(objective).items()}
    alphas = [lesson.alpha for lesson in loop.last[1] if lesson.alpha]
    temperature = {"alpha": alphas[0]} if alphas and isinstance(loop.alpha, KLBudget | EntropyTarget) else {}
    return _diagnostics(loop, *loop.last) | temperature | shares | _numbered(figures)


def _diagnostics(loop: Loop, batch: Batch, lessons: list[Lesson]) -> dict[str, float]:
    figures = loop.student.figures(batch, lessons)
    if lessons and lessons[0].batch.is_weighed:
        # Kish's, for each of the teacher's distributions. Of a mixture, the first source that has any weight.
        q = lessons[0].q
        figures["effective sample size"] = np.mean(q.sum(-1) ** 2 / np.maximum(np.square(q).sum(-1), 1e-300))
    return {name: float(value) for name, value in figures.items()}


def _numbered(entries: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Two lambdas, for example, have one name."""
    seen: collections.Counter[str] = collections.Counter()
    numbered = {}
    for name, value in entries:
        seen[name] += 1
        numbered[name if seen[name] == 1 else f"{name} #{seen[name]}"] = value
    return numbered
