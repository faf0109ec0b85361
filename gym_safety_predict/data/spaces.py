"""What an env's frames and actions look like, in a form that can be stored and compared."""

from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.files import Record


class ActionSpace(Record):
    """A Box or a Discrete space. A Discrete one has no shape, and its bounds are inclusive."""

    kind: Literal["box", "discrete"]
    shape: tuple[int, ...] = ()
    #: None stands for an infinite bound, which JSON cannot hold.
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> Self:
        """Describe a Gymnasium space."""
        if isinstance(space, spaces.Discrete):
            first = int(space.start)
            return cls(kind="discrete", low=(first,), high=(first + int(space.n) - 1,))
        if isinstance(space, spaces.Box):
            low, high = (
                tuple(float(np.float32(x)) if np.isfinite(x) else None for x in bound.flat)
                for bound in (space.low, space.high)
            )
            return cls(kind="box", shape=space.shape, low=low, high=high)
        raise SafetyPredictError(f"expected Box or Discrete actions, got {space}")

    def __str__(self) -> str:
        if self.kind == "box":
            return f"Box({list(self.low)}, {list(self.high)})"
        first, count = self._range()
        return f"Discrete({count}, start={first})" if first else f"Discrete({count})"

    def _range(self) -> tuple[int, int]:
        first, last = int(self.low[0] or 0), int(self.high[0] or 0)
        return first, last - first + 1

    def encoder(self, table: np.ndarray | None = None) -> "ActionEncoder":
        """Discrete actions become rows of `table`, or one-hot rows; Box actions are flattened."""
        if self.kind == "box":
            low = np.array([-np.inf if x is None else x for x in self.low], np.float32)
            high = np.array([np.inf if x is None else x for x in self.high], np.float32)
            return _BoxEncoder(low, high)
        first, count = self._range()
        return _TableEncoder(np.eye(count) if table is None else table, first)


class ActionEncoder:
    """Turns actions, one or many, into float32 rows of `size` numbers."""

    size: int

    def __call__(self, actions: Any) -> np.ndarray:
        """Return a new (number of actions, size) array."""
        raise NotImplementedError


class _BoxEncoder(ActionEncoder):
    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._low, self._high, self.size = low, high, len(low)

    def __call__(self, actions: Any) -> np.ndarray:
        rows = np.asarray(actions, np.float32)
        if rows.size % self.size:
            raise SafetyPredictError(f"expected actions of {self.size} numbers, got {rows.shape}")
        # Envs clip what policies overshoot, so the model should not see more than the env obeys.
        return np.minimum(np.maximum(rows.reshape(-1, self.size), self._low), self._high)


class _TableEncoder(ActionEncoder):
    def __init__(self, table: np.ndarray, first: int) -> None:
        self._table, self._first, self.size = table.astype(np.float32), first, table.shape[1]

    def __call__(self, actions: Any) -> np.ndarray:
        rows = np.asarray(actions).reshape(-1) - self._first
        if len(rows) and (
            rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(self._table)
        ):
            last = self._first + len(self._table) - 1
            raise SafetyPredictError(f"expected whole actions from {self._first} to {last}")
        encoded: np.ndarray = self._table[rows.astype(np.intp)]
        return encoded


class EnvSpec(Record):
    """What a dataset or a predictor knows about its env."""

    id: str | None
    #: The built-in task, if the env is one.
    task: str | None
    frame_shape: tuple[int, ...]
    actions: ActionSpace
    #: Simulator steps in one step of the env: the unit of every horizon.
    frame_skip: int = 1

    def __str__(self) -> str:
        skip = f", frame skip {self.frame_skip}" if self.frame_skip != 1 else ""
        return f"{self.id or 'an env'} (frames {self.frame_shape}, actions {self.actions}{skip})"


def frame_shape_of(space: spaces.Space[Any]) -> tuple[int, ...]:
    """The shape of an observation space's frames, which must be grey or RGB images."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        shape = space.shape
        if len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3)):
            return shape
    raise SafetyPredictError(
        "expected uint8 image observations shaped (H, W), (H, W, 1) or (H, W, 3), got "
        f"{space}; wrap the env before frames are stacked, scaled or transposed, or add "
        "gymnasium.wrappers.AddRenderObservation"
    )


def checked_frame(frame: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `frame` if it is what the observation space promised."""
    frame = np.asarray(frame)
    if frame.shape != shape or frame.dtype != np.uint8:
        raise SafetyPredictError(f"expected a uint8 frame {shape}, got {frame.dtype} {frame.shape}")
    return frame
