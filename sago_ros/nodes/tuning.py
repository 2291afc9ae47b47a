"""Settings of a node's process that speed up large messages and retransmissions."""

from __future__ import annotations

import ctypes
import os
import platform
import shutil
from pathlib import Path
from xml.etree import ElementTree

from ament_index_python import get_package_share_path

# Parameters of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8

SHARED_MEMORY = Path("/dev/shm")
MIN_FREE_BYTES = 256 << 20  # a container may have only 64 MB


def reuse_freed_memory() -> None:
    """A message is copied several times, and glibc would get fresh pages for each copy."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 256 << 20)
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def configure_fast_dds(large_messages: bool, quick_repair: bool) -> None:
    """Select one of the package's XML profiles, unless the user has set Fast DDS up in any way.

    `large_messages` enlarges the shared memory segment. Messages to a frozen or killed node fill
    the default one, and large messages are then dropped even after that node is back.
    `quick_repair` shortens the heartbeat after which a lost packet is sent again.
    """
    is_configured = any(name.startswith(("FASTDDS_", "FASTRTPS_")) for name in os.environ)
    if is_configured or any(Path().glob("DEFAULT_FAST*_PROFILES.xml")):
        return
    package = ElementTree.parse(get_package_share_path("rclpy") / "package.xml")
    is_jazzy = package.findtext("version", "").startswith("7.")  # which has older names
    names = []
    if (
        large_messages
        and SHARED_MEMORY.is_dir()
        and shutil.disk_usage(SHARED_MEMORY).free > MIN_FREE_BYTES
    ):
        names.append("large_messages")
    if quick_repair:
        names.append("quick_repair_jazzy" if is_jazzy else "quick_repair")
    if names:
        variable = f"{'FASTRTPS' if is_jazzy else 'FASTDDS'}_DEFAULT_PROFILES_FILE"
        os.environ[variable] = str(Path(__file__).with_name("_".join(names) + ".xml"))
