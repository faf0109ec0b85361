"""Numba kernels that draw a CarRacing frame straight to 96x96.

The stock env paints a 1000x800 window and averages it down. These kernels compute each output
pixel's share of every shape instead, and copy the stock rounding: vertices are truncated to window
pixels, and outlines widen a polygon by about half of one.
"""

import math

import numpy as np
from numba import njit

SIDE = 96
WINDOW_WIDTH, WINDOW_HEIGHT = 1000, 800
SCENE_ROWS = 84  # The rows below belong to the dashboard.
X_SCALE, Y_SCALE = SIDE / WINDOW_WIDTH, SIDE / WINDOW_HEIGHT

# Coverage planes. A shape's kind is the plane that it covers; SHADE is road cover times its tint.
FIELD, GRASS, ROAD, WHITE_KERB, RED_KERB, SHADE = range(6)
PLANES_SHAPE = (6, SCENE_ROWS + 2, SIDE)

# The car is painted at full size inside this box of window pixels, which it never leaves.
CAR_LEFT, CAR_TOP, CAR_WIDTH, CAR_HEIGHT = 464, 544, 72, 112
CAR_COLOURS = np.array([[0, 0, 0], [0, 0, 0], [77, 77, 77], [204, 0, 0]], np.float32)
TYRE, TREAD, HULL = 1, 2, 3

kernel = njit(cache=True, fastmath=True, error_model="numpy")


@kernel
def _add_edge(plane: np.ndarray, x0: float, y0: float, x1: float, y1: float, weight: float) -> None:
    """Deposit an edge's signed area, so that sums down each column give coverage."""
    if x0 > x1:
        x0, y0, x1, y1, weight = x1, y1, x0, y0, -weight
    if x1 <= 0 or x0 >= SIDE or x1 - x0 < 1e-9 or min(y0, y1) >= SCENE_ROWS:
        return
    slope = (y1 - y0) / (x1 - x0)
    for column in range(int(max(x0, 0.0)), int(min(x1, SIDE - 1e-9)) + 1):
        left, right = max(x0, column), min(x1, column + 1.0)
        enter, leave = y0 + (left - x0) * slope, y0 + (right - x0) * slope
        top, bottom = min(enter, leave), max(enter, leave) + 1e-7
        area = weight * (right - left)
        if bottom <= 0:
            plane[0, column] += area
        elif top < SCENE_ROWS:
            density = area / (bottom - top)
            if top < 0:
                plane[0, column] -= density * top
                top = 0.0
            for row in range(int(top), int(min(bottom, SCENE_ROWS - 1e-9)) + 1):
                start, stop = max(top, row), min(bottom, row + 1.0)
                part = density * (stop - start)
                spill = part * (0.5 * (start + stop) - row)
                plane[row, column] += part - spill
                plane[row + 1, column] += spill


@kernel
def _cover(
    planes: np.ndarray,
    quads: np.ndarray,
    kinds: np.ndarray,
    overdrawn: np.ndarray,
    colours: np.ndarray,
    road_colour: np.ndarray,
    view: tuple[float, float, float, float],
) -> None:
    """Deposit every visible quad. `overdrawn` marks edges that a later shape paints over."""
    cos, sin, shift_x, shift_y = view
    corners, pushes, drawn = np.empty((4, 2)), np.empty((4, 2)), np.empty((4, 2))
    for index in range(len(quads)):
        low_x = low_y = 1e9
        high_x = high_y = -1e9
        for i in range(4):
            x = quads[index, i, 0] * cos - quads[index, i, 1] * sin + shift_x
            y = quads[index, i, 0] * sin + quads[index, i, 1] * cos + shift_y
            corners[i, 0], corners[i, 1] = x, y
            low_x, high_x, low_y, high_y = (
                min(low_x, x),
                max(high_x, x),
                min(low_y, y),
                max(high_y, y),
            )
        if high_x < -2 or low_x > WINDOW_WIDTH + 2 or high_y < 98 or low_y > WINDOW_HEIGHT + 2:
            continue
        turn = (corners[2, 0] - corners[0, 0]) * (corners[3, 1] - corners[1, 1])
        turn -= (corners[2, 1] - corners[0, 1]) * (corners[3, 0] - corners[1, 0])
        winding = 1.0 if turn > 0 else -1.0
        for i in range(4):
            dx = corners[(i + 1) & 3, 0] - corners[i, 0]
            dy = corners[(i + 1) & 3, 1] - corners[i, 1]
            # The fill rounds x outwards, so steep edges grow a little more than shallow ones.
            growth = 0.625 * abs(dy) if abs(dy) > abs(dx) else 0.5 * abs(dx)
            push = winding * growth / (dx * dx + dy * dy + 1e-12)
            push = -push if overdrawn[index, i] else push
            pushes[i, 0], pushes[i, 1] = push * dy, -push * dx
        for i in range(4):
            x = int(corners[i, 0]) + 0.5 + pushes[i, 0] + pushes[(i + 3) & 3, 0]
            y = int(corners[i, 1]) + 0.5 + pushes[i, 1] + pushes[(i + 3) & 3, 1]
            drawn[i, 0], drawn[i, 1] = x * X_SCALE, (WINDOW_HEIGHT - y) * Y_SCALE
        tint = 0.0
        if kinds[index] == ROAD:
            for channel in range(3):
                tint += (int(colours[index, channel]) - int(road_colour[channel])) / 3
        for i in range(4):
            x0, y0, x1, y1 = drawn[i, 0], drawn[i, 1], drawn[(i + 1) & 3, 0], drawn[(i + 1) & 3, 1]
            _add_edge(planes[kinds[index]], x0, y0, x1, y1, -winding)
            if tint:
                _add_edge(planes[SHADE], x0, y0, x1, y1, -winding * tint)


@kernel
def _blend_scene(canvas: np.ndarray, planes: np.ndarray, palette: np.ndarray) -> None:
    """Turn deposits into colours. `palette` holds the field's, the grass's and the road's."""
    zero, one, full, tiny = np.float32(0), np.float32(1), np.float32(255), np.float32(1e-6)
    cover = np.zeros((6, SIDE), np.float32)
    shares = np.empty((6, SIDE), np.float32)
    for row in range(SCENE_ROWS):
        for plane in range(6):
            for x in range(SIDE):
                cover[plane, x] += planes[plane, row, x]
        for x in range(SIDE):
            # Kerb and road lie side by side, so their shares add, where layers would multiply.
            kerbs = cover[WHITE_KERB, x] + cover[RED_KERB, x]
            kerb = min(max(kerbs, zero), one)
            road = min(max(cover[ROAD, x], zero), one - kerb)
            ground = one - kerb - road
            shares[FIELD, x] = ground * (cover[FIELD, x] - cover[GRASS, x])
            shares[GRASS, x] = ground * cover[GRASS, x]
            shares[ROAD, x] = road
            shares[SHADE, x] = cover[SHADE, x] * road / max(cover[ROAD, x], tiny)
            shares[RED_KERB, x] = full * kerb
            shares[WHITE_KERB, x] = full * cover[WHITE_KERB, x] / max(kerbs, one)
        for channel in range(3):
            field, grass = (
                np.float32(int(palette[0, channel])),
                np.float32(int(palette[1, channel])),
            )
            tarmac = np.float32(int(palette[2, channel]))
            paint = RED_KERB if channel == 0 else WHITE_KERB
            for x in range(SIDE):
                canvas[channel, row, x] = (
                    shares[FIELD, x] * field
                    + shares[GRASS, x] * grass
                    + shares[ROAD, x] * tarmac
                    + shares[SHADE, x]
                    + shares[paint, x]
                )


@kernel
def _paint_part(
    sprite: np.ndarray,
    outline: np.ndarray,
    pose: np.ndarray,
    view: tuple[float, float, float, float],
    colour: int,
) -> None:
    """Fill one convex part of the car, border included, as `pygame.draw.polygon` does."""
    cos, sin, shift_x, shift_y = view
    part_cos, part_sin = math.cos(pose[2]), math.sin(pose[2])
    spans = np.empty((CAR_HEIGHT, 2), np.int64)
    spans[:, 0], spans[:, 1] = CAR_WIDTH, -1
    x0 = y0 = 0
    for i in range(-1, len(outline)):
        x = pose[0] + outline[i, 0] * part_cos - outline[i, 1] * part_sin
        y = pose[1] + outline[i, 0] * part_sin + outline[i, 1] * part_cos
        x1 = min(max(int(x * cos - y * sin + shift_x) - CAR_LEFT, 0), CAR_WIDTH - 1)
        y1 = WINDOW_HEIGHT - 1 - int(x * sin + y * cos + shift_y) - CAR_TOP
        y1 = min(max(y1, 0), CAR_HEIGHT - 1)
        if i >= 0:
            slope = (x1 - x0) / (y1 - y0) if y1 != y0 else 0.0
            for row in range(min(y0, y1), max(y0, y1) + 1):
                crossing = int(x1 + (row - y1) * slope + 0.5)
                spans[row, 0] = min(spans[row, 0], crossing)
                spans[row, 1] = max(spans[row, 1], crossing)
        x0, y0 = x1, y1
    for row in range(CAR_HEIGHT):
        for column in range(spans[row, 0], spans[row, 1] + 1):
            sprite[row, column] = colour


@kernel
def _add_box(
    overlay: np.ndarray,
    left: float,
    top: float,
    right: float,
    bottom: float,
    colour: np.ndarray,
    opacity: float,
) -> None:
    """Add a box, in window pixels, to the overlay's colour planes and its last one, opacity."""
    left, right = max(left, 0.0) * X_SCALE, min(right * X_SCALE, SIDE - 1e-9)
    top, bottom = max(top, 0.0) * Y_SCALE, min(bottom * Y_SCALE, SIDE - 1e-9)
    if left >= right or top >= bottom:
        return
    for row in range(int(top), int(bottom) + 1):
        height = opacity * (min(bottom, row + 1.0) - max(top, row))
        for column in range(int(left), int(right) + 1):
            share = height * (min(right, column + 1.0) - max(left, column))
            for channel in range(3):
                overlay[channel, row, column] += share * colour[channel]
            overlay[3, row, column] += share


@kernel
def _add_car(
    overlay: np.ndarray,
    bodies: np.ndarray,
    hull: np.ndarray,
    tyre: np.ndarray,
    view: tuple[float, float, float, float],
) -> None:
    """`bodies` has a row (x, y, angle, phase) for each wheel and then the hull."""
    sprite = np.zeros((CAR_HEIGHT, CAR_WIDTH + 1), np.uint8)
    tread = tyre.copy()
    for wheel in bodies[:4]:
        _paint_part(sprite, tyre, wheel, view, TYRE)
        front, back = wheel[3], wheel[3] + 1.2
        if math.sin(front) <= 0 or math.sin(back) <= 0:
            for corner in range(4):
                phase = front if corner < 2 else back
                reach = np.sign(math.cos(phase)) if math.sin(phase) > 0 else math.cos(phase)
                tread[corner, 1] = tyre[0, 1] * reach
            _paint_part(sprite, tread, wheel, view, TREAD)
    for outline in hull:
        _paint_part(sprite, outline, bodies[4], view, HULL)
    first = 0
    for row in range(1, CAR_HEIGHT + 1):
        # Most rows repeat the one above, and are added with it as one taller box.
        changes = np.uint8(row == CAR_HEIGHT)
        if row < CAR_HEIGHT:
            for column in range(CAR_WIDTH):
                changes |= sprite[row, column] ^ sprite[first, column]
        if not changes:
            continue
        start = 0
        for column in range(1, CAR_WIDTH + 1):
            colour = sprite[first, start]
            if sprite[first, column] != colour:
                if colour:
                    left, top = CAR_LEFT + start, CAR_TOP + first
                    right, bottom = CAR_LEFT + column, CAR_TOP + row
                    _add_box(overlay, left, top, right, bottom, CAR_COLOURS[colour], 1.0)
                start = column
        first = row


GAUGE_COLOURS = np.array(
    [
        [255, 255, 255],
        [0, 0, 255],
        [0, 0, 255],
        [51, 0, 255],
        [51, 0, 255],
        [0, 255, 0],
        [255, 0, 0],
    ],
    np.float32,
)
GAUGE_STARTS = np.array([125.0, 175.0, 200.0, 225.0, 250.0, 500.0, 750.0])
GAUGE_GAINS = np.array([0.4, 0.2, 0.2, 0.2, 0.2, -250.0, -20.0])


@kernel
def _add_gauges(overlay: np.ndarray, readings: np.ndarray) -> None:
    """`readings` holds the speed, four wheel speeds, the steering angle and the yaw rate."""
    boxes = np.zeros((7, 4))
    for i in range(7):
        if abs(readings[i]) <= 1e-4:
            continue
        start, length = GAUGE_STARTS[i], GAUGE_GAINS[i] * readings[i]
        if i < 5:
            x0, y0, x1, y1 = int(start), 780, int(start) + 25, int(780 - length)
        else:
            x0, y0, x1, y1 = int(start), 720, int(start + length), 760
        left, top, right, bottom = min(x0, x1), min(y0, y1), max(x0, x1) + 1, max(y0, y1) + 1
        boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = left, top, right, bottom
        _add_box(overlay, left, top, right, bottom, GAUGE_COLOURS[i], 1.0)
        for under in range(i):
            _add_box(
                overlay,
                max(left, boxes[under, 0]),
                max(top, boxes[under, 1]),
                min(right, boxes[under, 2]),
                min(bottom, boxes[under, 3]),
                GAUGE_COLOURS[under],
                -1.0,
            )


@kernel
def draw(
    state: np.ndarray,
    quads: np.ndarray,
    kinds: np.ndarray,
    overdrawn: np.ndarray,
    colours: np.ndarray,
    palette: np.ndarray,
    hull: np.ndarray,
    tyre: np.ndarray,
    darkening: int,
) -> np.ndarray:
    """Draw all but the score. `state` is five rows of `bodies`, seven `readings` and the zoom."""
    bodies, zoom = state[:20].reshape(5, 4), state[27]
    cos, sin = zoom * math.cos(-bodies[4, 2]), zoom * math.sin(-bodies[4, 2])
    shift_x = WINDOW_WIDTH / 2 - (bodies[4, 0] * cos - bodies[4, 1] * sin)
    shift_y = WINDOW_HEIGHT / 4 - (bodies[4, 0] * sin + bodies[4, 1] * cos)
    view = (cos, sin, shift_x, shift_y)

    planes = np.zeros(PLANES_SHAPE, np.float32)
    _cover(planes, quads, kinds, overdrawn, colours, palette[2], view)
    canvas = np.zeros((3, SIDE, SIDE), np.float32)
    _blend_scene(canvas, planes, palette)
    overlay = np.zeros((4, SIDE, SIDE), np.float32)
    _add_car(overlay, bodies, hull, tyre, view)
    _add_gauges(overlay, state[20:27])

    frame = np.empty(SIDE * SIDE * 3, np.uint8)
    scene, sprites = canvas.reshape(3, SIDE * SIDE), overlay.reshape(4, SIDE * SIDE)
    rounding = np.float32(0.95 - darkening)
    for pixel in range(SIDE * SIDE):
        clear = np.float32(1) - sprites[3, pixel]
        for channel in range(3):
            value = scene[channel, pixel] * clear + sprites[channel, pixel] + rounding
            frame[3 * pixel + channel] = np.int32(min(max(value, np.float32(0)), np.float32(255)))
    return frame.reshape(SIDE, SIDE, 3)
