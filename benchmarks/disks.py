"""`mount-ssds` in the sandbox, beside the shell loops that it replaces.

Every timing gets a new sandbox with new sparse 375 GiB loop devices of 4096-byte sectors. The
contenders take turns, and each figure is the median of its turns. nodeagent's include start-up.
"""

import os
import statistics
import tempfile
from collections import defaultdict
from contextlib import contextmanager

from benchmarks import BARE_PARALLEL, BARE_START_UP, SERIAL_LOOP, Result, seconds
from tests.support.sandbox import GIB, Sandbox

ROUNDS = 5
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


def time_script(script):
    with blank_node(24) as node:
        return seconds(lambda: node.shell(script))


def peak_memory(count):
    """The largest resident size of the agent or any program that it ran."""
    with blank_node(count) as node:
        return int(node.run("python", "-c", PEAK_KIB_OF, "nodeagent", "mount-ssds").stdout) / 1024


def measure():
    times = defaultdict(list)
    for _ in range(ROUNDS):
        times["serial"].append(time_script(SERIAL_LOOP))
        times["parallel"].append(time_script(BARE_PARALLEL))
        with blank_node(24) as node:
            times["first"].append(seconds(lambda: node.nodeagent("mount-ssds")))
        with blank_node(24) as node:
            node.nodeagent("mount-ssds")
            os.sync()
            for _ in range(3):
                times["again"].append(seconds(lambda: node.nodeagent("mount-ssds")))
                times["start-up"].append(seconds(lambda: node.run(*BARE_START_UP)))
        for count in (16, 64):
            with blank_node(count) as node:
                times[count].append(seconds(lambda: node.nodeagent("mount-ssds")))
    return {work: statistics.median(samples) for work, samples in times.items()}


def run():
    took = measure()
    first, start_up = took["first"], took["start-up"]
    yield Result("Python and the four libraries", f"{start_up:.2f} s")
    yield Result("24 disks, serial mkfs and mount", f"{took['serial']:.2f} s")
    yield Result("24 disks, bare parallel mkfs and mount", f"{took['parallel']:.2f} s")
    speed = took["serial"] / first
    yield Result("24 disks", f"{first:.2f} s, {speed:.2f} x serial", "1.4 x", speed >= 1.4)
    beyond = first - start_up
    yield Result(
        "  beyond start-up", f"{beyond:.2f} s", "bare parallel", beyond <= took["parallel"]
    )
    idle = took["again"] - start_up
    yield Result("24 disks, nothing to do", f"start-up + {idle:.2f} s", "0.15 s", idle <= 0.15)
    growth = took[64] / took[16]
    measured = f"{took[16]:.2f} s and {took[64]:.2f} s, {growth:.1f} x"
    yield Result("16 and 64 disks", measured, "4 x", growth <= 4)
    memory = peak_memory(64)
    yield Result("64 disks, peak resident", f"{memory:.0f} MiB", "60 MiB", memory <= 60)
