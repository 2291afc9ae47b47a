"""The contact sheet: each view with SAM2's candidates and the estimate, and the result."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.masks import dilate
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.percentiles import compute_percentiles
from sago_ros.interfaces import CANDIDATE_COUNT, Renderer
from sago_ros.render import View
from sago_ros.result import Result, ViewResult
from sago_ros.scene import Scene
from sago_ros.utils.files import write_atomically

# Lengths are in pixels.
TILE_SIDE = 256  # the height of a row's images
GAP = 6
CAPTION_HEIGHT = 26
MASK_OPACITY = 51  # out of 255
BACKGROUND_COLOR = (24, 26, 30)
TEXT_COLOR = (235, 235, 235)
MASK_COLOR = (0, 230, 160)
PROMPT_COLOR = (255, 220, 0)
NEGATIVE_POINT_COLOR = (240, 80, 60)
DRONE_COLORS = (255, 140, 25), (50, 180, 255)
UNUSED_MASK_COLOR = (110, 114, 122)
PROMPT_CAPTION = (
    "The prompt and its mask | SAM2's candidates | the estimate, from here and from above"
)

CaptionedImage = tuple[str, Image.Image]  # a caption, and the image below it


def draw_sheet(result: Result, scene: Scene, renderer: Renderer) -> Image.Image:
    """Draw the contact sheet of a result.

    It has a row for the prompt view, a row for each drone, and a row that shows the object alone
    from four sides. Each view is drawn with its mask, SAM2's candidates and the estimate after it.

    Args:
        result: The result to draw.
        scene: The scene that was segmented, such as `Segmenter.scene`.
        renderer: A renderer of `scene` that returns numpy arrays, such as `Segmenter.renderer`.

    Returns:
        An RGB image, whose size depends on the number of views.

    Raises:
        IndexError: If `result` has indices beyond the Gaussians of `scene`.
    """
    rows = [(PROMPT_CAPTION, draw_views([result.prompted]))]
    for drone in result.drones:
        caption = format_drone_caption(drone.name, drone.stopped, len(drone.views))
        rows.append((caption, draw_views(drone.views)))
    object_row = draw_object(
        scene=scene,
        renderer=renderer,
        indices=result.indices,
        camera=result.prompted.camera,
        up=result.up,
        confidence=result.confidence,
    )
    return stack_rows([*rows, object_row])


def draw_views(views: Sequence[ViewResult]) -> Image.Image:
    images = []
    for view in views:
        images += [draw_view(view), _draw_candidates(view), _draw_estimate(view)]
    return _stack_horizontally(images)


def draw_view(view: ViewResult) -> Image.Image:
    """Draw the view's image with its mask tinted and outlined, and its prompt marked."""
    camera = view.camera
    scale = min(TILE_SIDE / camera.height, 3 * TILE_SIDE / camera.width)
    size = (max(1, round(camera.width * scale)), max(1, round(camera.height * scale)))
    image = Image.fromarray(view.picture).resize(size, Image.Resampling.BOX)
    mask = np.array(Image.fromarray(view.mask).resize(size))
    image.paste(MASK_COLOR, mask=Image.fromarray(mask * np.uint8(MASK_OPACITY)))
    image.paste(MASK_COLOR, mask=Image.fromarray(dilate(mask, 2) & ~mask))
    if view.prompt:
        draw = ImageDraw.Draw(image)
        for points, color in (
            (view.prompt.points, PROMPT_COLOR),
            (view.prompt.negative_points, NEGATIVE_POINT_COLOR),
        ):
            for x, y in np.reshape(points, (-1, 2)) * scale:
                draw.ellipse((x - 4, y - 4, x + 4, y + 4), fill=color, outline="black")
        if view.prompt.box:
            box = [value * scale for value in view.prompt.box]
            draw.rectangle(box, outline=PROMPT_COLOR, width=2)
    return image


def draw_object(
    scene: Scene,
    renderer: Renderer,
    indices: np.ndarray,
    camera: Camera,
    up: np.ndarray,
    confidence: float,
) -> CaptionedImage:
    """Draw the Gaussians at `indices` alone, from the side of `camera` and three others."""
    means = scene.gather_column("means", indices)
    center = np.percentile(means, (1, 99), axis=0).mean(axis=0)
    max_scales = scene.gather_column("scales", indices).max(axis=1)
    distances = np.linalg.norm(means - center, axis=1) + max_scales
    radius = np.percentile(distances, 99)
    orbit = Orbit.from_eye(camera.position, center, up)
    cameras = [
        orbit.make_camera(center, 3.2 * radius, yaw, pitch=25, fov=40, side=TILE_SIDE)
        for yaw in range(0, 360, 90)
    ]
    views = [View(each, indices, background=0.35) for each in cameras]
    images = [Image.fromarray(image.colour) for image in renderer.render(views)]
    caption = f"Result: {len(indices):,} Gaussians, confidence {confidence:.2f}"
    return caption, _stack_horizontally(images)


def stack_rows(rows: Sequence[CaptionedImage]) -> Image.Image:
    width = max(image.width for _, image in rows) + 2 * GAP
    height = sum(CAPTION_HEIGHT * bool(caption) + image.height + GAP for caption, image in rows)
    sheet = Image.new("RGB", (width, height), BACKGROUND_COLOR)
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(15)
    top = 0
    for caption, image in rows:
        if caption:
            draw.text((GAP, top + 4), caption, TEXT_COLOR, font)
            top += CAPTION_HEIGHT
        sheet.paste(image, (GAP, top))
        top += image.height + GAP
    return sheet


def format_drone_caption(name: str, stop_reason: str, view_count: int) -> str:
    if stop_reason:
        return f"The {name} drone stopped: {stop_reason}"
    return f"The {name} drone" + ("" if view_count else " was not needed")


def save_image(image: Image.Image, path: str | os.PathLike[str], overwrite: bool) -> None:
    with write_atomically(path, overwrite) as file:
        image.save(file, "PNG", compress_level=3)


def _draw_candidates(view: ViewResult) -> Image.Image:
    """Draw a column of masks for each prompt, with the applied mask highlighted."""
    side = TILE_SIDE // CANDIDATE_COUNT
    column_count = math.ceil(len(view.candidates) / CANDIDATE_COUNT)
    image = Image.new("RGB", (side * column_count, TILE_SIDE))
    for index, mask in enumerate(view.candidates):
        stride = max(len(mask) // side, 1)
        thumbnail = Image.fromarray(mask[::stride, ::stride])
        thumbnail = ImageOps.pad(thumbnail, (side - 2, side - 2), Image.Resampling.NEAREST)
        column, row = divmod(index, CANDIDATE_COUNT)
        color = MASK_COLOR if index == view.mask_index else UNUSED_MASK_COLOR
        image.paste(color, (column * side + 1, row * side + 1), thumbnail)
    return image


def _draw_estimate(view: ViewResult) -> Image.Image:
    """Draw a front view of the estimate's points, and a top view below it."""
    side = TILE_SIDE // 2
    points = view.estimate_points @ view.camera.rotation
    masks = np.zeros((2, side, side), bool)
    if len(points):
        low, high = compute_percentiles(points, 0.2, 99.8)
        scaled = (points - (low + high) / 2) * 0.9 / ((high - low).max() or 1) + 0.5
        is_inside = ((scaled >= 0) & (scaled < 1)).all(axis=1)
        x, y, z = (scaled[is_inside] * (side - 1)).astype(int).T
        masks[0, y, x] = True
        masks[1, side - 1 - z, x] = True
    image = Image.new("RGB", (side, TILE_SIDE))
    image.paste(TEXT_COLOR, mask=Image.fromarray(dilate(masks.reshape(TILE_SIDE, side), 1)))
    return image


def _stack_horizontally(images: Sequence[Image.Image]) -> Image.Image:
    width = max(1, sum(image.width + GAP for image in images) - GAP)
    height = max((image.height for image in images), default=1)
    stacked = Image.new("RGB", (width, height), BACKGROUND_COLOR)
    left = 0
    for image in images:
        stacked.paste(image, (left, 0))
        left += image.width + GAP
    return stacked
