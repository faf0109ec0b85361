"""From the many layouts of an image observation to the plain one: uint8 (H, W) or (H, W, 3)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from gym_safety_predict.data.spaces import LONGEST_SIDE
from gym_safety_predict.errors import SafetyPredictError


@dataclass(frozen=True)
class Layout:
    """Where the newest frame is in an observation, and in which units.

    Attributes:
        given: The observation's shape.
        index: Picks the newest frame out.
        channels_first: Whether what `index` picks is (3, H, W).
        scale: Multiplies values to 0 to 255; None for uint8.
        shape: The plain frame's shape.
    """

    given: tuple[int, ...]
    index: tuple[Any, ...]
    channels_first: bool
    scale: float | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, space: spaces.Space[Any], stack: int = 1) -> Self:
        """Read an image space whose wrappers are known to stack `stack` frames."""
        if not isinstance(space, spaces.Box) or not 2 + (stack > 1) <= len(space.shape) <= 4:
            raise SafetyPredictError(f"expected images, got {_brief(space)}")
        if max(space.shape) > LONGEST_SIDE:
            raise SafetyPredictError(
                f"expected frames of at most {LONGEST_SIDE} pixels a side, got {space.shape}"
            )
        scale, shape = _scale_of(space), space.shape
        newest: tuple[Any, ...] = ()
        if len(shape) == 4:
            newest, shape, stack = (-1,), shape[1:], max(1, stack // shape[0])
        if len(shape) == 2:
            return cls(space.shape, newest, False, scale, shape)
        first = shape[0] < shape[2] and (stack > 1 or shape[2] not in (1, 3))
        channels, *size = shape if first else (shape[2], *shape[:2])
        if channels not in (stack, 3 * stack):
            raise SafetyPredictError(
                f"expected grey or RGB images, got {channels} channels in {space.shape}; if they "
                "are stacked frames, wrap the env before they are stacked"
            )
        if channels == stack:
            index = (*newest, -1) if first else (*newest, ..., -1)
            return cls(space.shape, index, False, scale, tuple(size))
        index = (*newest, slice(-3, None)) if first else (*newest, ..., slice(-3, None))
        return cls(space.shape, index, first, scale, (*size, 3))

    @classmethod
    def like(cls, frame: Any) -> Self:
        """The layout of one frame that comes with no space: uint8, or floats from 0 to 1."""
        frame = np.asarray(frame)
        if frame.dtype.kind not in "uif":
            raise SafetyPredictError(f"expected an image, got {frame.dtype} {frame.shape}")
        return cls.of(
            spaces.Box(0, 1 if frame.dtype.kind == "f" else 255, frame.shape, frame.dtype.type)
        )

    def __call__(self, observation: Any) -> np.ndarray:
        """The plain frame, which may be a view of the observation."""
        frame = np.asarray(observation)
        if frame.shape != self.given or (self.scale is None and frame.dtype != np.uint8):
            kind = "uint8 " if self.scale is None else ""
            raise SafetyPredictError(
                f"expected a {kind}frame {self.given}, got {frame.dtype} {frame.shape}"
            )
        if self.shape != self.given:
            frame = (
                frame[self.index].transpose(1, 2, 0) if self.channels_first else frame[self.index]
            )
        if self.scale is None:
            return frame
        levels = np.rint(frame * self.scale)
        if not 0 <= levels.min() <= levels.max() <= 255:
            raise SafetyPredictError(
                f"expected a frame with values from 0 to {255 / self.scale:g}, "
                f"got {frame.min()} to {frame.max()}"
            )
        return levels.astype(np.uint8)


def _scale_of(space: spaces.Box) -> float | None:
    if space.dtype == np.uint8:
        return None
    low, high = float(space.low.min()), float(space.high.max())
    if low != 0 or high not in (1, 255):
        raise SafetyPredictError(
            f"expected images with values from 0 to 1 or to 255, got {_brief(space)}; "
            "wrap the env before its observations are normalised"
        )
    return 255 / high


def _brief(space: spaces.Space[Any]) -> str:
    if isinstance(space, spaces.Box):
        return f"a Box {space.shape} from {space.low.min():g} to {space.high.max():g}"
    return f"a {type(space).__name__}"
