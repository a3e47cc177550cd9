"""Asks any model or function for actions."""

from typing import Any

import numpy as np

from se_envs.errors import UsageError
from se_envs.signatures import signature_of
from se_rl.actions import Actions
from se_rl.batch import Rollout
from se_rl.layout import copy_of, map_arrays


class Expert:
    """An object with `predict`, such as an agent of ours or SB3's or a scikit-learn model; or a function of `obs`."""

    def __init__(self, model: Any, deterministic: bool) -> None:
        self._predict = getattr(model, "predict", model)
        if isinstance(model, type) or not callable(self._predict):
            raise UsageError(f"An expert is an object with predict(obs), or a function of obs; got {model!r}.")
        keywords = signature_of(self._predict).parameters
        self._options = {"deterministic": deterministic} if "deterministic" in keywords else {}
        self._takes_masks, self._takes_state = "action_masks" in keywords, "state" in keywords

    def ask(self, obs: Any, allowed: np.ndarray | None, memory: Any = None) -> tuple[np.ndarray, Any]:
        """The actions for a batch, and what a recurrent expert remembers after it. Episodes start from None."""
        options = {"action_masks": allowed} if self._takes_masks and allowed is not None else {}
        try:
            answer = self._predict(obs, **self._options, **options, **{} if memory is None else {"state": memory})
        except UsageError as error:
            raise UsageError(f"The expert cannot act here: {error}") from error
        except Exception as error:
            shapes = map_arrays(np.shape, obs)
            error.add_note(f"The expert was asked about a whole batch of observations, of shape {shapes}.")
            raise
        actions, memory = answer if isinstance(answer, tuple) else (answer, None)
        return np.array(actions), memory if self._takes_state else None


class Labeller:
    """An expert's actions in the steps of one rollout after another."""

    def __init__(self, expert: Expert, actions: Actions) -> None:
        self._expert, self._actions = expert, actions
        self._memories: dict[int, Any] | None = None
        """Of each copy, once the expert has turned out to be recurrent."""

    def __call__(self, batch: Rollout) -> np.ndarray:
        if self._memories is None:
            labels, memory = self._expert.ask(copy_of(batch.obs), batch.allowed)
            self._memories = None if memory is None else {}
        if self._memories is not None:
            labels = np.concatenate([self._step(batch, row, self._memories) for row in range(len(batch))])
        return self._actions.to_samples(labels, len(batch), "the expert")

    def _step(self, batch: Rollout, row: int, memories: dict[int, Any]) -> np.ndarray:
        env, obs = batch.env_index[row], map_arrays(lambda array: array[[row]], batch.obs)
        allowed = None if batch.allowed is None else batch.allowed[[row]]
        label, memories[env] = self._expert.ask(obs, allowed, None if batch.first[row] else memories.get(env))
        return label
