"""The one definition of what a prediction may look at."""

from typing import Self

from pydantic import Field, model_validator

from gym_safety_predict.records import Record


class Window(Record):
    """The last `length` observations (the paper's m) and the actions that led to them.

    A model reads every action in the window, and every `stride`-th frame counting back from the
    newest. Before an episode's start there are zeros. With a `history`, it also reads averages over
    that many of the latest actions, or over as many as the episode has had.
    """

    length: int = Field(gt=0, le=1024)
    stride: int = Field(default=1, gt=0)
    history: int = Field(default=0, ge=0, le=4096)

    @model_validator(mode="after")
    def _check_stride(self) -> Self:
        if self.length % self.stride:
            raise ValueError(f"the stride {self.stride} must divide the length {self.length}")
        if self.history and self.length < 2:
            raise ValueError("a history needs a window of at least 2")
        return self

    @property
    def frames(self) -> int:
        """How many frames a model reads."""
        return self.length // self.stride

    @property
    def first_ready_step(self) -> int:
        """The first observation of an episode whose window is full."""
        return self.length - 1
