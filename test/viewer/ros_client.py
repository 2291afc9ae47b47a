"""Starts the nodes, and acts as another client of them, in a process of its own.

Fast DDS caches the network interfaces at its first use in a process. After any other ROS test, a
client in the test's own process would therefore not find the nodes from a new network namespace.
"""

from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.managers import BaseManager

from harness import RosTestHarness


class _Client(RosTestHarness):
    def start_server(self, *command):
        """Return the environment of the nodes' domain."""
        self.start(*command)
        self.wait_for_action()
        return dict(self.environment)

    def close(self):
        self.__exit__()


class _ClientManager(BaseManager):
    pass


_ClientManager.register(
    "Client", _Client, exposed=("start_server", "send_goal_and_wait", "edit", "close")
)


@contextmanager
def create_ros_client(directory):
    """Yield a proxy for the methods of a `RosTestHarness`."""
    with _ClientManager(ctx=get_context("spawn")) as manager:
        client = manager.Client(directory)
        try:
            yield client
        finally:
            client.close()
