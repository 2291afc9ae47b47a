"""Export of Gaussians as a scene file, a list of indices, a mask or a turntable animation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from sago_ros.assets.trim import trim_gaussians
from sago_ros.errors import OutputError
from sago_ros.geometry.camera import Camera, make_pose
from sago_ros.geometry.orbit import Orbit
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import Renderer
from sago_ros.io import WRITERS, save_scene
from sago_ros.objects.measure import compute_box_center
from sago_ros.render import View, make_renderer
from sago_ros.render.subset import GaussianSubset
from sago_ros.scene import Scene
from sago_ros.scene.editing import transform_scene
from sago_ros.utils.files import check_writable, write_atomically
from sago_ros.utils.progress import show_progress

SUFFIXES = (*WRITERS, ".npy", ".txt", ".png", ".gif")
TRIM_SUFFIXES = (*WRITERS, ".gif")
TURNTABLE_FRAME_COUNT = 36
TURNTABLE_FRAME_DURATION_MS = 100
TURNTABLE_SIDE = 384  # in pixels
TURNTABLE_DISTANCE = 3.2  # in bounding radii
TURNTABLE_PITCH_DEGREES = 20
TURNTABLE_FOV_DEGREES = 40
TURNTABLE_BACKGROUND = 0.35  # a gray level from 0 to 1


def render_mask(renderer: Renderer, camera: Camera, indices: np.ndarray) -> np.ndarray:
    """Return [H, W] bool: the pixels in which the Gaussians at `indices` are not occluded."""
    return renderer.render([View(camera, marked_indices=indices)])[0].marked_mask


@dataclass(frozen=True, eq=False)
class ExportSource:
    """The Gaussians to export. The callbacks defer work that only some formats need."""

    indices: np.ndarray
    up: np.ndarray  # [3]
    get_gaussians: Callable[[], Scene]  # those at `indices`
    get_renderer: Callable[[], Renderer]  # of the whole scene

    def transformed(self, similarity: Similarity) -> ExportSource:
        return replace(
            self,
            up=similarity.rotate_directions(self.up),
            get_gaussians=lambda: transform_scene(self.get_gaussians(), similarity.matrix),
        )

    def trimmed(self) -> ExportSource:
        return replace(self, get_gaussians=lambda: trim_gaussians(self.get_gaussians(), self.up))

    def write_file(
        self,
        path: Path,
        upright: np.ndarray | None,
        camera: Camera | None,
        overwrite: bool,
        spz_axes: str | None,
        trim: bool = False,
    ) -> None:
        """Write the format that the suffix of `path` selects. See `Objects.export`."""
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise OutputError(f"Cannot write {path}: the suffix must be {', '.join(SUFFIXES)}.")
        if (camera is None) == (suffix == ".png"):
            raise OutputError(f"Cannot write {path}: a .png needs `camera`, and others take none.")
        if upright is not None and suffix not in WRITERS:
            raise OutputError(f"Cannot write {path}: `upright` is only for {', '.join(WRITERS)}.")
        if trim and suffix not in TRIM_SUFFIXES:
            raise OutputError(
                f"Cannot write {path}: `trim` is only for {', '.join(TRIM_SUFFIXES)}."
            )
        if not len(self.indices):
            raise OutputError(f"Cannot write {path}: there is no Gaussian to export.")
        check_writable(path, overwrite)
        source = self.trimmed() if trim else self
        if suffix in WRITERS:
            scene = source.get_gaussians()
            if upright is not None:
                scene = _center_and_align(scene, self.up, upright)
            save_scene(scene, path, overwrite, spz_axes)
            return
        with write_atomically(path, overwrite) as file:
            if camera:
                mask = render_mask(self.get_renderer(), camera, self.indices)
                Image.fromarray(mask * np.uint8(255)).save(file, "PNG")
            elif suffix == ".gif":
                frames = _render_turntable(source.get_gaussians(), self.up)
                frames[0].save(
                    file,
                    "GIF",
                    save_all=True,
                    append_images=frames[1:],
                    duration=TURNTABLE_FRAME_DURATION_MS,
                    loop=0,
                )
            elif suffix == ".npy":
                np.save(file, self.indices)
            else:
                file.write(("\n".join(map(str, self.indices.tolist())) + "\n").encode())


def _center_and_align(scene: Scene, up: np.ndarray, target_up: np.ndarray) -> Scene:
    rotation = Rotation.align_vectors([target_up], [up])[0].as_matrix()
    rotated_means = scene.means[scene.sample_indices(100_000)] @ rotation.T
    return transform_scene(scene, make_pose(rotation, -compute_box_center(rotated_means)))


def _render_turntable(scene: Scene, up: np.ndarray) -> list[Image.Image]:
    sample = GaussianSubset.from_scene(scene, scene.sample_indices(10_000))
    center, radius = sample.compute_bounding_sphere()
    orbit = Orbit.from_eye(center + 1, center, up)
    renderer = make_renderer(scene, "cpu")
    frames = []
    for frame_index in show_progress(range(TURNTABLE_FRAME_COUNT), "Rendering"):
        camera = orbit.make_camera(
            center,
            TURNTABLE_DISTANCE * radius,
            360 * frame_index / TURNTABLE_FRAME_COUNT,
            TURNTABLE_PITCH_DEGREES,
            TURNTABLE_FOV_DEGREES,
            TURNTABLE_SIDE,
        )
        (image,) = renderer.render([View(camera, background=TURNTABLE_BACKGROUND)])
        frames.append(Image.fromarray(image.colour).quantize(method=Image.Quantize.FASTOCTREE))
    return frames
