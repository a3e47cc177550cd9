"""Lets a loop over a model be written once: it runs compiled around the compiled net, and as Python around torch's."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types

from se_envs.boxes import boxed
from se_envs.jit import inlined, kernel, releasing_gil
from se_rl.models import mlp
from se_rl.models.torch_net import TorchNet

AnyNet = mlp.Net | TorchNet


class _EitherPath:
    def __init__(self, compiled: Any, interpreted: Callable[..., Any]) -> None:
        self._compiled, self._interpreted = compiled, interpreted
        self._numba_type_ = types.Dispatcher(compiled)  # What other kernels see.

    def __call__(self, net: AnyNet, *args: Any) -> Any:
        return (self._compiled if isinstance(net, mlp.Net) else self._interpreted)(net, *args)


def on_either_path(function: Callable[..., Any]) -> Any:
    """For a function whose first argument is a net, and that reaches it only through the operations below."""
    return _EitherPath(releasing_gil(kernel(function)), function)


def inner_on_either_path(function: Callable[..., Any]) -> Any:
    """The same for a function that makes no array."""
    return _EitherPath(inlined(function), function)


def with_arguments(function: Any, opener: Any, net: AnyNet, *arguments: Any) -> Callable[..., Any]:
    """`function`, given its first arguments once: passing them at every step would cost more than the network.

    On the compiled path they go in a box, and the kernel `opener` calls it on the contents.
    """
    if isinstance(net, mlp.Net):
        return functools.partial(opener, boxed((net, *arguments), opener))
    return functools.partial(function, net, *arguments)


def _operation(name: str) -> Any:
    return _EitherPath(getattr(mlp, name), lambda net, *args: getattr(net, name)(*args))


evaluate_into, reorder = map(_operation, ["evaluate_into", "reorder"])
forward, backward, step = map(_operation, ["forward", "backward", "step"])
zero_gradient, gradient_norm = map(_operation, ["zero_gradient", "gradient_norm"])
