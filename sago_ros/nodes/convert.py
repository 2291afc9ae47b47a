"""Conversions between the library's values and the public ROS messages.

ROS puts pixel centers at integers, and the library at +0.5.
"""

from __future__ import annotations

import array
from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from sago_msgs import msg
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import Image, PointCloud2, PointField
from shape_msgs.msg import Mesh, MeshTriangle, Plane
from std_msgs.msg import Header

from sago_ros.errors import CameraError, DepthError, PromptError, SagoError
from sago_ros.geometry.box import Box
from sago_ros.geometry.camera import make_pose
from sago_ros.geometry.prompt import MAX_POINTS, MAX_SCRIBBLE_POINTS, Pixels, Prompt
from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity, parse_quaternion
from sago_ros.nodes.camera_info import HALF_PIXEL
from sago_ros.render.subset import GaussianSubset
from sago_ros.scene.coordinates import choose_coordinate_dtype

FLOAT_TYPE_BY_SIZE = {4: PointField.FLOAT32, 8: PointField.FLOAT64}
NORMAL_FIELDS = ("normal_x", "normal_y", "normal_z")
MASK_DTYPES = {"mono8": "u1", "8UC1": "u1"}
DEPTH_DTYPES = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
COLOR_DTYPES = {"rgb8": "3u1", "bgr8": "3u1", "rgba8": "4u1", "bgra8": "4u1"}


def to_byte_array(values: np.ndarray) -> array.array:
    """rclpy copies an array.array whole, but anything else byte by byte."""
    content = array.array("B")
    content.frombytes(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return content


def to_xyz(vector: np.ndarray, message_type: type[Point | Vector3] = Point) -> Point | Vector3:
    x, y, z = map(float, vector)
    return message_type(x=x, y=y, z=z)


def from_xyz(message: Point | Vector3 | Quaternion) -> np.ndarray:
    return np.array([message.x, message.y, message.z])


def pose_to_message(pose: np.ndarray) -> Pose:
    x, y, z, w = Rotation.from_matrix(pose[:3, :3].copy()).as_quat().tolist()
    return Pose(position=to_xyz(pose[:3, 3]), orientation=Quaternion(x=x, y=y, z=z, w=w))


def pose_from_message(
    message: Pose | Transform, label: str, error_type: type[SagoError] = CameraError
) -> np.ndarray:
    """Return [4, 4]. `label` names the pose in an error message."""
    is_pose = isinstance(message, Pose)
    translation = from_xyz(message.position if is_pose else message.translation)
    quaternion = message.orientation if is_pose else message.rotation
    xyzw = np.append(from_xyz(quaternion), quaternion.w)
    if not np.isfinite([*translation, *xyzw]).all():
        raise error_type(f"{label} is not finite.")
    return make_pose(parse_quaternion(xyzw, f"{label} is not rigid", error_type), translation)


def pose_to_transform(header: Header, child_frame: str, pose: Pose) -> TransformStamped:
    translation = to_xyz(from_xyz(pose.position), Vector3)
    transform = Transform(translation=translation, rotation=pose.orientation)
    return TransformStamped(header=header, child_frame_id=child_frame, transform=transform)


def prompt_to_message(prompt: Prompt) -> msg.Prompt:
    def convert_pixels(pixels: Pixels) -> list[Point]:
        return [Point(x=x - HALF_PIXEL, y=y - HALF_PIXEL) for x, y in pixels]

    message = msg.Prompt(
        points=convert_pixels(prompt.points),
        box=[edge - HALF_PIXEL for edge in prompt.box or ()],
        negative_points=convert_pixels(prompt.negative_points),
        scribbles=[
            msg.Scribble(points=convert_pixels(scribble), negative=is_negative)
            for is_negative in (False, True)
            for scribble in (prompt.negative_scribbles if is_negative else prompt.scribbles)
        ],
        text=prompt.text,
    )
    if prompt.mask is not None:
        message.mask = image_to_message(Header(), prompt.mask * np.uint8(255), "mono8")
    return message


def prompt_from_message(message: msg.Prompt) -> Prompt:
    def convert_points(points: Sequence[Point], max_count: int = MAX_POINTS) -> Pixels:
        if len(points) > max_count:  # checked before the slow conversion
            raise PromptError(f"A prompt has at most {max_count:,} points, not {len(points):,}.")
        return [(point.x + HALF_PIXEL, point.y + HALF_PIXEL) for point in points]

    def convert_scribbles(negative: bool) -> list[Pixels]:
        scribbles = (each for each in message.scribbles if each.negative == negative)
        return [convert_points(scribble.points, MAX_SCRIBBLE_POINTS) for scribble in scribbles]

    return Prompt(
        points=convert_points(message.points),
        box=np.add(message.box, HALF_PIXEL),
        negative_points=convert_points(message.negative_points),
        scribbles=convert_scribbles(negative=False),
        negative_scribbles=convert_scribbles(negative=True),
        mask=_image_from_message(message.mask, MASK_DTYPES, "The mask", PromptError),
        text=message.text,
    )


def image_to_message(header: Header, pixels: np.ndarray, encoding: str) -> Image:
    height, width = pixels.shape[:2]
    return Image(
        header=header,
        width=width,
        height=height,
        encoding=encoding,
        step=pixels[0].nbytes,
        data=to_byte_array(pixels),
    )


def depth_from_message(image: Image) -> np.ndarray | None:
    """Return [H, W] in meters. Integers are millimeters, as in REP 118."""
    depth = _image_from_message(image, DEPTH_DTYPES, "The depth image", DepthError)
    return None if depth is None else depth / np.float32(1 if depth.dtype.kind == "f" else 1000)


def color_from_message(image: Image) -> np.ndarray | None:
    """Return [H, W, 3] in RGB order."""
    pixels = _image_from_message(image, COLOR_DTYPES, "The color image", DepthError)
    return None if pixels is None else pixels[..., [image.encoding.index(c) for c in "rgb"]]


def _image_from_message(
    image: Image, dtypes: dict[str, str], label: str, error_type: type[SagoError]
) -> np.ndarray | None:
    """Return [H, W, ...], or None for an empty image. `dtypes` has each encoding's pixel type."""
    if not (image.width or image.height or image.data):
        return None
    if image.encoding not in dtypes:
        raise error_type(
            f"{label} must be encoded as {' or '.join(dtypes)}, not {image.encoding!r:.40}."
        )
    dtype = np.dtype((">" if image.is_bigendian else "<") + dtypes[image.encoding])
    row_bytes = image.width * dtype.itemsize
    step = image.step or row_bytes
    if not (0 < row_bytes <= step and 0 < image.height * step <= len(image.data)):
        raise error_type(
            f"{label} has too few bytes for its {image.width} x {image.height} pixels."
        )
    return np.ndarray(
        (image.height, image.width), dtype, image.data, strides=(step, dtype.itemsize)
    )


def _create_cloud(
    header: Header, points: np.ndarray, names: Sequence[str], attributes: np.ndarray
) -> PointCloud2:
    """`points` [N, 3] are float64 where float32 is too coarse. `attributes` [N, K] are float32."""
    coordinates = points.astype(choose_coordinate_dtype(points), order="C")
    sizes = [coordinates.itemsize] * 3 + [4] * len(names)
    fields = [
        PointField(name=name, offset=sum(sizes[:index]), datatype=FLOAT_TYPE_BY_SIZE[size], count=1)
        for index, (name, size) in enumerate(zip(("x", "y", "z", *names), sizes, strict=True))
    ]
    data = np.hstack([coordinates.view(np.uint32), attributes.view(np.uint32)])
    return PointCloud2(
        header=header,
        height=1,
        width=len(points),
        fields=fields,
        point_step=sum(sizes),
        row_step=data.nbytes,
        data=to_byte_array(data),
        is_dense=True,
    )


def cloud_to_message(
    header: Header, gaussians: GaussianSubset | None, placement: Similarity, max_points: int
) -> PointCloud2:
    """Return evenly subsampled centers, with colors packed as PCL and RViz expect."""
    count = min(len(gaussians), max_points) if gaussians else 0
    points = np.zeros((count, 3))
    colors = np.zeros((count, 4), np.uint8)
    if gaussians:
        samples = np.arange(count) * len(gaussians) // count
        points = placement.transform_points(gaussians.means.take(samples, axis=0))
        colors[:, :3] = gaussians.colors.take(samples, axis=0)[:, ::-1]
    return _create_cloud(header, points, ["rgb"], colors.view("<f4"))


def mesh_to_message(vertices: np.ndarray, triangles: np.ndarray) -> Mesh:
    return Mesh(
        vertices=list(map(to_xyz, vertices)),
        triangles=[MeshTriangle(vertex_indices=row) for row in triangles.astype("u4", order="C")],
    )


def box_to_message(header: Header, box: Box) -> msg.OrientedBox:
    return msg.OrientedBox(
        header=header, pose=pose_to_message(box.pose), size=to_xyz(box.size, Vector3)
    )


def shape_to_message(header: Header, shape: Shape, brief: bool) -> msg.ObjectShape:
    """A `brief` message has no hull and no surface."""
    message = msg.ObjectShape(
        header=header,
        box_pose=pose_to_message(shape.box_pose),
        box_size=to_xyz(shape.box_size, Vector3),
        support=[] if shape.support is None else [Plane(coef=shape.support)],
    )
    if not brief:
        message.hull = mesh_to_message(shape.hull_vertices, shape.hull_triangles)
        normals = shape.surface_normals.astype("<f4", order="C")
        message.surface = _create_cloud(header, shape.surface_points, NORMAL_FIELDS, normals)
    return message
