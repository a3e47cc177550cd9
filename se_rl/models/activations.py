"""The compiled MLP's activation functions. All that need an exponential get it from one rational tanh."""

import functools

import numpy as np
from torch import nn

from se_envs.jit import vector_kernel

TANH, RELU, LEAKY_RELU, ELU, SILU, GELU = range(6)
MODULES = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "gelu": functools.partial(nn.GELU, approximate="tanh"),
}
"""In the order of the numbers above."""

# tanh(x) ≈ x P(x²) / Q(x²): a minimax fit on [0, 9], with relative error 2e-8 before rounding.
_P4, _P3, _P2, _P1 = np.array([1.34198651e-08, 2.06612939e-05, 0.00349899798, 0.133839819], np.float32)
_Q4, _Q3, _Q2, _Q1 = np.array([7.80474709e-07, 0.000329104149, 0.0258902136, 0.467173034], np.float32)
_ZERO, _HALF, _ONE, _THREE, _SATURATED, _LEAK = np.array([0, 0.5, 1, 3, 9, 0.01], np.float32)
_GELU_LINEAR, _GELU_CUBIC = (np.sqrt(2 / np.pi) * np.array([1, 0.044715])).astype(np.float32)


@vector_kernel
def apply_tanh(values: np.ndarray) -> None:
    for i in range(len(values)):
        x = min(max(values[i], -_SATURATED), _SATURATED)
        u = x * x
        numerator = (((_P4 * u + _P3) * u + _P2) * u + _P1) * u + _ONE
        values[i] = x * numerator / ((((_Q4 * u + _Q3) * u + _Q2) * u + _Q1) * u + _ONE)


@vector_kernel
def activate(kind: int, values: np.ndarray, slopes: np.ndarray) -> None:
    """Apply the function in place. Except for tanh, whose values tell them, also write its `slopes`."""
    if kind == TANH:
        apply_tanh(values)
    elif kind <= LEAKY_RELU:
        leak = _LEAK if kind == LEAKY_RELU else _ZERO
        for i in range(len(values)):
            slopes[i] = _ONE if values[i] > 0 else leak
            values[i] *= slopes[i]
    else:
        linear, cubic = (_GELU_LINEAR, _GELU_CUBIC) if kind == GELU else (_HALF, _ZERO)
        for i in range(len(values)):
            slopes[i] = values[i] * (linear + cubic * values[i] * values[i])
        apply_tanh(slopes[: len(values)])
        for i in range(len(values)):
            x, t = values[i], slopes[i]
            if kind == ELU:  # With t = tanh(x/2), exp x = (1 + t) / (1 − t).
                slopes[i] = _ONE if x > 0 else (_ONE + t) / (_ONE - t)
                values[i] = x if x > 0 else slopes[i] - _ONE
            else:
                gate = _HALF * (_ONE + t)
                values[i], slopes[i] = x * gate, gate * (_ONE + x * (_ONE - t) * (linear + _THREE * cubic * x * x))


@vector_kernel
def through_activation(kind: int, gradient: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    """Turn the gradient at the function's outputs into the gradient at its inputs."""
    if kind == TANH:
        for i in range(len(gradient)):
            gradient[i] *= _ONE - values[i] * values[i]
    else:
        for i in range(len(gradient)):
            gradient[i] *= slopes[i]
