"""Two hosts on one machine: Linux namespaces that are connected to each other and nothing else."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from browser import wait_until


def run_command(prefix, command):
    subprocess.run([*prefix, *command.split()], check=True, timeout=30)


def can_create_hosts():
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        return False
    probe = "ip link add name near type veth peer name far && mount -t tmpfs tmpfs /dev/shm"
    command = ["unshare", "--net", "--mount", "sh", "-c", probe]
    return subprocess.run(command, capture_output=True, timeout=30).returncode == 0


@contextmanager
def enter_network_namespace():
    """Move this thread, and the processes that it starts, to a new network namespace."""
    with open("/proc/thread-self/ns/net") as original:
        os.unshare(os.CLONE_NEWNET)
        try:
            run_command((), "ip link set lo up")
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


@contextmanager
def create_remote_host(private_directory):
    """Yield the command prefix for a host that has its own `private_directory`.

    Call it within `enter_network_namespace`, to which it adds a link to that host.
    """
    holder = subprocess.Popen(["unshare", "--net", "--mount", "cat"], stdin=subprocess.PIPE)
    try:
        wait_until(lambda: os.readlink(f"/proc/{holder.pid}/exe").endswith(("cat", "coreutils")))
        prefix = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
        for directory in (private_directory, "/dev/shm"):
            run_command([*prefix, "mount", "-t", "tmpfs", "tmpfs", directory], "")
        run_command((), f"ip link add name near type veth peer name far netns {holder.pid}")
        run_command(prefix, "ip link set lo up")
        for host, link, address in (((), "near", "10.213.1.1"), (prefix, "far", "10.213.1.2")):
            run_command(host, f"ip address add {address}/24 dev {link}")
            run_command(host, f"ip link set {link} up multicast on")
            run_command(host, f"ip route add 224.0.0.0/4 dev {link}")
        # Fast DDS would take equal machine ids for one host, and use shared memory.
        yield [*prefix, "env", "FASTDDS_BUILTIN_TRANSPORTS=UDPv4"]
    finally:
        holder.communicate(timeout=30)
