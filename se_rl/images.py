"""Which observations are images, and how they lie in memory."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

MIN_SIDE = 8
BRIGHTEST_BYTE = 255


class Image(NamedTuple):
    axes: tuple[int, ...]
    """The order that puts frames and channels first, and height and width last."""
    brightest: int


def image_in(space: Any) -> Image | None:
    """Bytes from 0 to 255 on 2 to 4 axes, or numbers from 0 to 1 on 3 or 4, with two neighbouring axes to look at."""
    if not isinstance(space, spaces.Box) or not 2 <= len(shape := space.shape) <= 4 or space.low.any():
        return None
    in_bytes = (space.high == BRIGHTEST_BYTE).all()
    if not in_bytes and not (len(shape) > 2 and (space.high == 1).all()):
        return None
    top = len(shape) - 2
    if len(shape) > 2:
        before, middle, last = shape[-3:]
        # A square picture tells where it is. Otherwise the channels are the shorter end, and in a tie the last.
        top -= before == middle if (before == middle) != (middle == last) else last <= before
    if min(shape[top : top + 2]) < MIN_SIDE:
        return None
    others = (axis for axis in range(len(shape)) if axis not in (top, top + 1))
    return Image((*others, top, top + 1), BRIGHTEST_BYTE if in_bytes else 1)


def as_floats(features: np.ndarray) -> np.ndarray:
    """Features that are bytes stand for value / 255."""
    return features / np.float32(BRIGHTEST_BYTE) if features.dtype == np.uint8 else features
