"""A few numbers for each frame, by which frames unlike the calibration's are recognised.

They owe nothing to the model, so they serve any predictor, and outlive the frames in a calibration.
"""

import math

import cv2
import numpy as np

from gym_safety_predict.data.frames import Preprocessing

#: One frame in this many is signed, starting with an episode's first.
SIGN_EVERY = 5
_LEVELS, _EDGES, _EDGE_GRID, _GRID = 32, 16, 4, 8
#: What each stretch of a signature describes, and its length.
ASPECTS = {
    "brightness": _LEVELS,
    "sharpness": _EDGES + _EDGE_GRID**2,
    "layout": _GRID**2,
    "amount of motion": 1,
    "time standing still": 1,
    "stillness from the start": 1,
    "sudden stop": 1,
}
#: The roots of the shares of pixels at each level, and with each strength of edge.
HISTOGRAMS = (slice(0, _LEVELS), slice(_LEVELS, _LEVELS + _EDGES))
SIZE = sum(ASPECTS.values())
_ROOTS = np.sqrt(255 * np.arange(256)).astype(np.uint8)
# Capped, so that a few flickering pixels do not pass for a moving scene.
_CHANGES = np.minimum(32 * np.arange(256), 255).astype(np.uint8)
_STOPPED = 2  # Signed frames in a row; one alone may be equal to the last by chance.


class Signer:
    """Signs one env's frames, which `preprocessing` turns grey and small if they are not yet."""

    def __init__(self, preprocessing: Preprocessing | None) -> None:
        self._preprocessing = preprocessing
        self._last = np.zeros((1, 1), np.uint8)
        self._moved = self._still = 0

    def __call__(self, frame: np.ndarray, step: int) -> np.ndarray:
        """The uint8 signature of the frame at a step that is a multiple of `SIGN_EVERY`."""
        grey = self._preprocessing(frame) if self._preprocessing else frame.copy()
        edges = cv2.LUT(cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S), alpha=0.5), _ROOTS)
        counts = (
            cv2.calcHist([grey], [0], None, [_LEVELS], [0, 256]),
            cv2.calcHist([edges], [0], None, [_EDGES], [0, 256]),
        )
        # Square roots, so that a few pixels of a new kind count beside the many usual ones.
        parts = (
            np.sqrt(np.concatenate(counts, None) * (255**2 / grey.size)),
            cv2.resize(edges, (_EDGE_GRID, _EDGE_GRID), interpolation=cv2.INTER_AREA),
            cv2.resize(grey, (_GRID, _GRID), interpolation=cv2.INTER_AREA),
            self._motion(grey, step),
        )
        return np.concatenate(parts, None, dtype=np.uint8, casting="unsafe")

    def _motion(self, grey: np.ndarray, step: int) -> tuple[int, int, int, int]:
        """The last four aspects. A stop is as sudden as the motion before it was large.

        Things slow down before they stop, and a camera that freezes does not.
        """
        last, self._last = self._last, grey
        change = cv2.mean(cv2.LUT(cv2.absdiff(grey, last), _CHANGES))[0] if step else 0
        if change or not step:
            self._moved, self._still = math.ceil(math.sqrt(255 * change)), 0
            return self._moved, 0, 0, 0
        self._still = min(self._still + 1, 255)
        stillness = int(_ROOTS[self._still])
        return (
            0,
            stillness,
            0 if self._moved else stillness,
            self._moved * (self._still >= _STOPPED),
        )
