"""Sandboxes joined by a bridge. The bridge has a namespace of its own, so no packet gets out."""

import contextlib
import ctypes
import subprocess
import time
from pathlib import Path

from lab.sandbox import Sandbox

HUB_ADDRESS = "10.77.0.1"
HUB_ADDRESS6 = "fd77::1"


class Network:
    """`hub` has the bridge. Each node gets `.address` and `.address6`, and no default route."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.nodes = []
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self.hub = self._stack.enter_context(Sandbox(self.folder / "hub", "hub"))
        self.hub.address, self.hub.address6 = HUB_ADDRESS, HUB_ADDRESS6
        # Without an address of its own, a bridge takes a new one as its ports come and go.
        self.hub.shell("ip link add br0 address 02:77:00:00:00:01 type bridge")
        _configure(self.hub, "br0")
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_node(self, hostname):
        number = len(self.nodes) + 2
        node = self._stack.enter_context(Sandbox(self.folder / f"node{number}", hostname))
        self.nodes.append(node)
        self.plug(node, number)
        return node

    def plug(self, node, number):
        """Connect a node that has just booted, as 10.77.0.<number> and fd77::<number>."""
        node.address, node.address6 = f"10.77.0.{number}", f"fd77::{number}"
        node.port = f"v{node.pid}"
        with entered(self.hub):
            link = f"{node.port} type veth peer eth0 address 02:77:00:00:00:{number:02x}"
            subprocess.run(["ip", "link", "add", *link.split(), "netns", str(node.pid)], check=True)
        self.reconnect(node)
        _configure(node, "eth0")

    def cut(self, node):
        """Drop the node's packets, silently: its own link stays up."""
        self.hub.shell(f"ip link set {node.port} nomaster")

    def reconnect(self, node):
        self.hub.shell(f"ip link set {node.port} master br0 up")


@contextlib.contextmanager
def entered(sandbox):
    """Put this thread, and the threads and programs that it starts, on a sandbox's network."""
    with Path("/proc/thread-self/ns/net").open("rb") as before:
        with Path(f"/proc/{sandbox.pid}/ns/net").open("rb") as inside:
            _enter(inside)
        try:
            yield
        finally:
            _enter(before)


def eventually(condition, timeout=60):
    """The first true value that `condition()` gives."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.05)
    return value


def _configure(node, interface):
    node.shell(
        f"ip address add {node.address}/24 dev {interface};"
        f"ip address add {node.address6}/64 dev {interface} nodad;"
        f"ip link set {interface} up"
    )


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")
