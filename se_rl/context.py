"""What an agent offers to the parts of its objective."""

import dataclasses
import functools

import numpy as np

from se_rl.actions import Actions
from se_rl.critic import Critic
from se_rl.heads import Heads
from se_rl.images import as_floats
from se_rl.models.model import Model
from se_rl.models.networks import Networks
from se_rl.observations import Observations
from se_rl.settings import Settings


@dataclasses.dataclass(frozen=True)
class Context:
    settings: Settings
    observations: Observations
    actions: Actions
    rng: np.random.Generator
    networks: Networks
    policy: Model
    n_heads: int

    @functools.cached_property
    def heads(self) -> Heads:
        """The critic that the objective's reward streams share."""
        return self.own_heads(self.n_heads)

    def own_heads(self, count: int) -> Heads:
        model = self.model(None, count)
        return Heads(Critic(model, self.settings, self.networks.threads, self.settings.normalize_reward, count), count)

    def critic(self, n_inputs: int | None = None, *, n_outputs: int = 1, normalize: bool = True) -> Critic:
        """A regression from `batch.features`, on the agent's kind of network; or from `n_inputs` others, on an MLP."""
        return Critic(self.model(n_inputs, n_outputs), self.settings, self.networks.threads, normalize)

    def pair_critic(self) -> Critic:
        """A regression from `pairs`, on the agent's kind of network."""
        model = self.networks.on_features(self.actions.n_outputs, 1, 0.0)
        return Critic(model, self.settings, self.networks.threads, normalize=False)

    def model(self, n_inputs: int | None, n_outputs: int, output_gain: float = 0.0) -> Model:
        """By default its last layer is zeros, and so predicts 0, which favours no unit of reward."""
        if n_inputs is None:
            return self.networks.on_features(0, n_outputs, output_gain)
        return self.networks.mlp(n_inputs, n_outputs, output_gain)

    def pairs(self, features: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """(x, y) as the inputs of a network."""
        return np.concatenate([as_floats(features), self.actions.features(samples)], axis=1)
