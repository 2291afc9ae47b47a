import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from tabletop import NAMES, build_tabletop, keep_objects, move_object

from sago_ros import Scene
from sago_ros.errors import ObjectError, SettingsError
from sago_ros.geometry.box import Box
from sago_ros.workspace import compute_obstacle_boxes, find_put_down_poses, find_support_surfaces
from sago_ros.workspace.outline import rasterize_polygon, trace_outline

REGION = [(-0.8, -0.6, -0.8), (0.8, 0.6, 0.4)]
KEPT_NAMES = ("mug", "ball", "book")  # the others are part of the static scene


@pytest.fixture(scope="module")
def objects():
    return keep_objects(KEPT_NAMES)


def get_placed_points(objects, name, pose):
    motion = pose @ np.linalg.inv(objects.get_pose(name))
    return objects.get_gaussians(name).means @ motion[:3, :3].T + motion[:3, 3]


def test_the_floor_and_the_table_are_surfaces(objects):
    floor, table = find_support_surfaces(objects, REGION)[:2]
    assert floor.plane == pytest.approx((0, 0, 1, 0.7), abs=0.003)
    assert table.plane == pytest.approx((0, 0, 1, 0), abs=0.003)
    assert table.area == pytest.approx(1.3 * 0.9, rel=0.08)
    assert np.abs(table.outline).max(axis=0) == pytest.approx((0.65, 0.45, 0), abs=0.025)


def test_up_is_that_of_the_capture_after_an_object_is_overturned():
    objects = keep_objects(["can"])
    objects.set_pose("can", objects.get_pose("can") @ np.diag([1, -1, -1, 1]))
    assert find_support_surfaces(objects)[0].plane == pytest.approx((0, 0, 1, 0), abs=0.003)


def test_an_empty_region_has_nothing(objects):
    region = [(5, 5, 5), (6, 6, 6)]
    assert find_support_surfaces(objects, region) == []
    assert compute_obstacle_boxes(objects, region) == []
    assert find_put_down_poses(objects, "mug", region=region) == []


@pytest.mark.parametrize("seed", range(5))
def test_an_outline_encloses_its_component(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(60, 40)), 4)
    labels, _ = ndimage.label(noise > 0)
    mask = ndimage.binary_fill_holes(labels == np.bincount(labels[labels > 0]).argmax())
    x, y = trace_outline(mask).T
    assert (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 == pytest.approx(mask.sum(), rel=0.1)
    covered = rasterize_polygon(np.column_stack([x, y]), mask.shape)
    assert covered[ndimage.binary_erosion(mask, iterations=2)].all()


@pytest.mark.parametrize("name", ["mug", "book"])
def test_put_down_poses_are_supported_free_and_disjoint(name, objects):
    demo = build_tabletop()
    others = demo.scene.means[np.isin(demo.object_names, list(set(NAMES) - {name}))]
    poses = find_put_down_poses(objects, name, clearance=0.02, max_count=30)
    assert len(poses) >= 5
    placed = [get_placed_points(objects, name, pose)[::5] for pose in poses]
    for index, points in enumerate(placed):
        assert points[:, 2].min() == pytest.approx(0, abs=0.005)
        assert (np.abs(points[:, :2]) < (0.66, 0.46)).all()
        tree = KDTree(points[:, :2])
        assert np.isinf(tree.query(others[:, :2], distance_upper_bound=0.015)[0]).all()
        for earlier in placed[:index]:
            assert np.isinf(tree.query(earlier[:, :2], distance_upper_bound=0.002)[0]).all()


def test_the_first_pose_is_near_the_point_and_avoids_obstacles(objects):
    target = np.array([0.2, -0.25, 0])
    (pose,) = find_put_down_poses(objects, "ball", near=target, max_count=1)
    assert pose[:2, 3] == pytest.approx(target[:2], abs=0.01)
    obstacle = Box.from_corners(target - 0.1, target + 0.1)
    (pose,) = find_put_down_poses(objects, "ball", near=target, max_count=1, obstacles=[obstacle])
    assert not obstacle.contains(get_placed_points(objects, "ball", pose)).any()


def test_a_hole_is_not_observed_surface_even_if_it_is_filled():
    demo = build_tabletop()
    target = np.array([0.2, -0.25, 0])
    distances = np.linalg.norm(demo.scene.means[:, :2] - target[:2], axis=1)
    is_hole = (distances < 0.12) & (np.abs(demo.scene.means[:, 2]) < 0.001)
    holed = Scene(demo.scene.table, removed=is_hole)
    filled = Scene(demo.scene.table)
    vars(filled)["filled_indices"] = np.flatnonzero(is_hole)
    for scene in (holed, filled):
        (pose,) = find_put_down_poses(
            keep_objects(["ball"], scene), "ball", near=target, max_count=1
        )
        assert np.linalg.norm(pose[:2, 3] - target[:2]) > 0.14


def test_a_pose_is_on_the_requested_surface_and_inside_the_region(objects):
    floor = find_support_surfaces(objects, REGION)[0]
    region = Box.from_corners((0.3, 0, -0.8), (0.7, 0.4, 0))
    poses = find_put_down_poses(objects, "mug", floor, region=region)
    assert poses
    for pose in poses:
        points = get_placed_points(objects, "mug", pose)
        assert region.contains(points).all()
        assert points[:, 2].min() == pytest.approx(-0.7, abs=0.006)


def test_obstacle_boxes_cover_the_static_scene_and_no_kept_object(objects):
    demo = build_tabletop()
    boxes = compute_obstacle_boxes(objects, REGION)
    assert len(boxes) < 500

    def compute_covered_fraction(points):
        return np.any([box.contains(points) for box in boxes], axis=0).mean()

    assert compute_covered_fraction(demo.scene.means[demo.object_names == "carton"]) > 0.9
    assert compute_covered_fraction(np.array([(0, 0, -0.01), (0.5, -0.3, -0.01)])) == 1
    for name in KEPT_NAMES:
        assert compute_covered_fraction(objects.get_gaussians(name).means) == 0


@pytest.mark.parametrize("voxel_size", np.linspace(0.026, 0.034, 9).round(3))
def test_obstacle_boxes_end_at_the_table_top_along_its_edges(voxel_size):
    boxes = compute_obstacle_boxes(
        keep_objects(), [(-0.8, -0.6, -0.1), (0.8, 0.6, 0.4)], voxel_size
    )
    assert max(box.center[2] + box.size[2] / 2 for box in boxes) <= 0


def test_moving_a_kept_object_leaves_the_obstacle_boxes():
    objects = keep_objects(KEPT_NAMES)
    expected = [box.pose for box in compute_obstacle_boxes(objects, REGION)]
    move_object(objects, "mug", (0.2, -0.2, 0))
    actual = [box.pose for box in compute_obstacle_boxes(objects, REGION)]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    "arguments",
    [
        {"surface": 0},
        {"region": (0, 0, 0, 1, 1, -1)},
        {"up": (0, 0, 0)},
        {"near": (0, np.nan, 0)},
        {"clearance": -1},
        {"max_count": 0},
        {"max_count": 2.5},
        {"obstacles": [(0, 0, 0)]},
    ],
)
def test_invalid_put_down_arguments_are_refused(arguments, objects):
    with pytest.raises(SettingsError):
        find_put_down_poses(objects, "mug", **arguments)


def test_an_unknown_object_is_refused(objects):
    with pytest.raises(ObjectError):
        find_put_down_poses(objects, "plate")


@pytest.mark.parametrize("voxel_size", [0, 1e-4, np.nan, np.inf, "1"])
def test_an_invalid_voxel_size_is_refused(voxel_size, objects):
    with pytest.raises(SettingsError, match="voxel_size"):
        compute_obstacle_boxes(objects, REGION, voxel_size)
