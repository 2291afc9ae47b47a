import pytest
from harness import CONFIG, RosTestHarness

from sago_ros.nodes.demo_client import make_goal


@pytest.fixture
def harness(tmp_path):
    """An empty ROS domain."""
    with RosTestHarness(tmp_path) as empty:
        yield empty


@pytest.fixture(scope="session")
def running_nodes(tmp_path_factory, demo_files):
    """The five nodes as five processes, started last to first with the shipped parameters."""
    with RosTestHarness(tmp_path_factory.mktemp("five")) as harness:
        yield harness.start_nodes(demo_files[0], "--params-file", CONFIG / "segment.yaml")


@pytest.fixture
def goal(demo):
    return make_goal(demo.camera, demo.make_box_prompt("mug"))
