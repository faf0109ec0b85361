"""The cart pole with pictures for observations."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import pygame
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from pygame import gfxdraw

from gym_safety_predict.tasks.cartpole import CROP, CROP_TOP, SCREEN_SHAPE, SIZE, close_up

# The stock screen's layout, with y upwards, and the blue of its colours.
_GROUND, _AXLE, _POLE_REACH = 100, 107.5, 5
_CART, _POLE_BLUE, _AXLE_BLUE = ((-25, -15), (-25, 15), (25, 15), (25, -15)), 101, 203
_LOWEST = SCREEN_SHAPE[0] - CROP_TOP - CROP


class PixelCartPole(CartPoleEnv):
    """`CartPole-v1`'s physics, seen as a grey close-up that follows the cart.

    The pixels are those that `CartPoleTask.view` cuts out of the stock env's `render()`.

    Args:
        end_degrees: The tilt at which an episode ends; the stock env's is 12.
        straying_cost: The reward that a step loses at either end of the track, for training.
        render_mode: As for the stock env.
    """

    def __init__(
        self, end_degrees: float = 48, straying_cost: float = 0, render_mode: str | None = None
    ) -> None:
        super().__init__(render_mode=render_mode)
        self.theta_threshold_radians = math.radians(end_degrees)
        self.straying_cost = straying_cost
        self.observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE, 1), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start nearly upright."""
        _, info = super().reset(seed=seed, options=options)
        return self._picture(), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Push the cart left (0) or right (1)."""
        state, reward, terminated, truncated, info = super().step(action)  # type: ignore[no-untyped-call]
        reward -= self.straying_cost * abs(float(state[0])) / self.x_threshold
        return self._picture(), reward, terminated, truncated, info

    def _picture(self) -> np.ndarray:
        position, _, angle, _ = np.asarray(self.state).tolist()
        scale = self.screen_width / (2 * self.x_threshold)
        centre = position * scale + self.screen_width / 2
        column, tip = math.floor(centre), 2 * self.length * scale - _POLE_REACH
        left = column - CROP // 2
        canvas = np.full((CROP, CROP, 4), 255, np.uint8)
        surface = pygame.image.frombuffer(canvas.data, (CROP, CROP), "RGBX")
        corners = ((-1, -_POLE_REACH), (-1, tip), (1, tip), (1, -_POLE_REACH))
        pole = [pygame.Vector2(side * _POLE_REACH, up).rotate_rad(-angle) for side, up in corners]
        for outline, height, level in ((_CART, _GROUND, 0), (pole, _AXLE, _POLE_BLUE)):
            points = [(int(x + centre) - left, int(y + height) - _LOWEST) for x, y in outline]
            gfxdraw.aapolygon(surface, points, (level,) * 3)
            gfxdraw.filled_polygon(surface, points, (level,) * 3)
        axle = (int(centre) - left, int(_AXLE) - _LOWEST, _POLE_REACH, (_AXLE_BLUE,) * 3)
        gfxdraw.aacircle(surface, *axle)
        gfxdraw.filled_circle(surface, *axle)
        crop = canvas[::-1, :, 0].copy()
        crop[-1 - (_GROUND - _LOWEST)] = 0
        crop[:, : max(-left, 0)] = crop[:, max(self.screen_width - left, 0) :] = 255
        return close_up(crop, column)[..., None]
