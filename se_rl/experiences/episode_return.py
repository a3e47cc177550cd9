"""Evolution strategies: the configuration t is a policy's weights, and f is the return that they earn."""

from typing import Any

import numpy as np
import torch
from torch import nn

from se_envs.errors import UsageError, number, whole_number
from se_rl.context import Context
from se_rl.experiences.protocol import Experience
from se_rl.families.perceptrons import standard_log_prob
from se_rl.fitting.students import LikelihoodStudent
from se_rl.models.likelihood import Density, Likelihood
from se_rl.models.model import Model
from se_rl.settings import MAX_ROLLOUT_NUMBERS
from se_rl.state import State


class EpisodeReturn(Experience):
    """f = an episode's mean return, for each of a `population` of policies whose weights are the agent's ± noise.

    The model that the student fits is that search distribution: a Gaussian of spread `std` around the weights.
    """

    searches = True

    def __init__(self, population: int = 16, std: float = 0.3) -> None:
        self.population, self.std = whole_number("population", population, low=2), number("std", std, 0, above=True)
        if self.population % 2:
            raise UsageError(f"population must be even, since its members come in mirrored pairs; got {population}.")

    def setup(self, context: Context) -> None:
        policy = context.policy
        if self.population * policy.parameters.size > MAX_ROLLOUT_NUMBERS:
            raise UsageError(
                f"The population would have over {MAX_ROLLOUT_NUMBERS:,} weights. Shrink it or the network."
            )
        self.search = Density(_Around(policy, self.std))
        self._rng = context.rng.spawn(1)[0]
        model = Likelihood(self.search, self._rng, policy.parameters)
        self.student = LikelihoodStudent(self.search, model, None, context.settings)

    def score(self, batch: Any) -> np.ndarray:
        return batch.returns

    def state(self) -> State:
        return {"rng": self._rng}

    def arguments(self) -> dict[str, Any]:
        return {"population": self.population, "std": self.std}


class _Around(nn.Module):
    def __init__(self, policy: Model, std: float) -> None:
        super().__init__()
        self.means, self.std = nn.ParameterList(policy.parameters.tensors), std

    def log_prob(self, weights: torch.Tensor) -> torch.Tensor:
        """But for a constant. In float64, since a ratio is the difference of two long sums."""
        return standard_log_prob((weights - nn.utils.parameters_to_vector(self.means)).double() / self.std)
