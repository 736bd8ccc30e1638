"""What `disks.encrypt` costs in the guest, on one NVMe disk of 1 GiB.

The cipher is emulated too, so this is an upper bound that says little of real CPUs.
"""

import tempfile

from benchmarks import Result, seconds
from lab.guest import Guest

WRITE = "dd if=/dev/zero of=/mnt/disks/ssd0/file bs=1M count=128 oflag=direct"


def run():
    with tempfile.TemporaryDirectory() as folder, Guest(f"{folder}/guest") as node:
        for unit in ("nodeagent", "nodeagent-ssds"):
            node.before_first_boot(f"/etc/systemd/system/{unit}.service").symlink_to("/dev/null")
        node.add_google_ssds(1, "nvme")
        node.boot()
        for kind in "off", "ephemeral":
            node.nodeagent("wipe-ssds", "--all", "--yes")
            node.configure(f"disks.encrypt = '{kind}'")
            set_up = seconds(lambda: node.nodeagent("mount-ssds"))
            speed = 128 / seconds(lambda: node.shell(WRITE))
            yield Result(f"encrypt = {kind}", f"set up in {set_up:.1f} s; writes {speed:.0f} MiB/s")
