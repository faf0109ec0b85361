"""The one preprocessing of frames, shared by controllers, training and every wrapper."""

import math
from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np

from gym_safety_predict.data.spaces import Side
from gym_safety_predict.records import Record

LONGEST_DEFAULT_SIDE = 64


class Preprocessing(Record):
    """Turn a frame grey, shrink it, and black out what a model must not see."""

    height: Side
    width: Side
    #: Boxes of the shrunken frame to black out, as (top, bottom, left, right).
    hidden: tuple[tuple[int, int, int, int], ...] = ()

    @classmethod
    def default_for(cls, frame_shape: tuple[int, ...], longest: int = LONGEST_DEFAULT_SIDE) -> Self:
        """Keep the aspect ratio, with the longer side at most `longest` pixels."""
        scale = min(1.0, longest / max(frame_shape[:2]))
        height, width = (max(1, round(side * scale)) for side in frame_shape[:2])
        return cls(height=height, width=width)

    def resized(self, height: int, width: int) -> Self:
        """The same at another size, hiding no less."""
        down, across = height / self.height, width / self.width
        hidden = [
            (
                int(top * down),
                math.ceil(bottom * down),
                int(left * across),
                math.ceil(right * across),
            )
            for top, bottom, left, right in self.hidden
        ]
        return type(self)(height=height, width=width, hidden=hidden)

    def __call__(self, frame: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Map a uint8 frame, (H, W), (H, W, 1) or (H, W, 3), to uint8 (height, width)."""
        if frame.ndim == 3 and frame.shape[2] == 3:
            frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        small = cv2.resize(frame, (self.width, self.height), out, interpolation=cv2.INTER_AREA)
        for top, bottom, left, right in self.hidden:
            small[top:bottom, left:right] = 0
        return small

    def batch(self, frames: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        """Preprocess several frames into one array."""
        small = np.empty((len(frames), self.height, self.width), np.uint8)
        for frame, out in zip(frames, small, strict=True):
            self(frame, out)
        return small


class FrameStack:
    """The last few preprocessed frames of an episode, oldest first; the first one pads it."""

    def __init__(self, preprocessing: Preprocessing, depth: int) -> None:
        self._preprocessing, self._depth = preprocessing, depth
        self._frames: np.ndarray | None = None

    def clear(self) -> None:
        """Start a new episode."""
        self._frames = None

    def push(self, frame: np.ndarray) -> np.ndarray:
        """Add a raw frame, and return a new (depth, height, width) array."""
        newest = self._preprocessing(frame)[None]
        older = newest.repeat(self._depth - 1, 0) if self._frames is None else self._frames[1:]
        self._frames = np.concatenate([older, newest])
        return self._frames
