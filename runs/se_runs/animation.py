"""An episode as a GIF."""

import io
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from se_envs.errors import UsageError
from se_rl.checkpoint_file import write_atomically

MAX_FRAMES, MAX_SIDE = 1000, 800
_SHORTEST_FRAME_MS = 20
"""Viewers slow down anything faster."""


class FirstEpisode(gym.Wrapper):
    """Keeps the pictures of the first episode. A long one is thinned evenly, and plays faster."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._frames: list[Image.Image] = []
        self._n_episodes, self._n_seen, self._stride = 0, 0, 1

    def reset(self, **options: Any) -> Any:
        self._n_episodes += 1
        return self._after(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._after(self.env.step(action))

    def write(self, path: Path) -> None:
        content, duration = io.BytesIO(), max(1000 / (self.metadata.get("render_fps") or 30), _SHORTEST_FRAME_MS)
        first, *others = self._frames
        first.save(content, "GIF", save_all=True, append_images=others, duration=duration, loop=0, optimize=False)
        write_atomically(path, content.getvalue())

    def _after(self, answer: Any) -> Any:
        if self._n_episodes == 1:
            if self._n_seen % self._stride == 0:
                self._frames.append(self._picture())
            if len(self._frames) > MAX_FRAMES:
                self._frames, self._stride = self._frames[::2], 2 * self._stride
            self._n_seen += 1
        return answer

    def _picture(self) -> Image.Image:
        try:
            pixels = np.asarray(self.env.render())
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"--gif needs a package that is missing: {error}") from error
        if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3):
            raise UsageError(f"--gif needs render() to give an image of uint8; got {pixels.dtype} {pixels.shape}.")
        picture = Image.fromarray(pixels).convert("RGB")
        picture.thumbnail((MAX_SIDE, MAX_SIDE))
        return picture.quantize(method=Image.Quantize.FASTOCTREE)
