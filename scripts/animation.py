"""Render the README's animation from a real segmentation of the demo scene.

usage: python scripts/animation.py docs/demo.gif
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sago_ros import Segmenter, View
from sago_ros.geometry.orbit import Orbit
from sago_ros.scene.demo import build_demo
from sago_ros.sheet import BACKGROUND_COLOR, PROMPT_COLOR, TEXT_COLOR, draw_view

WIDTH = 480
HEIGHT = 320
CAPTION_HEIGHT = 30
BACKGROUND_GRAY = 0.1


def iterate_frames():
    """Yield each frame's image, caption and duration in milliseconds."""
    demo = build_demo()
    segmenter = Segmenter(demo.scene)
    prompt = demo.make_box_prompt("mug")
    result = segmenter.segment(demo.camera, prompt)

    def render_image(camera, indices=None):
        (image,) = segmenter.renderer.render([View(camera, indices, BACKGROUND_GRAY)])
        return Image.fromarray(image.colour)

    camera = demo.camera.fitted(WIDTH)
    top_left, bottom_right = np.reshape(prompt.reproject(demo.camera, camera).box, (2, 2))
    for fraction in np.linspace(0, 1, 9):
        image = render_image(camera)
        box = [*top_left, *top_left + fraction * (bottom_right - top_left)]
        ImageDraw.Draw(image).rectangle(box, outline=PROMPT_COLOR, width=2)
        yield image, "Draw a box", 700 if fraction in (0, 1) else 50
    yield draw_view(result.prompted), "SAM2 finds the mug", 1200
    for drone in result.drones:
        for view in drone.views:
            yield draw_view(view), "A drone looks from another side", 1200
    orbit = Orbit.from_eye(camera.position, result.centroid, result.up)
    for yaw in range(0, 360, 12):
        camera = orbit.make_camera(result.centroid, 0.28, yaw, 25, 40, HEIGHT)
        yield render_image(camera, result.indices), f"Its {len(result.indices):,} Gaussians", 90


def add_caption(image, caption):
    frame = Image.new("RGB", (WIDTH, HEIGHT + CAPTION_HEIGHT), (round(255 * BACKGROUND_GRAY),) * 3)
    frame.paste(image, ((WIDTH - image.width) // 2, (HEIGHT - image.height) // 2))
    draw = ImageDraw.Draw(frame)
    draw.rectangle((0, HEIGHT, *frame.size), BACKGROUND_COLOR)
    center = WIDTH / 2, HEIGHT + CAPTION_HEIGHT / 2
    draw.text(center, caption, fill=TEXT_COLOR, font=ImageFont.load_default(16), anchor="mm")
    return frame.quantize(128, Image.Quantize.FASTOCTREE)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_path")
    output_path = parser.parse_args().output_path
    images, captions, durations = zip(*iterate_frames(), strict=True)
    first, *others = map(add_caption, images, captions)
    first.save(output_path, save_all=True, append_images=others, duration=durations, loop=0)


if __name__ == "__main__":
    main()
