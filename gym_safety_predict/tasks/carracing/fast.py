"""CarRacing with Gymnasium's physics, tracks and rewards, and a faster way to draw observations."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pygame
from gymnasium.envs.box2d import car_dynamics, car_racing

from gym_safety_predict.errors import require_extra

require_extra("train", "FastCarRacing-v0", "numba")

from gym_safety_predict.tasks.carracing import raster  # noqa: E402

_SCORE_PIXELS = 12
# Box2D holds vertices as float32. Outlines are padded to one length by repeating a vertex.
_HULL = np.array(
    [
        outline + outline[-1:] * (8 - len(outline))
        for outline in (getattr(car_dynamics, f"HULL_POLY{part}") for part in "1234")
    ]
) * np.float64(car_dynamics.SIZE)
_TYRE = np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)]) * (
    car_dynamics.WHEEL_W * car_dynamics.SIZE,
    car_dynamics.WHEEL_R * car_dynamics.SIZE,
)


class FastCarRacing(car_racing.CarRacing):
    """`CarRacing-v3` with observations drawn straight to 96x96. `render()` is the stock one.

    Attributes:
        draw_frames: While False, `step` returns the last drawn frame. An action repeat
            turns it off for the frames that it throws away.
    """

    draw_frames = True

    def _create_track(self) -> bool:
        if not super()._create_track():  # type: ignore[no-untyped-call]
            return False
        ground, ground_kinds = _ground()
        track = np.array([corners for corners, _ in self.road_poly])
        kerb_kinds = {(255, 255, 255): raster.WHITE_KERB, (255, 0, 0): raster.RED_KERB}
        kinds = np.array(
            [kerb_kinds[c] if isinstance(c, tuple) else raster.ROAD for _, c in self.road_poly]
        )
        self._quads = np.concatenate([ground, track])
        self._kinds = np.concatenate([ground_kinds, kinds])
        self._overdrawn = np.concatenate([np.zeros((len(ground), 4), bool), _overdrawn(kinds)])
        self._palette = np.array([self.bg_color, self.grass_color, self.road_color], np.float64)
        # The contact listener recolours tiles in place, so each tile's colour becomes a view.
        self._colours = np.zeros((len(self._quads), 3))
        tiles: Any = self.road
        for tile, index in zip(tiles, np.flatnonzero(kinds == raster.ROAD), strict=True):
            colour = self._colours[len(ground) + index]
            colour[:] = tile.color
            tile.color = colour
            self.road_poly[index] = (self.road_poly[index][0], colour)
        return True

    def _render(self, mode: str) -> Any:
        if mode != "state_pixels" or self.car is None:
            return super()._render(mode)
        if not self.draw_frames:
            return self.state.copy()
        hull, wheels = self.car.hull, self.car.wheels
        state: list[float] = []
        for wheel in wheels:
            position = wheel.position
            state += (position.x, position.y, wheel.angle, wheel.phase)
        position, velocity = hull.position, hull.linearVelocity
        state += (position.x, position.y, hull.angle, 0.0, math.hypot(velocity.x, velocity.y))
        state += [wheel.omega for wheel in wheels]
        zoom = car_racing.SCALE * (0.1 * max(1 - self.t, 0) + car_racing.ZOOM * min(self.t, 1))
        state += (wheels[0].joint.angle, hull.angularVelocity, zoom)
        frame = raster.draw(
            np.array(state),
            self._quads,
            self._kinds,
            self._overdrawn,
            self._colours,
            self._palette,
            _HULL,
            _TYRE,
            _darkening(),
        )
        frame[-_SCORE_PIXELS:, :_SCORE_PIXELS] = _score_patch(f"{self.reward:04.0f}")
        return frame


@cache
def _ground() -> tuple[np.ndarray, np.ndarray]:
    """The field and its lighter patches of grass, as quads and their kinds."""
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float64)
    steps = range(-20, 20, 2)
    patches = [(square + np.array([x, y])) * car_racing.GRASS_DIM for x in steps for y in steps]
    field = (2 * square - 1) * car_racing.PLAYFIELD
    return np.array([field, *patches]), np.array([raster.FIELD] + [raster.GRASS] * len(patches))


def _overdrawn(kinds: np.ndarray) -> np.ndarray:
    """Mark the edges where the next tile or kerb paints over this one. Edge 0 faces forward."""
    edges = np.zeros((len(kinds), 4), bool)
    is_kerb = kinds != raster.ROAD
    edges[:, 0] = ~is_kerb | np.roll(is_kerb, -2)
    last_tile = np.flatnonzero(~is_kerb)[-1]
    edges[last_tile:, 0] = False
    edges[0, 2] = True  # The last tile is painted over the first.
    return edges


@cache
def _darkening() -> int:
    """The levels that pygame's scaling takes off a flat colour, which depends on its SIMD code."""
    window = pygame.Surface((125, 100))
    window.fill((100, 100, 100))
    return 100 - pygame.transform.smoothscale(window, (12, 12)).get_at((5, 5)).r


@lru_cache(maxsize=4096)
def _score_patch(text: str) -> np.ndarray:
    """The window's bottom-left 125x100 pixels, which shrink to exactly 12x12."""
    pygame.font.init()
    digits = pygame.font.Font(pygame.font.get_default_font(), 42).render(
        text, True, (255, 255, 255), (0, 0, 0)
    )
    corner = pygame.Surface((125, 100))
    corner.blit(digits, digits.get_rect(center=(60, 50)))
    small = pygame.transform.smoothscale(corner, (_SCORE_PIXELS, _SCORE_PIXELS))
    return pygame.surfarray.array3d(small).transpose(1, 0, 2).copy()
