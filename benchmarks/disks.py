"""`mount-ssds` in the sandbox, beside the shell loops that it replaces.

Every timing gets a new sandbox with new sparse 375 GiB loop devices of 4096-byte sectors. The
contenders take turns, and each figure is the median of its turns. nodeagent's include start-up.

The loops run twice: with mkfs's default options, and with nodeagent's, which is where the gain over
the first comes from. The loops check nothing, and nodeagent reads about 350 samples of each disk.
A run with nothing to do is compared with the last release's, on the same mounts. Start-up is the
command with disks.enabled false.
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
    times = defaultdict(list)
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
            for _ in range(3):
                times["released"].append(
                    seconds(lambda: node.run(release.command(release.LAST), "mount-ssds"))
                )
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
    speed = took["serial"] / first
    yield Result("24 disks", f"{first:.2f} s, {speed:.2f} x serial", "2 x", speed >= 2)
    beyond, target = first - start_up, "serial loop, our options"
    yield Result("  beyond start-up", f"{beyond:.2f} s", target, beyond <= took["our serial"])
    idle, target = took["again"], f"the last release's {took['released']:.2f} s"
    yield Result("24 disks, nothing to do", f"{idle:.2f} s", target, idle <= took["released"])
    growth = took[64] / took[16]
    measured = f"{took[16]:.2f} s and {took[64]:.2f} s, {growth:.1f} x"
    yield Result("16 and 64 disks", measured, "4 x", growth <= 4)
    memory = peak_memory(64)
    yield Result("64 disks, peak resident", f"{memory:.0f} MiB", "60 MiB", memory <= 60)
