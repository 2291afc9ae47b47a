"""What RViz and other late subscribers get, and what the shipped files say of the nodes."""

import re

import numpy as np
import pytest
import yaml
from harness import CONFIG
from rcl_interfaces.srv import DescribeParameters, ListParameters
from rclpy.qos import DurabilityPolicy, HistoryPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import Image, PointCloud2
from visualization_msgs.msg import Marker, MarkerArray

from sago_ros.nodes import NODES, convert
from sago_ros.nodes.base import LATCHED
from sago_ros.nodes.demo_client import make_goal
from sago_ros.nodes.parameters import PARAMETERS
from sago_ros.render import GaussianSubset

DISPLAYED = {"PointCloud2": PointCloud2, "Image": Image, "MarkerArray": MarkerArray}


@pytest.fixture(scope="module")
def result(running_nodes, demo):
    goal = make_goal(demo.camera, demo.make_box_prompt("mug"))
    goal.method = "paper"  # which always flies both drones
    return running_nodes.send_goal_and_wait(goal)


def test_rviz_shows_every_topic_with_its_type_and_qos(running_nodes, result):
    manager = yaml.safe_load((CONFIG / "segment.rviz").read_text())["Visualization Manager"]
    displays = manager["Displays"]
    assert "rviz_default_plugins/TF" in [display["Class"] for display in displays]
    displayed = set()
    for display in (display for display in displays if "Topic" in display):
        topic = display["Topic"]
        message_type = DISPLAYED[display["Class"].split("/")[1]]
        qos = QoSProfile(
            depth=topic["Depth"],
            history=HistoryPolicy[topic["History Policy"].upper().replace(" ", "_")],
            reliability=ReliabilityPolicy[topic["Reliability Policy"].upper().replace(" ", "_")],
            durability=DurabilityPolicy[topic["Durability Policy"].upper().replace(" ", "_")],
        )
        message = running_nodes.receive(message_type, topic["Value"], qos)
        if message_type is PointCloud2:
            assert message.header.frame_id == manager["Global Options"]["Fixed Frame"]
        assert len(message.markers) > 1 if message_type is MarkerArray else message.width > 100
        displayed.add(topic["Value"])
    topics = dict(running_nodes.node.get_topic_names_and_types())
    public = {name for name in topics if re.match("/sago/(?!segment|object_list|detections)", name)}
    assert displayed == public


def test_the_cloud_is_the_result_in_color(running_nodes, result, demo):
    message = serialize_message(running_nodes.receive(PointCloud2, "/sago/foreground", LATCHED))
    cloud = get_typestore(Stores.ROS2_JAZZY).deserialize_cdr(message, "sensor_msgs/msg/PointCloud2")
    assert [(f.name, f.offset) for f in cloud.fields] == [("x", 0), ("y", 4), ("z", 8), ("rgb", 12)]
    points = cloud.data.reshape(cloud.width, cloud.point_step)
    indices = np.array(result.indices)
    assert (points[:, :12].copy().view("<f4") == demo.scene.means[indices]).all()
    red = points[:, 12:].copy().view("<u4")[:, 0] >> 16
    np.testing.assert_equal(red, GaussianSubset.from_scene(demo.scene, indices).colors[:, 0])
    np.testing.assert_allclose(
        red, 255 * (0.5 + 0.2821 * demo.scene.harmonics[indices, 0, 0]), atol=1
    )


def test_the_drones_stay_on_tf_and_in_the_markers(running_nodes, result):
    frames = running_nodes.receive_frames(*(f"sago/{drone.name}" for drone in result.drones))
    transforms = [frames[f"sago/{drone.name}"] for drone in result.drones]
    markers = running_nodes.receive(MarkerArray, "/sago/orbits", LATCHED).markers
    assert markers[0].action == Marker.DELETEALL
    for index, (drone, stamped) in enumerate(zip(result.drones, transforms, strict=True)):
        assert (stamped.header.frame_id, stamped.child_frame_id) == ("map", f"sago/{drone.name}")
        assert stamped.transform.rotation == drone.poses[-1].orientation
        position = convert.from_xyz(drone.poses[-1].position)
        assert (convert.from_xyz(stamped.transform.translation) == position).all()
        lines = {m.ns: m.points for m in markers[1:] if m.id == index}
        np.testing.assert_allclose(convert.from_xyz(lines["orbits"][-1]), position, atol=1e-6)
        assert drone.poses[-1].position in lines["frusta"]


def test_fast_dds_reads_the_shipped_profiles(running_nodes):
    assert "XMLPARSER" not in running_nodes.output


def test_tf_has_upstreams_type_hash(running_nodes):
    publisher, _ = running_nodes.node.get_publishers_info_by_topic("/tf")
    expected = get_typestore(Stores.ROS2_JAZZY).hash_rihs01("tf2_msgs/msg/TFMessage")
    assert str(publisher.topic_type_hash) == expected


@pytest.mark.parametrize("node", NODES)
def test_the_yaml_lists_every_parameter_at_its_default(running_nodes, node):
    listed = yaml.safe_load((CONFIG / "segment.yaml").read_text())[f"/**/{node}"]["ros__parameters"]
    assert listed == {name: parameter.default for name, parameter in PARAMETERS[node].items()}
    names = running_nodes.call(ListParameters, f"/sago/{node}/list_parameters").result.names
    assert set(names) - {"use_sim_time", "start_type_description_service"} == set(listed)
    described = running_nodes.call(
        DescribeParameters, f"/sago/{node}/describe_parameters", names=list(listed)
    )
    for descriptor in described.descriptors:
        assert descriptor.description
        is_numeric = isinstance(listed[descriptor.name], int | float)
        assert bool(descriptor.floating_point_range or descriptor.integer_range) == is_numeric
