"""Features of what the agent can affect: an encoder learns them by telling the action from two observations."""

from typing import Any

import numpy as np

from se_rl.batch import Rollout
from se_rl.context import Context
from se_rl.models.descent import swap
from se_rl.models.distributions import CATEGORICAL
from se_rl.models.losses import Loss, squared_error, to_gradient
from se_rl.models.paths import AnyNet, backward, forward, on_either_path
from se_rl.parts import Part
from se_rl.state import State, prefixed
from se_rl.student import descent_at

SIZE = 32
_MINIBATCH = 256


class Embedding(Part):
    def setup(self, context: Context) -> None:
        self._context, self._rng = context, context.rng.spawn(1)[0]
        self._encoder = context.model(None, SIZE, output_gain=1.0)
        self._guesser = context.model(2 * SIZE, context.actions.n_outputs, output_gain=0.01)

    def __call__(self, obs: Any) -> np.ndarray:
        return self._encoder(self._context.observations.features(obs))

    def learn(self, batch: Rollout) -> None:
        """One pass over the batch."""
        context, count, actions = self._context, len(batch), self._context.actions
        loss = squared_error(batch.sample)
        if actions.categorical:
            loss = Loss(CATEGORICAL, batch.sample, np.ones(count), splits=actions.decoding.splits)
        in_turn = np.stack([context.observations.features(obs) for obs in (batch.obs, batch.next_obs)], axis=1)
        descent = descent_at(context.settings, batch.timestep, context.settings.learning_rate)
        encoder, guesser = self._encoder, self._guesser
        inputs, nets = encoder.prepared(in_turn.reshape(2 * count, -1)), (encoder.net, guesser.net)
        for rows in np.array_split(self._rng.permutation(count), -(-count // _MINIBATCH)):
            _add_gradients(*nets, inputs, loss, rows, (2 * rows[:, None] + [0, 1]).ravel(), np.arange(len(rows)))
            guesser.step(descent)
            encoder.step(descent)

    def state(self) -> State:
        return {
            **prefixed("encoder", self._encoder.state()),
            **prefixed("guesser", self._guesser.state()),
            "rng": self._rng,
        }


@on_either_path
def _add_gradients(
    encoder: AnyNet, guesser: AnyNet, inputs: Any, loss: Loss, steps: np.ndarray, rows: np.ndarray, in_order: np.ndarray
) -> None:
    """Of one minibatch of `steps`, in one pass through both. `rows` has each one's observation and then its next."""
    size = min(encoder.chunk // 2, len(steps))
    for start in range(0, len(steps), size):
        chosen = steps[start : start + size]
        embedded = forward(encoder, inputs, rows[2 * start : 2 * (start + size)])
        side_by_side = np.zeros((len(chosen), 2 * SIZE), np.float32)
        slopes = np.empty((len(chosen), 2 * SIZE), np.float32)
        swap(embedded, side_by_side.reshape((-1, SIZE)))
        for first in range(0, len(chosen), guesser.chunk):
            end = min(first + guesser.chunk, len(chosen))
            guesses = forward(guesser, side_by_side, in_order[first:end])
            to_gradient(loss, chosen[first:end], guesses, 1 / len(steps))
            backward(guesser, guesses, slopes[first:end], np.bool_(True))
        swap(embedded, slopes.reshape((-1, SIZE)))
        backward(encoder, embedded, slopes[:0], np.bool_(True))
