"""Hands a value to kernels many times for the price of one. A box costs a microsecond; a bare generator costs ten."""

import functools
from typing import Any

from numba import types
from numba.experimental import structref

from se_envs.jit import kernel


@structref.register
class _BoxType(types.StructRef):
    pass


class Box(structref.StructRefProxy):
    """Each look at its `contents` counts references, so a kernel looks once, and leaves the loop to an inner kernel."""

    contents: Any


structref.define_proxy(Box, _BoxType, ["contents"])


def boxed(contents: Any, opener: Any) -> Box:
    """`opener` is a kernel that will look inside."""
    box = _packer(opener)(contents)
    box.contents = contents
    return box


@functools.cache
def _packer(opener: Any) -> Any:
    def pack(contents: Any) -> Box:
        return Box(contents)

    # Its cache names the contents' types, and so must go stale with the module that knows them.
    pack.__qualname__ = f"pack{opener.py_func.__qualname__}"
    return kernel(pack)
