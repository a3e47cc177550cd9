"""The action for one plain observation in one compiled call: each call from Python costs more than the network."""

import math
import threading
from typing import Any, Self

import numpy as np

from se_envs.boxes import Box
from se_envs.jit import kernel
from se_rl.actions import decode
from se_rl.models.distributions import pick_modes
from se_rl.models.mlp import Net
from se_rl.models.paths import with_arguments
from se_rl.rollouts.acting import Actor, act


class Reflex(threading.local):
    """Each thread gets scratch space of its own."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._decide: Any = None

    @classmethod
    def of(cls, actor: Actor) -> Self | None:
        is_plain = actor.model.is_compiled and not actor.observations.layout.nested
        return cls(actor) if is_plain else None

    def __call__(self, obs: Any, rng: np.random.Generator | None) -> Any:
        """With no `rng`, the most likely action. None for anything but one valid array of the space's own kind."""
        observations, model, actions = self._actor
        space = observations.space
        if not isinstance(obs, np.ndarray | np.generic) or obs.shape != space.shape or obs.dtype != space.dtype:
            return None
        decide = self._decide or self._prepare()
        model.parameters.keep_attached()
        self._obs[...] = obs
        if rng:
            self._noise[:] = actions.noise(rng, 1)
        if not decide(rng is None):
            return None
        action = self._action.astype(actions.space.dtype)
        return action[()] if actions.discrete else action

    def _prepare(self) -> Any:
        observations, model, actions = self._actor
        net = model.net
        assert isinstance(net, Net)
        rows, shape = np.empty((1, observations.layout.size), observations.layout.dtype), (1, actions.sample_size)
        self._noise, decoded = np.zeros(shape), np.empty(shape)
        self._obs, self._action = rows.reshape(observations.space.shape or ()), decoded.reshape(actions.space.shape)
        arrays = rows, np.empty((1, 0), np.bool_), self._noise, np.empty(shape, np.float32), np.empty(1), decoded
        own_net = net._replace(activations=np.zeros_like(net.activations))
        self._decide = with_arguments(None, _decide, own_net, self._actor.workspace(1), arrays)
        return self._decide

    def __reduce__(self) -> tuple[Any, ...]:
        return Reflex, (self._actor,)


@kernel
def _decide(box: Box, deterministic: bool) -> bool:
    net, workspace, (obs, allowed, noise, samples, log_probs, actions) = box.contents
    if not act(net, workspace, obs, allowed, noise, samples, log_probs, actions):
        return False
    for unit in range(len(workspace.outputs)):
        if not math.isfinite(workspace.outputs[unit, 0]):
            return False
    if deterministic:
        pick_modes(workspace.decoding.kind, workspace.decoding.splits, workspace.outputs, samples)
        decode(workspace.decoding, samples, actions)
    return True
