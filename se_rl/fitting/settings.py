"""A fit's settings."""

import dataclasses
import secrets
import sys
from typing import Any, Self

from se_envs.errors import require_known, whole_number
from se_rl.schedule import Schedule, number_or_schedule
from se_rl.settings import Settings

USUAL_RATE = 1e-3
MOST_PASSES = 10_000


@dataclasses.dataclass(frozen=True)
class FitSettings:
    """Each is described in docs/fit.md."""

    n_epochs: int | None = None
    batch_size: int = 128
    learning_rate: float | Schedule | None = None
    max_grad_norm: float | None = None
    n_passes: int = 1
    clip_range: float | None = 0.2
    seed: int = 0

    @classmethod
    def of(cls, given: dict[str, Any], other_keywords: tuple[str, ...]) -> Self:
        require_known("setting", given, [*FIT_SETTING_NAMES, *other_keywords])
        checks = {
            "n_epochs": lambda name, value: None if value is None else whole_number(name, value),
            "learning_rate": lambda name, value: None if value is None else number_or_schedule(name, value, 0),
            "n_passes": lambda name, value: whole_number(name, value, high=MOST_PASSES),
        }
        checked: dict[str, Any] = {
            name: checks[name](name, value) if name in checks else getattr(Settings.of({name: value}), name)
            for name, value in given.items()
        }
        return cls(**checked if "seed" in checked else checked | {"seed": secrets.randbits(31)})

    def for_student(self, model: Any, n_epochs: int, is_stepwise: bool) -> Settings:
        """A learning rate that is a number falls to 0 over the epochs."""
        rate = usual_rate(model) if self.learning_rate is None else self.learning_rate
        return _Scheduled(
            batch_size=sys.maxsize // 2 if is_stepwise else self.batch_size,
            n_epochs=self.n_passes,
            learning_rate=1.0,
            clip_range=self.clip_range,
            ent_coef=0.0,
            max_grad_norm=self.max_grad_norm,
            rate=rate if isinstance(rate, Schedule) else Schedule(rate, 0, n_epochs),
        )


def usual_rate(model: Any) -> float:
    return getattr(model, "learning_rate", USUAL_RATE)


FIT_SETTING_NAMES = [field.name for field in dataclasses.fields(FitSettings)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Scheduled(Settings):
    rate: Schedule

    def decay(self, timestep: int) -> float:
        return self.rate(timestep)
