"""Controllers that drive from raw observations, without torch."""

from typing import Any, Protocol


class Controller(Protocol):
    """Chooses an action for each observation. One that is random also has `seed(int)`."""

    def reset(self) -> None:
        """Forget the last episode."""

    def __call__(self, observation: Any, /) -> Any:
        """Choose the next action."""
