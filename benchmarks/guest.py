"""`mount-ssds` on 12 SCSI disks of 375 GiB in the guest, under real udev.

One boot, with both units masked. Between turns the disks are unmounted and discarded, and udev
settles. Each figure is the median of its turns, and nodeagent's includes start-up.
"""

import statistics
import tempfile

from benchmarks import BARE_PARALLEL, Result, seconds
from lab.guest import GIB, Guest

ROUNDS = 3
SPEC = "2,scsi,block;10,scsi,fs"
RESET = """nodeagent unmount-ssds; rm -rf /var/lib/nodeagent; udevadm settle
for disk in /dev/disk/by-id/google-local-ssd-*; do blkdiscard -f $disk; done; udevadm settle"""
EVENTS = "udevadm settle; cat /sys/kernel/uevent_seqnum"


def run():
    bare, agent, events = [], [], []
    with tempfile.TemporaryDirectory() as folder, Guest(f"{folder}/guest", cpus=2) as node:
        for unit in ("nodeagent", "nodeagent-ssds"):
            node.before_first_boot(f"/etc/systemd/system/{unit}.service").symlink_to("/dev/null")
        node.add_google_ssds(12, size=375 * GIB)
        node.boot()
        for _ in range(ROUNDS):
            node.shell(RESET)
            before = int(node.shell(EVENTS))
            agent.append(seconds(lambda: node.nodeagent("mount-ssds", "--spec", SPEC)))
            events.append(int(node.shell(EVENTS)) - before)
            node.shell(RESET)
            bare.append(seconds(lambda: node.shell(BARE_PARALLEL, env={"FIRST": 2})))
        devices = int(node.shell("udevadm trigger --dry-run --verbose | wc -l"))

    baseline, took = statistics.median(bare), statistics.median(agent)
    yield Result("10 disks, bare parallel mkfs and mount", f"{baseline:.1f} s")
    yield Result(SPEC, f"{took:.1f} s, {took / baseline:.1f} x bare", "4 x", took <= 4 * baseline)
    target = f"far below the {devices} of one global trigger"
    yield Result("udev events", str(max(events)), target, max(events) < devices / 2)
