"""The cart pole: safe while the pole is within 6 degrees of upright."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks.base import SafetyFunction, Task

SAFE_DEGREES = 6
SCREEN_SHAPE = (400, 600, 3)
#: The close-up shows a square of the screen with this side, from this row down, around the cart.
CROP, CROP_TOP = 192, 148
SIZE, GAUGE_ROWS = 64, 4
_CART_ROW, _CART_REACH = 312, 25
_GAUGES = np.round(
    255 * np.clip(np.arange(1, SIZE + 1) - np.linspace(0, SIZE, 601)[:, None], 0, 1)
).astype(np.uint8)


def close_up(crop: np.ndarray, cart_column: int) -> np.ndarray:
    """Shrink a crop. Its last rows become a bar as long as the cart is far from the left end."""
    picture = cv2.resize(crop, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    picture[-GAUGE_ROWS:] = _GAUGES[min(max(cart_column, 0), len(_GAUGES) - 1)]
    return picture


def _upright(env: gym.Env[Any, Any], observation: Any, info: dict[str, Any]) -> bool:
    cart_pole: Any = env.unwrapped
    return bool(abs(cart_pole.state[2]) <= math.radians(SAFE_DEGREES))


class CartPoleTask(Task):
    """PixelCartPole-v0, and the stock cart pole through its rendered screen."""

    name = "cartpole"
    env_class = "CartPoleEnv"
    fast_env_id = "gym_safety_predict/PixelCartPole-v0"
    window = Window(length=12)
    camera_follows = True
    paper_window = 5
    paper_resampling = (100, 100)
    alarm_lead = (3, 12)

    def safety(self) -> SafetyFunction:
        """Safe within 6 degrees."""
        return _upright

    def variant(self, attribute: Callable[[str], Any]) -> str:
        """An episode that ends sooner leaves the pole fewer chances to come back."""
        return f"ends at {math.degrees(attribute('theta_threshold_radians')):.4g} degrees"

    def viewed_shape(self, frame_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The stock screen becomes the close-up."""
        return (SIZE, SIZE) if frame_shape == SCREEN_SHAPE else frame_shape

    def viewed(self, frame: np.ndarray) -> np.ndarray:
        """Cut the close-up out of the blue channel, in which the pole is darkest."""
        if frame.shape != SCREEN_SHAPE:
            return frame
        cart = np.flatnonzero(frame[_CART_ROW, :, 2] == 0)
        if not len(cart):
            raise SafetyPredictError("the frame shows no cart; was it stepped after its end?")
        column = int(cart[0] + _CART_REACH if cart[0] > 0 else cart[-1] - _CART_REACH)
        left = column - CROP // 2
        seen = frame[CROP_TOP : CROP_TOP + CROP, max(left, 0) : left + CROP, 2]
        crop = np.full((CROP, CROP), 255, np.uint8)
        crop[:, max(-left, 0) :][:, : seen.shape[1]] = seen
        return close_up(crop, column)

    def preprocessing(self, frame_shape: tuple[int, ...]) -> Preprocessing:
        """Half the close-up's size; averaging keeps the pole's place to a fraction of a pixel."""
        is_close_up = frame_shape[:2] == (SIZE, SIZE)
        return (
            Preprocessing(height=32, width=32)
            if is_close_up
            else super().preprocessing(frame_shape)
        )
