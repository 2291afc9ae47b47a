"""The named objects of one scene, and their edits."""

from sago_ros.objects.membership import MembershipMixin
from sago_ros.objects.models import ModelMixin
from sago_ros.objects.outputs import OutputMixin
from sago_ros.objects.persistence import PersistenceMixin
from sago_ros.objects.poses import PoseMixin


class Objects(PersistenceMixin, MembershipMixin, PoseMixin, OutputMixin, ModelMixin):
    """The named objects of a scene, with poses, edits, undo, saving and export.

    A Gaussian belongs to at most one object. An edit that raises an error changes nothing.
    Iteration yields the names; `objects[name]` is a `SceneObject`.

    Args:
        scene: The scene. It is never modified.
        device: Where to render: "auto", "cpu" or "cuda".

    Attributes:
        original: The scene without edits.
        device: As the argument.
        up: [3], the scene's up axis, or None if it is to be estimated.
        history: The states that `undo` and `redo` move between.
    """
