"""Conversions between the library's values and the internal messages of `sago_msgs`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sago_msgs import msg, srv

from sago_ros.geometry.camera import Camera
from sago_ros.geometry.similarity import Similarity
from sago_ros.interfaces import (
    Addition,
    GaussianSelection,
    MaskChoice,
    MaskPrediction,
    ObjectEstimate,
    SegmentationRequest,
    Viewpoint,
    ViewRequest,
)
from sago_ros.nodes.convert import prompt_from_message, prompt_to_message
from sago_ros.render.view import View
from sago_ros.utils.indices import IndexArray, pack_indices, unpack_indices


@dataclass(frozen=True)
class RequestContext:
    """The goal and the scene that a call belongs to."""

    goal_id: str = ""
    revision: int = 0
    frame_id: str = ""
    placement: Similarity = field(default_factory=Similarity, compare=False)  # into that frame


def encode_context(context: RequestContext) -> msg.RequestContext:
    return msg.RequestContext(
        goal_id=context.goal_id,
        revision=context.revision,
        frame_id=context.frame_id,
        placement=encode_matrix(context.placement.matrix),
    )


def decode_context(message: msg.RequestContext) -> RequestContext:
    placement = Similarity(decode_matrix(message.placement))
    return RequestContext(message.goal_id, message.revision, message.frame_id, placement)


def encode_matrix(matrix: np.ndarray) -> np.ndarray:
    return matrix.astype(np.float64).ravel()


def decode_matrix(values: np.ndarray) -> np.ndarray:
    return np.reshape(values, (4, 4))


def encode_array(values: np.ndarray) -> msg.Array:
    message = msg.Array(dtype=values.dtype.str, shape=values.shape)
    flat = np.packbits(values) if values.dtype == bool else np.ravel(values)
    message.data.frombytes(flat.view(np.uint8).data)  # an assignment would copy it twice
    return message


def decode_array(message: msg.Array) -> np.ndarray:
    if np.dtype(message.dtype) == bool:
        flat = np.unpackbits(np.frombuffer(message.data, np.uint8)).view(bool)
    else:
        flat = np.frombuffer(message.data, message.dtype)
    return flat[: math.prod(message.shape)].reshape(message.shape)


def encode_indices(indices: IndexArray | None) -> msg.Array:
    return msg.Array() if indices is None else encode_array(pack_indices(indices))


def decode_indices(message: msg.Array) -> IndexArray:
    return unpack_indices(decode_array(message))


def decode_optional_indices(message: msg.Array) -> IndexArray | None:
    return decode_indices(message) if message.dtype else None


def encode_camera(camera: Camera) -> msg.Camera:
    return msg.Camera(
        width=camera.width,
        height=camera.height,
        intrinsics=np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float64),
        camera_to_world=encode_matrix(camera.camera_to_world),
        distortion=list(map(float, camera.distortion)),
        fisheye=bool(camera.fisheye),
    )


def decode_camera(message: msg.Camera) -> Camera:
    fx, fy, cx, cy = message.intrinsics
    return Camera(
        width=message.width,
        height=message.height,
        fx=fx,
        fy=fy,
        cx=cx,
        cy=cy,
        camera_to_world=decode_matrix(message.camera_to_world),
        distortion=tuple(message.distortion),
        fisheye=message.fisheye,
    )


def encode_view(view: View) -> msg.ViewRequest:
    return msg.ViewRequest(
        camera=encode_camera(view.camera),
        indices=encode_indices(view.indices),
        marked_indices=encode_indices(view.marked_indices),
        background=float(view.background),
        near=float(view.near),
        color_only=view.color_only,
    )


def decode_view(message: msg.ViewRequest) -> View:
    return View(
        camera=decode_camera(message.camera),
        indices=decode_optional_indices(message.indices),
        marked_indices=decode_optional_indices(message.marked_indices),
        background=message.background,
        near=message.near,
        color_only=message.color_only,
    )


def encode_view_request(request: ViewRequest) -> msg.ViewRequest:
    message = encode_view(request.view)
    message.prompts = list(map(prompt_to_message, request.prompts))
    message.drone = request.drone
    message.use_memory = request.use_memory
    return message


def decode_view_request(message: msg.ViewRequest) -> ViewRequest:
    return ViewRequest(
        view=decode_view(message),
        prompts=tuple(map(prompt_from_message, message.prompts)),
        drone=message.drone,
        use_memory=message.use_memory,
    )


def encode_viewpoint(viewpoint: Viewpoint) -> msg.ViewRequest:
    return msg.ViewRequest(drone=viewpoint.drone, camera=encode_camera(viewpoint.camera))


def decode_viewpoint(message: msg.ViewRequest) -> Viewpoint:
    return Viewpoint(message.drone, decode_camera(message.camera))


def encode_choice(choice: MaskChoice | None) -> list[int]:
    return [choice.view_index, choice.mask_index] if choice else []


def decode_choice(values: Sequence[int]) -> MaskChoice | None:
    return MaskChoice(*values) if len(values) else None


def encode_predictions(predictions: Sequence[MaskPrediction]) -> dict[str, list[msg.Array]]:
    """Return the fields `masks` and `scores`."""
    return {
        "masks": [encode_array(prediction.masks) for prediction in predictions],
        "scores": [encode_array(prediction.scores) for prediction in predictions],
    }


def decode_predictions(
    message: srv.PredictMasks.Response | srv.UpdateFilter.Request,
) -> list[MaskPrediction]:
    return [
        MaskPrediction(decode_array(masks), decode_array(scores))
        for masks, scores in zip(message.masks, message.scores, strict=True)
    ]


def encode_estimate(estimate: ObjectEstimate) -> msg.ObjectEstimate:
    return msg.ObjectEstimate(
        center=estimate.center.astype(np.float64),
        radius=float(estimate.radius),
        count=estimate.count,
        confidence=float(estimate.confidence),
        expected_iou=float(estimate.expected_iou),
        points=encode_array(estimate.points),
        uncertain_points=encode_array(estimate.uncertain_points),
        background_points=encode_array(estimate.background_points),
        choice=encode_choice(estimate.choice),
    )


def decode_estimate(message: msg.ObjectEstimate) -> ObjectEstimate:
    return ObjectEstimate(
        center=message.center,
        radius=message.radius,
        count=message.count,
        confidence=message.confidence,
        expected_iou=message.expected_iou,
        points=decode_array(message.points),
        uncertain_points=decode_array(message.uncertain_points),
        background_points=decode_array(message.background_points),
        choice=decode_choice(message.choice),
    )


def encode_selection(selection: GaussianSelection) -> msg.GaussianSelection:
    additions = selection.additions
    return msg.GaussianSelection(
        indices=encode_indices(selection.indices),
        prompted_indices=encode_indices(selection.prompted_indices),
        up=selection.up.astype(np.float64),
        confidence=float(selection.confidence),
        added_indices=[encode_indices(addition.indices) for addition in additions],
        clicked_indices=[encode_indices(addition.clicked_indices) for addition in additions],
        previous_confidences=[float(addition.previous_confidence) for addition in additions],
    )


def decode_selection(message: msg.GaussianSelection) -> GaussianSelection:
    additions = map(
        Addition,
        map(decode_indices, message.added_indices),
        map(decode_indices, message.clicked_indices),
        message.previous_confidences,
    )
    return GaussianSelection(
        indices=decode_indices(message.indices),
        prompted_indices=decode_indices(message.prompted_indices),
        up=message.up,
        confidence=message.confidence,
        additions=tuple(additions),
    )


def encode_segmentation_request(request: SegmentationRequest) -> srv.StartGoal.Request:
    return srv.StartGoal.Request(
        camera=encode_camera(request.camera),
        prompt=prompt_to_message(request.prompt),
        method=request.method,
        resolution=request.resolution,
        up=request.up.astype(np.float64),
        refines=[encode_selection(request.refines)] if request.refines else [],
        max_size=float(request.max_size or 0),
    )


def decode_segmentation_request(message: srv.StartGoal.Request) -> SegmentationRequest:
    return SegmentationRequest(
        camera=decode_camera(message.camera),
        prompt=prompt_from_message(message.prompt),
        method=message.method,
        resolution=message.resolution,
        up=message.up,
        refines=next(map(decode_selection, message.refines), None),
        max_size=message.max_size or None,
    )
