import numpy as np
import pytest

from sago_ros import Camera, Prompt
from sago_ros.errors import PromptError

CAMERA = Camera(width=64, height=48, fx=50, fy=50, cx=32, cy=24, camera_to_world=np.eye(4))


def test_prompt_is_reprojected_to_a_resized_camera():
    prompt = Prompt([(8, 12)], (1, 2, 30, 40)).reproject(CAMERA, CAMERA.resized(128, 24))
    np.testing.assert_allclose([*prompt.points[0], *prompt.box], [16, 6, 2, 1, 60, 20])


@pytest.mark.parametrize(
    ("points", "box", "cause"),
    [
        ([], None, "empty"),
        ([1, 2], None, "pairs"),
        ([(1, 2), (3,)], None, "numbers"),
        ([(np.nan, 2)], None, "not finite"),
        ([(1, 1)] * 65, None, "at most 64"),
        ([(1, 1), (65, 1)], None, "Point 2 .* outside"),
        ([], (1, 2, 3), "four numbers"),
        ([], (9, 1, 3, 5), r"x0 < x1 and y0 < y1, but is \(9, 1, 3, 5\)"),
        ([], (70, 1, 80, 5), "outside"),
    ],
)
def test_invalid_prompt_is_refused(points, box, cause):
    with pytest.raises(PromptError, match=cause):
        Prompt(points, box).validate_for(CAMERA)


def test_box_is_clipped_to_the_image():
    assert Prompt(box=(-5, 3, 70, 20)).validate_for(CAMERA).box == (0, 3, 64, 20)
