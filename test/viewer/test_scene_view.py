import numpy as np
from helpers import make_random_scene, make_selection

from sago_ros import Objects
from sago_ros.viewer.local import LocalBackend
from sago_ros.viewer.scene_view import SceneView
from sago_ros.viewer.server import SameOriginServer
from sago_ros.viewer.session import ViewerSession


def test_scene_without_gaussians_is_shown_and_restored(tmp_path):
    objects = Objects(make_random_scene())
    objects.path = tmp_path / "scene.sago"
    objects.keep(make_selection(np.ones(len(objects.scene), bool)), "all")
    objects.remove("all")
    session = ViewerSession(LocalBackend(objects, None, None))
    server = SameOriginServer("127.0.0.1", 0)
    try:
        view = SceneView(server, session.snapshot, None)
        view.show(session.snapshot, (), None)
        for action, expected_radius in (("undo", 1.5), ("redo", 0)):
            session.step_history(action)
            view.show(session.snapshot, (), None)
            assert abs(view.get_radius("all") - expected_radius) < 0.4
    finally:
        server.stop()
