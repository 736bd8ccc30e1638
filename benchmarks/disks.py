"""`mount-ssds` in the sandbox, beside the shell loops that it replaces.

Every timing gets a new sandbox with new sparse 375 GiB loop devices of 4096-byte sectors. The
contenders take turns, and each figure is the median of its turns. nodeagent's include start-up.

The loops run twice: with mkfs's default options, and with nodeagent's, which is where the gain over
the first comes from. The loops check nothing, and nodeagent reads about 350 samples of each disk.
Start-up is the command with disks.enabled false. An erase is of 8 disks with 256 MiB on each, by a
zeroing discard, which is the strongest method that a loop device has.
"""

import os
import statistics
import tempfile
from collections import defaultdict
from contextlib import contextmanager

from benchmarks import BARE_PARALLEL, SERIAL_LOOP, Result, seconds
from lab import release
from lab.sandbox import GIB, Sandbox
from nodeagent.disks.apply.mkfs import EXT4_OPTIONS

ROUNDS = 5
OFF = {"NODEAGENT_DISKS_ENABLED": "false"}
OUR_OPTIONS = {"OPTIONS": " ".join(EXT4_OPTIONS)}
EACH = "for disk in /dev/disk/by-id/*; do %s & done; wait"
FILL = EACH % "dd if=/dev/urandom of=$disk bs=1M count=256 conv=fsync status=none"
ERASING_LOOP = EACH % "fallocate --punch-hole --length $(blockdev --getsize64 $disk) $disk"
# A child inherits its parent's peak, so a small program is the parent and not this large one.
PEAK_KIB_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@contextmanager
def blank_node(count):
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as node:
        node.add_google_ssds(count, size=375 * GIB, sector_size=4096)
        os.sync()
        yield node


def time_script(script, env=None):
    with blank_node(24) as node:
        return seconds(lambda: node.shell(script, env=env))


def peak_memory(count):
    """The largest resident size of the agent or any program that it ran."""
    with blank_node(count) as node:
        return int(node.run("python", "-c", PEAK_KIB_OF, "nodeagent", "mount-ssds").stdout) / 1024


def measure():
    times, old = defaultdict(list), release.command(release.LAST)
    for _ in range(ROUNDS):
        times["serial"].append(time_script(SERIAL_LOOP))
        times["parallel"].append(time_script(BARE_PARALLEL))
        times["our serial"].append(time_script(SERIAL_LOOP, OUR_OPTIONS))
        times["our parallel"].append(time_script(BARE_PARALLEL, OUR_OPTIONS))
        with blank_node(24) as node:
            times["first"].append(seconds(lambda: node.nodeagent("mount-ssds")))
            os.sync()
            for _ in range(3):
                times["again"].append(seconds(lambda: node.nodeagent("mount-ssds")))
                times["start-up"].append(seconds(lambda: node.nodeagent("mount-ssds", env=OFF)))
        with blank_node(24) as node:
            times["released first"].append(seconds(lambda: node.run(old, "mount-ssds")))
            for _ in range(3):
                times["released"].append(seconds(lambda: node.run(old, "mount-ssds")))
        for work, line in ("erase", "nodeagent wipe-ssds --all --yes"), ("loop", ERASING_LOOP):
            with blank_node(8) as node:
                node.shell(FILL)
                times[work].append(seconds(lambda line=line: node.shell(line)))
        for count in (16, 64):
            with blank_node(count) as node:
                times[count].append(seconds(lambda: node.nodeagent("mount-ssds")))
    return {work: statistics.median(samples) for work, samples in times.items()}


def run():
    took = measure()
    first, start_up = took["first"], took["start-up"]
    yield Result("start-up", f"{start_up:.2f} s")
    for work, key in (
        ("serial loop, default options", "serial"),
        ("parallel loop, default options", "parallel"),
        ("serial loop, our options", "our serial"),
        ("parallel loop, our options", "our parallel"),
    ):
        yield Result(f"24 disks, {work}", f"{took[key]:.2f} s")
    released = took["released first"]
    yield Result(
        "24 disks", f"{first:.2f} s", f"the last release's {released:.2f} s", first <= released
    )
    measured = f"{took['erase']:.2f} s; a parallel loop {took['loop']:.2f} s"
    yield Result("an erase", measured, "1.2 x", took["erase"] <= 1.2 * took["loop"])
    idle, target = took["again"], f"the last release's {took['released']:.2f} s"
    yield Result("24 disks, nothing to do", f"{idle:.2f} s", target, idle <= took["released"])
    growth = took[64] / took[16]
    measured = f"{took[16]:.2f} s and {took[64]:.2f} s, {growth:.1f} x"
    yield Result("16 and 64 disks", measured, "4 x", growth <= 4)
    memory = peak_memory(64)
    yield Result("64 disks, peak resident", f"{memory:.0f} MiB", "60 MiB", memory <= 60)
