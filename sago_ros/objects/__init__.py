"""Named objects: keeping, editing, saving and exporting them."""

from sago_ros.interfaces import Selection
from sago_ros.objects.objects import Objects
from sago_ros.objects.state import Attachment, SceneObject

__all__ = ["Attachment", "Objects", "SceneObject", "Selection"]
