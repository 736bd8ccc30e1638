"""Real boots, with the units as shipped: RAID 0 on the kernel's md."""

import itertools
import shutil

import pytest

from lab import release
from lab.guest_image import ENVIRONMENT
from lab.sandbox import CHECKOUT, MIB
from tests.support.boots import (
    ARRAY,
    boot,
    cut_power_in,
    digest,
    reboot_with_disks_reordered,
    stop_and_start,
)
from tests.support.disks import codes, outcomes

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1500)]

PYTHON = f"{ENVIRONMENT}/bin/python"
RELEASES = release.FIRST, release.LAST
RELEASE = """import sys
sys.path.insert(0, "/opt/" + sys.argv.pop(1))
from nodeagent.cli import main
assert main.__file__.startswith("/opt/")
main.main()
"""


def test_an_array_through_a_power_cut_a_reordering_a_lost_member_and_a_stop(node):
    for number in range(4):
        node.add_disk(f"AWS1000{number}", "nvme", size=256 * MIB)
    node.configure('[disks]\nblock = 1\nraid0 = true\nbind = ["/var/lib/app"]')
    node.write("/var/lib/app/file", "carried")
    one_member_unwritten = "dd if=/dev/zero of=${!#} bs=4k count=4 conv=fsync"
    cut_power_in(node, "mdadm", one_member_unwritten)
    boot(node)
    layout = node.shell(f"dumpe2fs -h $(findmnt -vno SOURCE {ARRAY}) | tr -s ' '")
    block = int(layout.partition("Block size: ")[2].split()[0])
    assert f"RAID stripe width: {3 * 256 * 1024 // block}\n" in layout
    node.shell(f"echo kept >{ARRAY}/file; echo -n ' over' >>/var/lib/app/file")
    node.write("/etc/hostname", "renamed\n")

    reboot_with_disks_reordered(node)
    assert node.shell(f"cat {ARRAY}/file /var/lib/app/file") == "kept\ncarried over"
    assert not node.json("mount-ssds")["changed"]
    node.shell("nodeagent unmount-ssds; ! grep ^md /proc/mdstat")
    assert "assemble array" in node.json("mount-ssds")["disks"][1]["steps"]
    assert node.shell(f"cat {ARRAY}/file") == "kept\n"

    node.shut_down()
    _, _, raw, *_ = node.disks[1:]
    node.replace_disk(node.disks[0], "AWS10009")
    members = [disk for disk in node.disks if disk is not raw]
    before = list(map(digest, members))
    boot(node, status=65)
    assert codes(node.json("mount-ssds", status=65), 1) == ["array_incomplete"]
    node.shell(f"! touch {ARRAY}/file")
    assert list(map(digest, members)) == before

    stop_and_start(node)
    node.shell(f"mountpoint {ARRAY}; test ! -e {ARRAY}/file")

    # A member of an older array comes back, and udev puts it in an md device of its own.
    late = node.json("scan")["disks"][3]["device"].removeprefix("/dev/")
    node.shell(
        f"nodeagent unmount-ssds; echo 1 >/sys/block/{late}/device/device/remove; udevadm settle;"
        f"nodeagent wipe-ssds 1 2 --yes; nodeagent mount-ssds; echo kept >{ARRAY}/file;"
        "echo 1 >/sys/bus/pci/rescan"
    )
    node.wait_until("grep 'md126 : inactive' /proc/mdstat && udevadm settle")
    report = node.json("mount-ssds", status=65)
    assert (outcomes(report)[1], codes(report, 3)) == ("unchanged", ["not_in_array"])
    node.shell("nodeagent unmount-ssds; ! grep ^md /proc/mdstat")
    node.nodeagent("wipe-ssds", 3, "--yes")
    assert codes(node.json("mount-ssds", status=65), 3) == ["not_in_array"]
    assert node.shell(f"cat {ARRAY}/file") == "kept\n"


def test_first_boot_of_an_array_and_what_becomes_of_other_arrays(node):
    node.add_google_ssds(2, "nvme")  # mkfs.xfs ignores the stripe of an array under 1 GiB.
    node.configure('[disks]\nraid0 = true\nfs_type = "xfs"')
    for commit in RELEASES:
        released = node.before_first_boot(f"/opt/{commit}/nodeagent")
        shutil.copytree(release.checkout(commit) / "nodeagent", released)
    boot(node)
    assert "sunit=512,swidth=1024" in node.shell(f"findmnt -no OPTIONS {ARRAY}")

    node.shell(f"touch {ARRAY}/file")
    assert "also name 1" in node.nodeagent("wipe-ssds", 0, "--yes", status=65).stderr
    second = "/dev/disk/by-id/google-local-nvme-ssd-1"
    node.shell(f"udevadm settle; mv {second} /dev/unclaimed")
    assert "not among the local" in node.nodeagent("wipe-ssds", 0, "--yes", status=65).stderr
    node.shell(f"mv /dev/unclaimed {second}")
    node.shell(f"test -e {ARRAY}/file; nodeagent wipe-ssds 0 1 --quick --yes; nodeagent mount-ssds")
    node.shell(f"mountpoint {ARRAY}; test ! -e {ARRAY}/file")

    # Killed part way, the next run ends with a new filesystem and not the one that was wiped.
    node.write("/run/kill_at.py", (CHECKOUT / "tests/disks/kill_at.py").read_text())
    for moment in itertools.count(1, 2):
        node.shell(f"touch {ARRAY}/wiped; nodeagent wipe-ssds 0 1 --yes")
        killed = node.run(PYTHON, "/run/kill_at.py", f"program:{moment}", "mount-ssds", status=None)
        if killed.returncode == 0:
            break
        assert "killed before" in killed.stderr
        node.shell(f"nodeagent mount-ssds; mountpoint {ARRAY}; test ! -e {ARRAY}/wiped")
    assert moment > 6
    node.nodeagent("wipe-ssds", 0, 1, "--yes")

    # Someone writes to the array of a killed run. That is kept, even if a member is blanked.
    node.write("/run/bin/mdadm", '#!/bin/sh\n/usr/sbin/mdadm "$@"; kill -9 $PPID\n')
    node.shell("chmod +x /run/bin/mdadm; ! PATH=/run/bin:$PATH nodeagent mount-ssds")
    copy = "dd bs=1M count=1 conv=fsync"
    node.shell(
        "echo rows >/dev/md/nodeagent; udevadm settle; mdadm --stop /dev/md/nodeagent;"
        f"{copy} if={second} of=/run/member; {copy} if=/dev/zero of={second}; udevadm settle"
    )
    assert "has been used" in node.nodeagent("mount-ssds", status=65).stderr
    node.shell(f"{copy} if=/run/member of={second}; udevadm settle")
    assert codes(node.json("mount-ssds", status=65), 0) == ["unsigned_data"]
    node.shell("head -c4 /dev/md/nodeagent | grep rows; nodeagent wipe-ssds 0 1 --quick --yes")

    # A program opens the array as soon as it is there.
    writer = "systemd-run -qu writer -pType=exec -pStandardOutput=file:/dev/md/nodeagent sleep 600"
    node.write("/run/bin/mdadm", f'#!/bin/sh\n/usr/sbin/mdadm "$@" && {writer}\n')
    wrapped = "chmod +x /run/bin/mdadm; PATH=/run/bin:$PATH nodeagent mount-ssds 2>&1"
    assert "open in sleep" in node.shell(wrapped, status=65)
    node.shell("systemctl stop writer; nodeagent wipe-ssds 0 1 --quick --yes")

    # Each release's array, and the directory on it, are taken over whether running or stopped.
    node.configure('[disks]\nraid0 = true\nbind = ["/var/lib/app"]')
    contents = f"cat {ARRAY}/file /var/lib/app/file; blkid -p -ovalue -sUUID /dev/nvme[01]n1"
    for commit, then in zip(RELEASES, ["unmount-ssds", "mount-ssds"], strict=True):
        node.shell("rm -r /var/lib/nodeagent /run/nodeagent")
        node.run(PYTHON, "-c", RELEASE, commit, "mount-ssds")
        before = node.shell(f"echo kept | tee {ARRAY}/file >/var/lib/app/file; {contents}")
        node.run(PYTHON, "-c", RELEASE, commit, then)
        assert (
            node.shell(f"nodeagent mount-ssds >&2; {contents}; ls -A {ARRAY}") == f"{before}file\n"
        )
        node.nodeagent("wipe-ssds", "--all", "--quick", "--yes")
    node.configure("[disks]\nraid0 = true")

    node.shell(
        "mdadm --create /dev/md/theirs --run -l0 -n2 /dev/nvme[01]n1; udevadm settle;"
        "echo rows >/dev/md/theirs"
    )
    assert set(codes(node.json("mount-ssds", status=65), 0)) == {"in_use", "foreign_array"}
    node.shell("nodeagent unmount-ssds; head -c4 /dev/md/theirs | grep rows")
    assert "held by md" in node.nodeagent("wipe-ssds", 0, 1, "--yes", status=65).stderr
