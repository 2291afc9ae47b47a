"""Colors, thumbnails and the overview image of many objects."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import dilate
from sago_ros.geometry.orbit import Orbit
from sago_ros.interfaces import Renderer, Selection
from sago_ros.render import View
from sago_ros.result import Result
from sago_ros.sheet import BACKGROUND_COLOR, GAP, stack_rows

type Color = tuple[int, int, int]

HUE_STEP = 0.6180339887498949  # the golden ratio, which separates any number of consecutive hues
THUMBNAIL_DISTANCE = 3.0  # in bounding radii
THUMBNAIL_PITCH_DEGREES = 25
THUMBNAIL_FOV_DEGREES = 40
THUMBNAIL_BACKGROUND = 0.35  # a gray level from 0 to 1
MAX_OVERVIEW_VIEWS = 4
# Lengths are in pixels.
TILE_SIDE = 144
TILE_BORDER = 3
TILES_PER_ROW = 8
OVERVIEW_WIDTH = TILES_PER_ROW * (TILE_SIDE + GAP) - GAP
MAX_VIEW_HEIGHT = 800
TINT_OPACITY = 110  # out of 255
FONT_SIZE = 18


def get_object_color(object_index: int) -> Color:
    red, green, blue = colorsys.hsv_to_rgb((0.08 + object_index * HUE_STEP) % 1, 0.75, 255)
    return round(red), round(green), round(blue)


def render_thumbnail(
    renderer: Renderer, selection: Selection, eye: np.ndarray, side: int
) -> np.ndarray:
    """Return [side, side, 3] uint8: `selection` alone, from the side of `eye` [3]."""
    center, radius = renderer.gather(selection.indices).compute_bounding_sphere()
    camera = Orbit.from_eye(eye, center, selection.up).make_camera(
        center=center,
        distance=THUMBNAIL_DISTANCE * radius,
        yaw=0,
        pitch=THUMBNAIL_PITCH_DEGREES,
        fov=THUMBNAIL_FOV_DEGREES,
        side=side,
    )
    view = View(camera, selection.indices, background=THUMBNAIL_BACKGROUND, color_only=True)
    return renderer.render([view])[0].colour


def draw_overview(
    renderer: Renderer, results: Sequence[Result], cameras: Sequence[Camera]
) -> Image.Image:
    """Draw the first few `cameras` with the `results` colored, and a thumbnail of each result.

    The results are numbered from 1.
    """
    rows = [
        ("", _draw_labeled_view(renderer, results, camera))
        for camera in cameras[:MAX_OVERVIEW_VIEWS]
    ]
    row_count = -(-len(results) // TILES_PER_ROW)
    grid = Image.new("RGB", (OVERVIEW_WIDTH, row_count * (TILE_SIDE + GAP)), BACKGROUND_COLOR)
    for index, result in enumerate(results):
        eye = result.prompted.camera.position
        thumbnail = render_thumbnail(renderer, result, eye, TILE_SIDE - 2 * TILE_BORDER)
        tile = ImageOps.expand(Image.fromarray(thumbnail), TILE_BORDER, get_object_color(index))
        _draw_number(tile, (FONT_SIZE, FONT_SIZE), index + 1)
        row, column = divmod(index, TILES_PER_ROW)
        grid.paste(tile, (column * (TILE_SIDE + GAP), row * (TILE_SIDE + GAP)))
    return stack_rows([*rows, (f"Objects found: {len(results)}", grid)])


def render_labels(
    renderer: Renderer, index_sets: Sequence[np.ndarray], camera: Camera
) -> np.ndarray:
    """Return [H, W]: 1 + the index of the disjoint set that a pixel mostly shows, or else 0.

    Each bit of the labels is one render, so the time is logarithmic in the number of sets.
    """
    labels = np.zeros((camera.height, camera.width), int)
    for bit in range(len(index_sets).bit_length()):
        marked = [indices for label, indices in enumerate(index_sets, 1) if label >> bit & 1]
        view = View(camera, marked_indices=np.sort(np.concatenate(marked)), color_only=True)
        labels[renderer.render([view])[0].marked_mask] |= 1 << bit
    return np.where(labels <= len(index_sets), labels, 0)


def _draw_labeled_view(
    renderer: Renderer, results: Sequence[Result], camera: Camera
) -> Image.Image:
    scale = min(OVERVIEW_WIDTH / camera.width, MAX_VIEW_HEIGHT / camera.height)
    camera = camera.resized(
        max(1, round(scale * camera.width)), max(1, round(scale * camera.height))
    )
    image = Image.fromarray(renderer.render([View(camera, color_only=True)])[0].colour)
    labels = render_labels(renderer, [result.indices for result in results], camera)
    label_positions = {}
    for index in range(len(results)):
        mask = labels == index + 1
        if np.count_nonzero(mask) >= FONT_SIZE:  # fewer pixels can be a blend of other labels
            color = get_object_color(index)
            image.paste(color, mask=Image.fromarray(mask * np.uint8(TINT_OPACITY)))
            image.paste(color, mask=Image.fromarray(mask & dilate(~mask, 2)))
            y, x = np.median(np.argwhere(mask), axis=0)
            label_positions[index + 1] = x, y
    for number, position in label_positions.items():
        _draw_number(image, position, number)
    return image


def _draw_number(image: Image.Image, center: tuple[float, float], number: int) -> None:
    ImageDraw.Draw(image).text(
        center,
        str(number),
        fill="white",
        font=ImageFont.load_default(FONT_SIZE),
        anchor="mm",
        stroke_width=2,
        stroke_fill="black",
    )
