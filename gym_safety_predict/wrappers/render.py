"""A wrapper that draws the prediction on the rendered frames."""

from typing import Any, SupportsFloat

import gymnasium as gym

from gym_safety_predict.wrappers import overlay
from gym_safety_predict.wrappers.prediction import prediction_wrappers
from gym_safety_predict.wrappers.safety import require_single_env


class SafetyRenderWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Draws the chance, its interval, the curve over horizons and the alarm in `render()`.

    Observations are untouched. `RecordVideo` and `HumanRendering` go on the outside.

    Args:
        env: An env made with `render_mode="rgb_array"`, with a `SafetyPredictionWrapper` and, to
            show it too, a `SafetyFallbackWrapper`.
        width: Of the picture, in pixels.
        prefix: That of the prediction's keys.
    """

    def __init__(
        self, env: gym.Env[Any, Any], *, width: int = overlay.WIDTH, prefix: str = "safety_"
    ) -> None:
        require_single_env(env, type(self).__name__)
        overlay.check_drawable(env.render_mode, width)
        self._prediction, self._width = prediction_wrappers(env, prefix)[0], width
        gym.utils.RecordConstructorArgs.__init__(self, width=width, prefix=prefix)
        gym.Wrapper.__init__(self, env)
        self._info: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env."""
        observation, self._info = self.env.reset(seed=seed, options=options)
        return observation, self._info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env."""
        observation, reward, terminated, truncated, self._info = self.env.step(action)
        return observation, reward, terminated, truncated, self._info

    def render(self) -> Any:
        """The env's picture, above the newest prediction."""
        source = self._prediction
        return overlay.drawn(
            self.env.render(), source.reporter, source.latest, self._info, self._width
        )
