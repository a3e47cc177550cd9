"""Minibatch gradient descent on a loss, for both model paths."""

import math
from typing import NamedTuple

import numpy as np

from se_envs.boxes import Box
from se_envs.jit import inner_kernel
from se_rl.models.losses import Loss, to_gradient
from se_rl.models.paths import (
    AnyNet,
    backward,
    forward,
    gradient_norm,
    inner_on_either_path,
    on_either_path,
    reorder,
    step,
    zero_gradient,
)


class Descent(NamedTuple):
    n_epochs: int
    batch_size: int
    learning_rate: float
    max_grad_norm: float
    shuffles: bool = True


@inner_on_either_path
def clipped_step(net: AnyNet, descent: Descent) -> bool:
    """Takes no step, and returns False, if the gradient is not finite."""
    length = gradient_norm(net)
    if math.isfinite(length):
        step(net, descent.learning_rate, min(1.0, descent.max_grad_norm / (length + 1e-6)))
    return math.isfinite(length)


@on_either_path
def pull_back(
    net: AnyNet, inputs: np.ndarray, slopes: np.ndarray, input_gradient: np.ndarray, to_weights: bool
) -> None:
    """Go forward, and backward from the output gradient `slopes` [sample, unit], which the outputs then replace."""
    order = np.arange(len(inputs))
    for start in range(0, len(inputs), net.chunk):
        rows = order[start : start + net.chunk]
        outputs = forward(net, inputs, rows)
        swap(outputs, slopes[start : start + len(rows)])
        backward(net, outputs, input_gradient[start : start + len(rows)], to_weights)


@inner_kernel
def swap(by_unit: np.ndarray, by_sample: np.ndarray) -> None:
    for unit in range(len(by_unit)):
        for i in range(len(by_sample)):
            by_unit[unit, i], by_sample[i, unit] = by_sample[i, unit], by_unit[unit, i]


@on_either_path
def descend(net: AnyNet, inputs: np.ndarray, loss: Loss, descent: Descent, generator: Box) -> bool:
    """Run all epochs. Stops with False, before taking the step, at a gradient that is not finite."""
    count = len(inputs)
    order = np.arange(count)
    # Minibatches are evened out, so that no step rests on a few left-over samples.
    n_minibatches = (count + descent.batch_size - 1) // descent.batch_size
    for _ in range(descent.n_epochs):
        if descent.shuffles:
            reorder(net, order, n_minibatches, generator)
        for index in range(n_minibatches):
            minibatch = order[index * count // n_minibatches : (index + 1) * count // n_minibatches]
            zero_gradient(net)
            for start in range(0, len(minibatch), net.chunk):
                rows = minibatch[start : start + net.chunk]
                outputs = forward(net, inputs, rows)
                to_gradient(loss, rows, outputs, 1 / len(minibatch))
                backward(net, outputs, inputs[:0], np.bool_(True))
            if not clipped_step(net, descent):
                return False
    return True
