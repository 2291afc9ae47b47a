"""The methods of `Objects` that get and set absolute poses, and attach objects to frames."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.errors import ObjectError
from sago_ros.geometry.camera import make_pose
from sago_ros.objects.arguments import ROUNDING_TOLERANCE, parse_pose
from sago_ros.objects.state import Attachment, SceneObject, normalize_name
from sago_ros.objects.transforms import Motion, TransformMixin


class PoseMixin(TransformMixin):
    def get_pose(self, name: str) -> np.ndarray:
        """Return the rigid transform [4, 4] from the frame of the object `name` to the scene.

        The frame is that of the object's bounding box when it was kept, and is fixed to its
        Gaussians from then on. An attached object has the pose at which it was attached.

        Raises:
            ObjectError: There is no such object.
        """
        return self[name].pose.copy()

    def set_pose(
        self,
        name: str,
        pose: ArrayLike,
        *,
        expected_revision: int | None = None,
        fill: bool = False,
    ) -> None:
        """Move an object to an absolute pose. Setting its current pose changes nothing.

        Args:
            name: The object.
            pose: [4, 4] rigid transform from its frame to the scene, in the scene's unit.
            expected_revision: The result of `get_revision` that `pose` is based on, if any.
            fill: As in `move`.

        Raises:
            RevisionError: The object has changed since `expected_revision`.
            ObjectError: There is no such object, it is attached, or `pose` is not rigid.
        """
        self.check_revision(name, expected_revision)
        self.set_poses({name: pose}, fill=fill)

    def set_poses(
        self,
        poses: Mapping[str, ArrayLike],
        *,
        expected_revisions: Mapping[str, int] | None = None,
        fill: bool = False,
    ) -> None:
        """Call `set_pose` for all objects in `poses` or for none, as one undo step.

        Args:
            poses: [4, 4] for each object's name.
            expected_revisions: For the names of any objects.
            fill: As in `move`.

        Raises:
            RevisionError, ObjectError: As in `set_pose`.
        """
        for name, expected_revision in (expected_revisions or {}).items():
            self.check_revision(name, expected_revision)
        motions = {}
        for name, values in poses.items():
            target = self._get_detached(name)
            pose = parse_pose(values, "pose")
            if not _is_same_pose(pose, target.pose):
                motions[target.name] = _create_motion(target, pose)
        if motions:
            subject = next(iter(motions)) if len(motions) == 1 else f"{len(motions)} objects"
            self._commit_motions(f"move {subject}", list(motions.values()), fill)

    def attach(self, name: str, frame: str, frame_pose: ArrayLike) -> None:
        """Record that a moving frame, such as a gripper's, carries an object.

        Its Gaussians and its pose stay as they are until `detach`. Attaching it to the same frame
        again changes nothing.

        Args:
            name: The object.
            frame: The frame's name.
            frame_pose: [4, 4] rigid transform from that frame to the scene, in the scene's unit.

        Raises:
            ObjectError: There is no such object, it is attached to another frame, `frame` is not a
                valid name, or `frame_pose` is not rigid.
        """
        frame = normalize_name(frame)
        scene_to_frame = _invert_pose(parse_pose(frame_pose, "frame_pose"))
        attachment = self[name].attachment
        if attachment and attachment.frame == frame:
            return
        target = self._get_detached(name)
        attached = replace(target, attachment=Attachment(frame, scene_to_frame @ target.pose))
        self._commit_state(f"attach {target.name}", self._state.with_replaced(attached))

    def detach(self, name: str, frame_pose: ArrayLike | None = None, *, fill: bool = False) -> None:
        """Release an attached object, and move it to where its frame has carried it.

        Args:
            name: The object.
            frame_pose: [4, 4], the frame's current pose, as in `attach`. The default leaves the
                object where it was attached.
            fill: As in `move`.

        Raises:
            ObjectError: There is no such object, it is not attached, or `frame_pose` is not rigid.
        """
        target = self[name]
        if not target.attachment:
            raise ObjectError(f"{target.name!r} is not attached.")
        detached = replace(target, attachment=None)
        with self.group_edits(f"detach {target.name}"):
            self._commit_state("", self._state.with_replaced(detached))
            if frame_pose is not None:
                pose = parse_pose(frame_pose, "frame_pose") @ target.attachment.pose
                self.set_pose(name, pose, fill=fill)


def _invert_pose(pose: np.ndarray) -> np.ndarray:
    return make_pose(pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3])


def _is_same_pose(pose: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two poses differ by rounding at most, as after a conversion to a message."""
    tolerance = np.full((4, 4), ROUNDING_TOLERANCE)
    tolerance[:, 3] *= np.abs(other[:3, 3]).max()
    return bool((np.abs(pose - other) <= tolerance).all())


def _create_motion(target: SceneObject, pose: np.ndarray) -> Motion:
    rotation = pose[:3, :3] @ target.pose[:3, :3].T
    similarity = make_pose(rotation, pose[:3, 3] - rotation @ target.pose[:3, 3])
    moved = Motion.from_similarity(target, similarity).result
    return Motion(replace(moved, pose=pose, scale=target.scale), similarity)
