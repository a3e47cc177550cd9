"""One decision of the policy for each copy of an environment."""

from typing import NamedTuple, NoReturn

import numpy as np

from se_rl.actions import Actions, Decoding, decode
from se_rl.masks import require_choice
from se_rl.models.distributions import draw, forbid
from se_rl.models.model import Model
from se_rl.models.paths import AnyNet, evaluate_into, inner_on_either_path
from se_rl.observations import Encoding, Observations, encode


class Workspace(NamedTuple):
    """What `act` needs beside the net."""

    encoding: Encoding
    decoding: Decoding
    features: np.ndarray
    outputs: np.ndarray
    scratch: np.ndarray


class Actor(NamedTuple):
    observations: Observations
    model: Model
    actions: Actions

    def workspace(self, n_envs: int) -> Workspace:
        observations, model, actions = self
        features = model.empty((n_envs, observations.size), observations.dtype)
        outputs = np.empty((actions.n_units + observations.memory_size, n_envs), np.float32)
        scratch = np.empty((actions.n_units + 1, n_envs))
        return Workspace(observations.encoding, actions.decoding, features, outputs, scratch)

    def refuse(self, rows: np.ndarray, allowed: np.ndarray) -> NoReturn:
        """Say why `act` failed."""
        self.observations.features(rows, origin="the environment")
        require_choice(allowed, self.actions.decoding.splits, rows, self.observations.layout)
        raise AssertionError("act() failed on valid input")


class Recall:
    """Hands a recurrent policy's `memory` [copy, unit] from each decision to the next, and keeps a record of it."""

    def __init__(self, memory: np.ndarray, workspace: Workspace) -> None:
        size = memory.shape[1]
        self._memory, self._given, self._returned = memory, workspace.features[:, -size:], workspace.outputs[-size:].T
        self._given[:] = memory
        self._record: list[np.ndarray] = []

    def carry(self, forget: np.ndarray) -> None:
        self._record.append(np.stack([self._memory, self._returned], axis=1))
        self._given[:] = self._memory[:] = np.where(forget[:, None], 0, self._returned)

    def record(self) -> np.ndarray:
        """As `Steps.memory` has it."""
        return np.reshape(self._record, (-1, 2, self._memory.shape[1]))


@inner_on_either_path
def act(
    net: AnyNet,
    workspace: Workspace,
    obs: np.ndarray,
    allowed: np.ndarray,
    noise: np.ndarray,
    samples: np.ndarray,
    log_probs: np.ndarray,
    actions: np.ndarray,
) -> bool:
    """Write the last three arrays. Returns False, and writes nothing, at an invalid observation or a dead end."""
    encoding, decoding, features, outputs, scratch = workspace
    if encode(encoding, obs, features) >= 0:
        return False
    evaluate_into(net, features, outputs)
    if allowed.size and not forbid(decoding.splits, outputs, allowed):
        return False
    draw(decoding.kind, decoding.splits, outputs[: len(scratch) - 1], noise, samples, log_probs, scratch)
    decode(decoding, samples, actions)
    return True
