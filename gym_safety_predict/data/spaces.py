"""What an env's frames and actions look like, in a form that can be stored and compared."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, PositiveInt, model_validator

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.records import Record

LONGEST_SIDE, LARGEST_ACTION = 8192, 16_384
Side = Annotated[int, Field(gt=0, le=LONGEST_SIDE)]


class ActionSpace(Record):
    """An action space, with inclusive bounds. A discrete one with a shape is a MultiDiscrete."""

    kind: Literal["box", "discrete", "binary"]
    shape: tuple[int, ...] = ()
    #: None stands for an infinite bound, which JSON cannot hold.
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if not len(self.low) == len(self.high) == math.prod(self.shape):
            raise ValueError("expected two bounds for each number in an action")
        if self.kind == "discrete" and (None in self.low + self.high or min(self._ranges()[1]) < 1):
            raise ValueError("expected at least one choice for each number in an action")
        return self

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> Self:
        """Describe a Gymnasium space."""
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            first = np.ravel(space.start)
            last = (
                first + np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
            )
            return cls(kind="discrete", shape=space.shape, low=first.tolist(), high=last.tolist())
        if isinstance(space, spaces.MultiBinary):
            size = math.prod(space.shape)
            return cls(kind="binary", shape=space.shape, low=(0,) * size, high=(1,) * size)
        if isinstance(space, spaces.Box):
            low, high = (
                tuple(float(np.float32(x)) if np.isfinite(x) else None for x in bound.flat)
                for bound in (space.low, space.high)
            )
            return cls(kind="box", shape=space.shape, low=low, high=high)
        raise SafetyPredictError(
            f"expected Box, Discrete, MultiDiscrete or MultiBinary actions, got {space}"
        )

    def space(self) -> spaces.Space[Any]:
        """The Gymnasium space."""
        if self.kind == "discrete":
            first, count = (each.reshape(self.shape) for each in self._ranges())
            if self.shape:
                return spaces.MultiDiscrete(count, start=first)
            return spaces.Discrete(int(count), start=int(first))
        if self.kind == "binary":
            return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)
        low, high = self._bounds()
        return spaces.Box(low.reshape(self.shape), high.reshape(self.shape))

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low = np.array([-np.inf if x is None else x for x in self.low], np.float32)
        return low, np.array([np.inf if x is None else x for x in self.high], np.float32)

    def __str__(self) -> str:
        if self.kind == "box":
            return f"Box({list(self.low)}, {list(self.high)})"
        return str(self.space())

    def _ranges(self) -> tuple[np.ndarray, np.ndarray]:
        first, last = np.array(self.low, int), np.array(self.high, int)
        return first, last - first + 1

    def encoder(self, table: np.ndarray | None = None) -> "ActionEncoder":
        """Discrete actions become rows of `table`, or one-hot rows; the others are flattened."""
        size = self._ranges()[1].sum() if self.kind == "discrete" else len(self.low)
        if size > LARGEST_ACTION:
            raise SafetyPredictError(
                f"expected actions of at most {LARGEST_ACTION} numbers or choices, got {size}"
            )
        if self.kind != "discrete":
            return _BoxEncoder(*self._bounds())
        return _ChoiceEncoder(*self._ranges(), table)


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


class _ChoiceEncoder(ActionEncoder):
    def __init__(self, first: np.ndarray, counts: np.ndarray, table: np.ndarray | None) -> None:
        self._first, self._counts, self._offsets = first, counts, np.cumsum(counts) - counts
        self._table = None if table is None else table.astype(np.float32)
        self.size = int(counts.sum()) if table is None else table.shape[1]
        # A wrapper encodes one whole number a step, for which a look-up is ten times quicker.
        usual = range(first[0], first[0] + min(counts[0], 64)) if len(first) == 1 else ()
        self._rows = {action: self._encoded(action) for action in usual}

    def __call__(self, actions: Any) -> np.ndarray:
        row = self._rows.get(int(actions)) if isinstance(actions, int | np.integer) else None
        return self._encoded(actions) if row is None else row.copy()

    def _encoded(self, actions: Any) -> np.ndarray:
        given = np.asarray(actions)
        if given.size % len(self._first):
            raise SafetyPredictError(
                f"expected actions of {len(self._first)} numbers, got {given.shape}"
            )
        choices = given.reshape(-1, len(self._first)) - self._first
        # Whole floats pass, since RL libraries keep discrete actions in float buffers.
        whole = choices.dtype.kind == "i" or (choices == np.floor(choices)).all()
        if not (whole and ((choices >= 0) & (choices < self._counts)).all()):
            first, last = (
                x.squeeze().tolist() for x in (self._first, self._first + self._counts - 1)
            )
            raise SafetyPredictError(f"expected whole actions from {first} to {last}")
        places = choices.astype(np.intp) + self._offsets
        if self._table is not None:
            return self._table[places[:, 0]]
        rows = np.zeros((len(places), self.size), np.float32)
        rows[np.arange(len(places))[:, None], places] = 1
        return rows


class EnvSpec(Record):
    """What a dataset or a predictor knows about its env."""

    id: str | None
    #: The built-in task, if the env is one.
    task: str | None
    #: What sets it apart from the task's other envs, if it needs a calibration of its own.
    variant: str | None = None
    frame_shape: tuple[Side, ...] = Field(max_length=3)
    actions: ActionSpace
    #: Simulator steps in one step of the env: the unit of every horizon.
    frame_skip: PositiveInt = 1
    #: Whether the user's safety property took the place of the built-in task's.
    custom_safety: bool = False

    def __str__(self) -> str:
        skip = f", frame skip {self.frame_skip}" if self.frame_skip != 1 else ""
        skip += ", your own safety" * self.custom_safety
        name = (self.id or "an env") + (f" that {self.variant}" if self.variant else "")
        return f"{name} (frames {self.frame_shape}, actions {self.actions}{skip})"


def checked_frame(frame: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `frame` if it is what the observation space promised."""
    frame = np.asarray(frame)
    if frame.shape != shape or frame.dtype != np.uint8:
        raise SafetyPredictError(f"expected a uint8 frame {shape}, got {frame.dtype} {frame.shape}")
    return frame
