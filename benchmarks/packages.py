"""The size of the packages, and the start and idle memory of this .deb beside the released one.

Each .deb is unpacked over /usr in a sandbox of its own.
Start: the median of 31 runs of a command, taken in turns, from a warm page cache.
Idle: the resident set of `serve` with default settings, ten seconds after it is ready.
"""

import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial

import psutil

from benchmarks import Result, seconds
from lab import packages
from lab.daemon import Served
from lab.installation import overlay
from lab.sandbox import MIB, Sandbox

ROUNDS = 31
SETTLE_SECONDS = 10
COMMANDS = ("--version", "mount-ssds", "up", "env torch")
PACKAGED = {"PATH": "/usr/sbin:/usr/bin"}


def run():
    for arch in ("x86_64", "arm64"):
        size = packages.package("tarball", arch).stat().st_size / 1e6
        yield Result(f"the tarball for {arch}", f"{size:.1f} MB", "50 MB", size <= 50)
    for kind in ("deb", "rpm", "image"):
        yield Result(f"the {kind}", f"{packages.package(kind).stat().st_size / 1e6:.1f} MB")

    with tempfile.TemporaryDirectory(prefix="nodeagent-") as folder, ExitStack() as stack:
        nodes = []
        for deb in (packages.package("deb"), packages.released_deb()):
            nodes.append(node := stack.enter_context(Sandbox(f"{folder}/{len(nodes)}")))
            overlay(node, "/usr", "/usr")
            node.run("dpkg-deb", "--extract", deb, "/run/deb")
            node.run("cp", "-a", "/run/deb/usr", "/")
        yield from starts(nodes)
        yield from idle(nodes)


def starts(nodes):
    for command in COMMANDS:
        works = [partial(node.nodeagent, *command.split(), env=PACKAGED) for node in nodes]
        turns = [[seconds(work) for work in works] for _ in range(ROUNDS)]
        new, released = map(statistics.median, zip(*turns, strict=True))
        yield Result(
            command,
            f"{new:.3f} s",
            f"the release's {released:.3f} s, and 0.05",
            new <= released + 0.05,
        )


def idle(nodes):
    daemons = [Served(node, env=PACKAGED) for node in nodes]
    time.sleep(SETTLE_SECONDS)
    new, released = (psutil.Process(it.process.pid).memory_info().rss / MIB for it in daemons)
    target = f"the release's {released:.1f} MiB, and 10%"
    yield Result("idle memory", f"{new:.1f} MiB", target, new <= 1.1 * released)
