"""CarRacing-v2, for the Gymnasium releases that dropped it."""

from typing import Any

from gymnasium.envs.box2d.car_racing import CarRacing


class CarRacingV2(CarRacing):
    """v3's physics and rewards, with v2's episode ends and v2's score display."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step as v3 does, but report a finished lap as a truncation, with an empty `info`."""
        observation, reward, terminated, _, info = super().step(action)
        lap_finished = info.get("lap_finished", False)
        return observation, reward, terminated and not lap_finished, lap_finished, {}

    def _render(self, mode: str) -> Any:
        exact: float = self.reward
        self.reward: float = int(exact)  # v2 truncates the score that later versions round.
        try:
            return super()._render(mode)
        finally:
            self.reward = exact
