"""Send goals from another host over a slow, lossy link, and count the time and the bytes.

usage: sudo -E python benchmarks/two_hosts.py

The hosts are two network namespaces, and this script forwards packets between their tun devices.
"""

import fcntl
import heapq
import json
import os
import random
import select
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from interfaces import TARGETS, create_harness

from sago_ros import Segmenter
from sago_ros.scene.demo import build_demo

# In each direction:
DELAY_S = 0.02
LOSS_RATE = 0.01

ROUND_COUNT = 4  # of all the targets
TIMEOUT_S = 600
TUNSETIFF = 0x400454CA
TUN_WITHOUT_HEADER = 0x1001
HOSTS = [f"sago{os.getpid()}{device}" for device in "ab"]


def run_ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def make_host(host, address):
    fcntl.ioctl(
        tun := os.open("/dev/net/tun", os.O_RDWR),
        TUNSETIFF,
        struct.pack("16sH", host.encode(), TUN_WITHOUT_HEADER),
    )
    run_ip("netns", "add", host)
    run_ip("link", "set", host, "netns", host)
    for arguments in (
        "link set lo up",
        f"addr add {address}/24 dev {host}",
        f"link set {host} up multicast on",
        f"route add 224.0.0.0/4 dev {host}",
    ):
        run_ip("-n", host, *arguments.split())
    return tun


def forward_packets(tun_devices, client):
    queue = []
    rng = random.Random(0)
    deadline = time.monotonic() + TIMEOUT_S
    while client.poll() is None and time.monotonic() < deadline:
        wait = max(0, queue[0][0] - time.monotonic()) if queue else 0.1
        for device in select.select(tun_devices, [], [], wait)[0]:
            packet = os.read(device, 1 << 16)
            if rng.random() >= LOSS_RATE:
                heapq.heappush(
                    queue,
                    (time.monotonic() + DELAY_S, tun_devices[device == tun_devices[0]], packet),
                )
        while queue and queue[0][0] <= time.monotonic():
            os.write(*heapq.heappop(queue)[1:])


def count_link_bytes():
    (link,) = json.loads(subprocess.check_output(["ip", "-j", "-s", "link", "show", "type", "tun"]))
    return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]


def send_goals(nodes_host):
    """Runs on the client's host."""
    from sago_ros.nodes import NODES
    from sago_ros.nodes.demo_client import make_goal

    demo = build_demo()
    segmenter = Segmenter(demo.scene)
    prompts = [demo.make_box_prompt(name) for name in TARGETS]
    expected = [segmenter.segment(demo.camera, prompt).indices.tolist() for prompt in prompts]
    with (
        tempfile.TemporaryDirectory() as directory,
        create_harness(Path(directory), "SUBNET") as harness,
    ):
        from harness import get_executable

        for node in NODES:
            harness.start("ip", "netns", "exec", nodes_host, get_executable(node))
        harness.wait_for_action()
        for omit in (False, True):
            before = count_link_bytes()
            times = []
            equal_count = 0
            for prompt, indices in list(zip(prompts, expected, strict=True)) * ROUND_COUNT:
                start = time.perf_counter()
                result = harness.send_goal_and_wait(
                    make_goal(demo.camera, prompt, omit_indices=omit)
                )
                times.append(time.perf_counter() - start)
                equal_count += not result.error_code and list(result.indices) == (
                    [] if omit else indices
                )
            print(
                f"omit_indices={omit}: {equal_count} of {len(times)} as in the library; median "
                f"{np.median(times):.2f} s, at most {max(times):.2f}; "
                f"{(count_link_bytes() - before) / len(times) / 1e3:.0f} kB a goal"
            )


def main():
    try:
        tun_devices = [
            make_host(host, f"10.213.0.{number}") for number, host in enumerate(HOSTS, 1)
        ]
        client = subprocess.Popen(
            ["ip", "netns", "exec", HOSTS[0], sys.executable, __file__, HOSTS[1]]
        )
        forward_packets(tun_devices, client)
        client.send_signal(signal.SIGINT)
        return client.wait()
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", host])


if __name__ == "__main__":
    sys.exit(send_goals(sys.argv[1]) if sys.argv[1:] else main())
