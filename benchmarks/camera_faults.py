"""Things that go wrong with a camera. Each maps consecutive uint8 frames to what is then seen."""

from collections.abc import Callable

import cv2
import numpy as np

Fault = Callable[[np.ndarray], np.ndarray]


def _levels(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)


def _each(change: Fault) -> Fault:
    return lambda frames: np.array([change(frame) for frame in frames]).reshape(frames.shape)


def _noise(frames: np.ndarray, deviation: float) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal(frames.shape, np.float32)
    return _levels(frames + deviation * noise)


def _specks(frames: np.ndarray) -> np.ndarray:
    draws, seen = np.random.default_rng(0).random(frames.shape[:3]), frames.copy()
    seen[draws < 0.01], seen[draws > 0.99] = 0, 255
    return seen


def _covered(frames: np.ndarray, level: int) -> np.ndarray:
    """A patch with a third of each side, near the top left."""
    seen, (height, width) = frames.copy(), frames.shape[1:3]
    seen[:, height // 8 :][:, : height // 3, width // 6 : width // 2] = level
    return seen


def _warped(frame: np.ndarray, degrees: float = 0, scale: float = 1) -> np.ndarray:
    size = frame.shape[1::-1]
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, scale)
    return cv2.warpAffine(frame, matrix, size, borderMode=cv2.BORDER_REPLICATE)


def _pixelated(frame: np.ndarray) -> np.ndarray:
    small = cv2.resize(frame, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, frame.shape[1::-1], interpolation=cv2.INTER_NEAREST)


def _compressed(frame: np.ndarray) -> np.ndarray:
    content = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 15])[1]
    return cv2.imdecode(content, cv2.IMREAD_UNCHANGED)


#: The check on frames was developed on these.
KNOWN = {
    "dark, 50%": lambda frames: _levels(frames * 0.5),
    "dim, 80%": lambda frames: _levels(frames * 0.8),
    "blur, 1 pixel": _each(lambda frame: cv2.GaussianBlur(frame, (0, 0), 1)),
    "blur, 2 pixels": _each(lambda frame: cv2.GaussianBlur(frame, (0, 0), 2)),
    "noise, 8 levels": lambda frames: _noise(frames, 8),
    "noise, 25 levels": lambda frames: _noise(frames, 25),
    "frozen": lambda frames: frames[:1].repeat(len(frames), 0),
}
#: These were first tried once it was finished.
HELD_OUT = {
    "fog": lambda frames: _levels(frames * 0.7 + 0.3 * 200),
    "gamma 1.4": lambda frames: _levels(255 * (frames / 255) ** 1.4),
    "inverted": lambda frames: 255 - frames,
    "specks, 2%": _specks,
    "black patch": lambda frames: _covered(frames, 0),
    "grey patch": lambda frames: _covered(frames, 128),
    "shifted 6 pixels": lambda frames: np.roll(frames, 6, axis=2),
    "tilted 10 degrees": _each(lambda frame: _warped(frame, degrees=10)),
    "zoomed 20%": _each(lambda frame: _warped(frame, scale=1.2)),
    "mirrored": lambda frames: frames[:, :, ::-1].copy(),
    "upside down": lambda frames: frames[:, ::-1].copy(),
    "pixelated 4x": _each(_pixelated),
    "JPEG, quality 15": _each(_compressed),
}
