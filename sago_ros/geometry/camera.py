"""Cameras in optical frames: x right, y down, z forward, pixel centers at +0.5."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.errors import CameraError
from sago_ros.geometry.lens import Lens

MAX_IMAGE_SIDE = 16384
RIGID_TOLERANCE = 2e-3  # accepts a rotation that was typed with three decimals
MAX_SLOPE = 4  # of a pinhole that approximates a fisheye: 76 degrees off its axis


def normalize(vector: ArrayLike) -> np.ndarray:
    vector = np.asarray(vector, float)
    return vector / np.linalg.norm(vector)


def orthonormalize(axis: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return the unit vector orthogonal to the unit `axis` that is nearest to `direction`."""
    projection = direction - (direction @ axis) * axis
    if np.linalg.norm(projection) <= 1e-6 * np.linalg.norm(direction):
        projection = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
    return normalize(projection)


def make_pose(rotation: ArrayLike, position: ArrayLike) -> np.ndarray:
    """Return the homogeneous transform [4, 4]."""
    return np.vstack(
        [np.column_stack([np.asarray(rotation), np.asarray(position)]), (0, 0, 0, 1.0)]
    )


def sample_box_outline(box: Sequence[float]) -> np.ndarray:
    """Sample pixels [N, 2] along the edges of a box (x0, y0, x1, y1), which distortion bends."""
    x0, y0, x1, y1 = box
    corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    return np.linspace(corners, np.roll(corners, -1, axis=0), 17).reshape(-1, 2)


def has_same_aspect_ratio(size: Sequence[int], other: Sequence[int]) -> bool:
    """Return whether two image sizes have the same aspect ratio, up to rounding."""
    width, height = size
    other_width, other_height = other
    return abs(width * other_height - height * other_width) <= 2 * max(*size, *other)


@dataclass(frozen=True, eq=False)
class Camera:
    """A calibrated camera with an optical frame: x right, y down, z forward.

    Pixel centers are at +0.5, as in COLMAP, so the top left corner of the image is (0, 0).

    Args:
        width: The image width in pixels, from 1 to 16,384.
        height: The image height in pixels, from 1 to 16,384.
        fx: The horizontal focal length in pixels.
        fy: The vertical focal length in pixels.
        cx: The x coordinate of the principal point in pixels.
        cy: The y coordinate of the principal point in pixels.
        camera_to_world: [4, 4] rigid transform from the optical frame to the scene's coordinates,
            in the scene's unit. It is stored as a read-only float64 copy.
        distortion: OpenCV's k1, k2, p1, p2, k3, k4, k5 and k6, or the first few.
        fisheye: If true, `distortion` is k1 to k4 of OpenCV's equidistant model.

    Raises:
        CameraError: If a value is out of range or not finite, or the pose is not rigid.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    camera_to_world: np.ndarray
    distortion: tuple[float, ...] = ()
    fisheye: bool = False

    def __post_init__(self) -> None:
        try:
            sides = np.array([self.width, self.height], float).reshape(2)
            intrinsics = np.array([self.fx, self.fy, self.cx, self.cy], float).reshape(4)
            pose = np.array(self.camera_to_world, float)
            coefficients = np.array(self.distortion, float).ravel()
        except (TypeError, ValueError, OverflowError) as error:
            raise CameraError("The camera's size, intrinsics and pose must be numbers.") from error
        if not ((sides >= 1) & (sides <= MAX_IMAGE_SIDE) & (sides == sides.round())).all():
            raise CameraError(
                f"The camera's image is {self.width} x {self.height}: each side must be "
                f"a whole number of pixels from 1 to {MAX_IMAGE_SIDE}."
            )
        if not (np.isfinite(intrinsics).all() and (intrinsics[:2] > 0).all()):
            raise CameraError(
                "The camera is not calibrated: fx and fy must be positive and cx and cy finite, "
                f"but they are {', '.join(f'{value:g}' for value in intrinsics)}."
            )
        if self.fisheye not in (True, False):
            raise CameraError(f"`fisheye` must be true or false, but is {self.fisheye!r}.")
        coefficients = np.trim_zeros(coefficients, "b")
        max_count = 4 if self.fisheye else 8
        if len(coefficients) > max_count or not np.isfinite(coefficients).all():
            raise CameraError(
                f"`distortion` must be at most {max_count} finite numbers, "
                f"but is {coefficients.tolist()!s:.200}."
            )
        check_rigid(pose, "The camera's pose")
        pose.flags.writeable = False
        fx, fy, cx, cy = intrinsics.tolist()
        normalized = {
            "width": int(sides[0]),
            "height": int(sides[1]),
            "fx": fx,
            "fy": fy,
            "cx": cx,
            "cy": cy,
            "camera_to_world": pose,
            "distortion": tuple(coefficients.tolist()),
            "fisheye": bool(self.fisheye),
        }
        for name, value in normalized.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_look_at(
        cls,
        eye: ArrayLike,
        target: ArrayLike,
        up: ArrayLike,
        fov_degrees: float = 60.0,
        width: int = 1280,
        height: int = 720,
    ) -> Camera:
        """Return a pinhole camera with square pixels and a centered principal point.

        Args:
            eye: [3] position of the camera, in the scene's coordinates.
            target: [3] point that projects to the center of the image.
            up: [3] direction that points up in the image, of any length.
            fov_degrees: The horizontal field of view, between 0 and 180.
            width: The image width in pixels.
            height: The image height in pixels.

        Raises:
            CameraError: If `eye` equals `target`, or a value is out of range or not finite.
        """
        direction = np.subtract(target, eye, dtype=float)
        if not (np.isfinite(direction).all() and direction.any()):
            raise CameraError(
                "The camera's position and target must be finite and must differ, "
                f"but are {eye!s} and {target!s}."
            )
        if not 0 < fov_degrees < 180:
            raise CameraError(
                f"The field of view must be between 0 and 180 degrees, but is {fov_degrees}."
            )
        forward = normalize(direction)
        down = orthonormalize(forward, -np.asarray(up, float))
        pose = make_pose(np.column_stack([np.cross(down, forward), down, forward]), eye)
        focal = width / 2 / np.tan(np.radians(fov_degrees) / 2)
        return cls(width, height, focal, focal, width / 2, height / 2, pose)

    @property
    def position(self) -> np.ndarray:
        """[3], the optical center in the scene's coordinates."""
        return self.camera_to_world[:3, 3]

    @property
    def rotation(self) -> np.ndarray:
        """[3, 3]; its columns are the camera's right, down and forward in the world."""
        return self.camera_to_world[:3, :3]

    @property
    def lens(self) -> Lens | None:
        """The distortion model, or None for a pinhole camera."""
        return Lens(self.distortion, self.fisheye) if self.distortion or self.fisheye else None

    def resized(self, width: int, height: int) -> Camera:
        """Return the same view at another resolution."""
        x_scale = width / self.width
        y_scale = height / self.height
        return replace(
            self,
            width=width,
            height=height,
            fx=self.fx * x_scale,
            fy=self.fy * y_scale,
            cx=self.cx * x_scale,
            cy=self.cy * y_scale,
        )

    def to_pinhole(self, box: Sequence[float] | None = None) -> Camera:
        """Return a camera without distortion that covers this one's image, or `box` of it."""
        if not self.lens:
            return self
        x0, y0, x1, y1 = box or (0, 0, self.width, self.height)
        pixels = np.mgrid[x0:x1:33j, y0:y1:33j].reshape(2, -1).T
        rays = self.compute_rays(pixels)
        forward = rays[len(rays) // 2]
        if np.isnan(forward).any():
            raise CameraError("The camera's distortion is not invertible inside its image.")
        down = orthonormalize(forward, self.rotation[:, 1])
        rotation = np.column_stack([np.cross(down, forward), down, forward])
        local_points = rays[~np.isnan(rays[:, 0])] @ rotation
        slopes = (local_points[:, :2] / local_points[:, 2:].clip(1e-9)).clip(-MAX_SLOPE, MAX_SLOPE)
        low = slopes.min(axis=0)
        high = slopes.max(axis=0)
        max_side = min(MAX_IMAGE_SIDE - 4, 2 * max(self.width, self.height))
        focal = min(self.fx, max_side / ((high - low).max() + 1e-9))
        width, height = ((high - low) * focal).astype(int) + 3
        cx, cy = 1 - low * focal
        return Camera(width, height, focal, focal, cx, cy, make_pose(rotation, self.position))

    def fitted(self, side: int) -> Camera:
        """Return the same view with `side` pixels along its longer edge."""
        scale = side / max(self.width, self.height)
        return self.resized(max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def zoomed(self, center: np.ndarray, half_side: float, side: int) -> Camera:
        """Return a square crop of a pinhole's image, resampled to `side` pixels.

        `center` [2] and `half_side` are in this camera's pixels. The crop may exceed the image.
        """
        zoom = side / (2 * half_side)
        cx, cy = (np.array([self.cx, self.cy]) - center + half_side) * zoom
        return Camera(side, side, self.fx * zoom, self.fy * zoom, cx, cy, self.camera_to_world)

    def cropped(self, box: tuple[int, int, int, int]) -> Camera:
        """Return the camera of the crop `box` (x0, y0, x1, y1) of this one's image."""
        x0, y0, x1, y1 = box
        return replace(self, width=x1 - x0, height=y1 - y0, cx=self.cx - x0, cy=self.cy - y0)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels [N, 2] and depths [N] along z of the world `points` [N, 3].

        The pixel of a point is meaningful only if its depth is positive.
        """
        columns = points.T.astype(float, order="C")  # numpy is 3 times as fast in this layout
        columns -= self.position[:, None]
        local_points = (self.rotation.T @ columns).T
        return self._project_local(local_points), local_points[:, 2]

    def project_rays(self, rays: np.ndarray) -> np.ndarray:
        """Return the pixels [N, 2] of world directions [N, 3]; NaN outside the field of view."""
        local_points = rays @ self.rotation
        return self._project_local(
            local_points if self.lens else np.where(local_points[:, 2:] > 0, local_points, np.nan)
        )

    def compute_rays(self, pixels: np.ndarray) -> np.ndarray:
        """Return the world directions [N, 3] of `pixels` [N, 2]. They are not normalized."""
        offsets = (pixels - np.array([self.cx, self.cy])) / [self.fx, self.fy]
        lens = self.lens
        local_points = lens.undistort(offsets) if lens else np.insert(offsets, 2, 1, axis=1)
        return local_points @ self.rotation.T

    @np.errstate(divide="ignore", invalid="ignore")
    def _project_local(self, local_points: np.ndarray) -> np.ndarray:
        lens = self.lens
        offsets = lens.distort(local_points) if lens else local_points[:, :2] / local_points[:, 2:]
        return offsets * (self.fx, self.fy) + (self.cx, self.cy)

    def back_project(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Return the world points [N, 3] of `pixels` [N, 2] at `depth` [N] along z."""
        rays = self.compute_rays(pixels)
        return rays * (depth / (rays @ self.rotation[:, 2]))[:, None] + self.position

    def back_project_depth(self, depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the world points [N, 3] of the pixels of `depth` [H, W] in `mask` [H, W]."""
        return self.back_project(np.argwhere(mask)[:, ::-1] + 0.5, depth[mask])


def check_rigid(pose: np.ndarray, name: str) -> None:
    """Raise `CameraError` unless `pose` is a rigid 4 x 4 transform. `name` starts the message."""
    if pose.shape != (4, 4):
        raise CameraError(f"{name} must be a 4 x 4 matrix, not of shape {pose.shape}.")
    if not np.isfinite(pose).all():
        raise CameraError(f"{name} is not finite.")
    rotation = pose[:3, :3]
    if np.abs(pose[3] - [0, 0, 0, 1]).max() > RIGID_TOLERANCE:
        raise CameraError(f"{name} is not rigid: its last row must be 0, 0, 0, 1.")
    if np.abs(rotation.T @ rotation - np.eye(3)).max() > RIGID_TOLERANCE:
        raise CameraError(f"{name} is not rigid: it scales or shears.")
    if np.linalg.det(rotation) < 0:
        raise CameraError(f"{name} is not rigid: it mirrors.")
