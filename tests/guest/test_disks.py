"""Real boots, with the units as shipped: udev's own links, SCSI, NVMe and md."""

import hashlib
import itertools
import shutil

import pytest

from lab import release
from lab.guest_image import ENVIRONMENT
from lab.sandbox import CHECKOUT, MIB
from tests.support.disks import LEDGER, codes, outcomes

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1500)]

PYTHON = f"{ENVIRONMENT}/bin/python"
UNIT = "nodeagent-ssds.service"
ARRAY = "/mnt/disks/array"
RELEASES = release.FIRST, release.LAST
RELEASE = """import sys
sys.path.insert(0, "/opt/" + sys.argv.pop(1))
from nodeagent.cli import main
assert main.__file__.startswith("/opt/")
main.main()
"""


@pytest.fixture
def node(guest):
    guest.before_first_boot("/etc/systemd/system/nodeagent.service").symlink_to("/dev/null")
    return guest


def boot(node, status=0):
    node.boot()
    unit = node.unit(UNIT)
    assert (unit["ExecMainCode"], unit["ExecMainStatus"]) == ("1", str(status)), node.journal()


def reboot_with_disks_reordered(node, status=0):
    node.shut_down()
    node.disks.reverse()
    boot(node, status)


def stop_and_start(node):
    """Every disk comes back blank, and on AWS under a new serial."""
    node.shut_down()
    for disk in list(node.disks):
        node.replace_disk(disk, disk.serial.replace("AWS1", "AWS2"))
    boot(node)


def cut_power_in(node, program, afterwards=":"):
    """Boot, and pull the plug once this program has run and the script has undone part of it."""
    wrapper = node.before_first_boot(f"/usr/local/sbin/{program}")
    wrapper.write_text(
        f'#!/bin/bash\n[[ -e /cut || $1 == --[edi]* ]] && exec /usr/sbin/{program} "$@"\n'
        f'/usr/sbin/{program} "$@"; {afterwards}\n'
        "touch /cut; sync /cut /; touch /run/cut; sleep 600\n"
    )
    wrapper.chmod(0o755)
    node.boot(wait=False)
    node.wait_until("test -e /run/cut", timeout=400)
    assert "_intent" in node.shell(f"cat {LEDGER}")
    node.cut_power()


def digest(disk):
    with disk.image.open("rb") as image:
        return hashlib.file_digest(image, "sha256").digest()


def test_single_disks_through_a_power_cut_a_reordering_and_a_stop(node):
    node.add_google_ssds(3)
    for number in (2, 1):
        node.add_disk(f"AWS1000{number}", "nvme")
    node.configure("[disks]\nblock = 1\nexpect = 5")
    cut_power_in(node, "mkfs.ext4", "dd if=/dev/zero of=${!#} bs=4k count=1 conv=fsync")
    boot(node)
    before = node.json("scan")["disks"]
    assert [disk["platform"] for disk in before] == ["google"] * 3 + ["aws"] * 2
    files = ["/dev/disk/nodeagent/ssd0", *(f"/mnt/disks/ssd{n}/file" for n in range(1, 5))]
    node.shell(";".join(f"printf {n} >{file}" for n, file in enumerate(files)))

    reboot_with_disks_reordered(node)
    after = node.json("scan")["disks"]
    assert [disk["path"] for disk in after] == [disk["path"] for disk in before]
    assert [disk["device"] for disk in after] != [disk["device"] for disk in before]
    assert node.shell(f"head -qc1 {' '.join(files)}") == "01234"

    stop_and_start(node)
    node.shell("for n in 1 2 3 4; do mountpoint /mnt/disks/ssd$n; done; ! ls /mnt/disks/*/file")
    assert set(outcomes(node.json("mount-ssds")).values()) == {"unchanged"}
    # udev saw the new filesystems, although the disks were locked while they were made.
    node.wait_until("test -L /dev/disk/by-uuid/$(blkid -p -ovalue -sUUID /dev/nvme0n1)")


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

    # Killed at any step, the next run ends with a new filesystem and not the one that was wiped.
    node.write("/run/kill_at.py", (CHECKOUT / "tests/disks/kill_at.py").read_text())
    for moment in itertools.count(1):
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


def link_namespaces(node, numbers):
    """Google's rule, as it turns out when the kernel finds the namespaces in this order."""
    rule = 'KERNEL=="nvme*", ATTR{{nsid}}=="{}", SYMLINK+="disk/by-id/google-local-nvme-ssd-{}"\n'
    rules = (rule.format(namespace, number) for namespace, number in enumerate(numbers, start=1))
    node.write("/etc/udev/rules.d/65-google.rules", "".join(rules))


def test_namespaces_of_one_controller_keep_roles_and_files_when_their_links_change_places(node):
    for namespace in (1, 2, 3):
        node.add_disk("nvme_card", "nvme", size=256 * MIB, namespace=namespace)
    link_namespaces(node, (0, 1, 2))
    node.configure("[disks]\nblock = 1")
    # As on Azure under RHEL: fstab has a mount on /mnt that fails, and cloud-init's comes late.
    node.write(
        "/etc/systemd/system/cloud-init.service",
        "[Service]\nType=oneshot\nExecStart=sh -c 'sleep 10; mount -t tmpfs temporary /mnt'\n",
    )
    wanted = "/etc/systemd/system/multi-user.target.wants/cloud-init.service"
    node.before_first_boot(wanted).symlink_to("../cloud-init.service")
    node.write("/etc/fstab", "none /mnt no-such-type nofail\n")
    boot(node)
    raw = "dd bs=1 seek=4198400 status=none conv=fsync of=/dev/disk/nodeagent/ssd0"
    node.shell(f"printf 0 | {raw}; for n in 1 2; do printf $n >/mnt/disks/ssd$n/file; done")

    link_namespaces(node, (1, 2, 0))
    node.shut_down()
    boot(node)
    name = "$(basename $(realpath /dev/disk/by-id/google-local-nvme-ssd-0))"
    assert node.shell(f"cat /sys/block/{name}/nsid") == "3\n"
    read_raw = "dd bs=1 skip=4198400 count=1 status=none if=/dev/disk/nodeagent/ssd0"
    assert node.shell(f"{read_raw}; cat /mnt/disks/ssd[12]/file") == "012"
    assert set(outcomes(node.json("mount-ssds")).values()) == {"unchanged"}


def test_bare_metal_with_both_kinds_of_encryption_and_an_erase(node):
    """One rule by model fits the system's disk, two namespaces of one drive, and two drives."""
    node.root_device = "nvme,serial=SYSTEM"
    first, second = (node.add_disk("nvme_card", "nvme", 256 * MIB, namespace=n) for n in (1, 2))
    drives = [node.add_disk(f"DRIVE{number}", "nvme", 256 * MIB) for number in (1, 2)]
    rule = '[disks]\nmatch = [{ model = "qemu nvme*" }]\n'
    # The boot unit stripes the drives. The namespaces have settings and state of their own.
    node.configure(
        f'{rule}exclude = [{{ serial = "nvme_card*" }}]\nraid0 = true\nexpect = 2\n'
        'encrypt = "ephemeral"\nbind = ["/var/lib/app"]'
    )
    node.write(
        "/etc/kept.toml",
        f'{rule}exclude = [{{ serial = "DRIVE*" }}]\nencrypt = "key-file"\nkey_file = "/etc/key"\n'
        'mount_root = "/mnt/kept"\nbind = ["/srv/app"]\n[node]\nstate_dir = "/var/lib/kept"',
    )
    kept = "--config", "/etc/kept.toml"
    files = f"{ARRAY}/file /var/lib/app/file /mnt/kept/ssd0/file /mnt/kept/ssd1/file /srv/app/file"
    boot(node)
    node.shell("umask 077; head -c 64 /dev/urandom >/etc/key")
    assert outcomes(node.json("mount-ssds", *kept)) == {0: "formatted", 1: "formatted"}
    node.shell(f"echo plaintext | tee {files}; nodeagent unmount-ssds; nodeagent mount-ssds")
    assert node.shell(f"cat {files}") == "plaintext\n" * 5
    assert not node.json("mount-ssds")["changed"]
    assert "pbkdf2" not in node.shell("cryptsetup luksDump /dev/md/nodeagent").split("Tokens")[0]

    node.shut_down()
    assert not any(b"plaintext" in disk.image.read_bytes() for disk in (first, second, *drives))
    before = digest(first), digest(second)
    boot(node)
    assert node.shell(f"mountpoint -q /var/lib/app; ls -A {ARRAY} /var/lib/app | wc -w") == "2\n"
    node.shell("mv /etc/key /etc/right; umask 077; head -c 64 /dev/urandom >/etc/key")
    assert codes(node.json("mount-ssds", *kept, status=65), 0) == ["wrong_key"]
    off = {"NODEAGENT_DISKS_ENCRYPT": "off"}
    assert codes(node.json("mount-ssds", *kept, env=off, status=65), 0) == ["encryption_differs"]
    assert (digest(first), digest(second)) == before
    node.shell("mv /etc/right /etc/key; nodeagent mount-ssds --config /etc/kept.toml")
    assert node.shell("cat /mnt/kept/ssd?/file /srv/app/file") == "plaintext\n" * 3

    (receipt,) = node.json("wipe-ssds", 1, "--yes", *kept)["receipts"]
    assert (receipt["method"], receipt["serial"]) == ("nvme-user-data-erase", "nvme_card_2")
    assert not any(second.image.read_bytes())
    assert node.shell("sync; echo 3 >/proc/sys/vm/drop_caches; cat /srv/app/file") == "plaintext\n"
    receipts = node.json("wipe-ssds", "--all", "--yes")["receipts"]
    assert [receipt["serial"] for receipt in receipts] == ["DRIVE1", "DRIVE2"]
