"""Someone's data is spared byte for byte, while a blank disk beside it is mounted."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from lab.network import eventually
from lab.sandbox import MIB
from nodeagent.disks.codes import REMEDIES, Code
from tests.support.disks import codes, digest, hold, make_raid_member, mounts, outcomes, put, wrap

SIZE = 128 * MIB
ZERO = "dd if=/dev/zero of=$1 conv=notrunc,fsync status=none"
CONTENTS = {
    "btrfs": ("mkfs.btrfs -q $1", "foreign_signature"),
    "LUKS": (
        "echo key | cryptsetup -q luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 $1",
        "foreign_signature",
    ),
    "swap": ("mkswap $1", "foreign_signature"),
    "LVM": ("pvcreate --devices $1 $1", "foreign_signature"),
    "ext3": ("mkfs.ext3 -q $1", "foreign_signature"),
    "GPT": ("echo label: gpt | sfdisk -q --no-reread --no-tell-kernel $1", "partitioned"),
    "MBR": ("echo , | sfdisk -q --no-reread --no-tell-kernel $1", "partitioned"),
    "backup GPT": (
        f"echo label: gpt | sfdisk -q --no-reread --no-tell-kernel $1; {ZERO} bs=1M count=1",
        "partitioned",
    ),
    "ext4 and btrfs": (
        "mkfs.btrfs -q $1; dd if=$1 of=/run/part bs=64k skip=1 count=1; mkfs.ext4 -qF $1;"
        "dd if=/run/part of=$1 bs=64k seek=1 conv=notrunc,fsync",
        "foreign_signature",
    ),
    "ext4 without superblock": (f"mkfs.ext4 -q $1; {ZERO} bs=4k count=1", "unsigned_data"),
    "text at the start": ("echo rows >$1", "unsigned_data"),
    "one byte at the end": (
        f"printf x | dd of=$1 bs=1 seek={SIZE - 1} conv=notrunc,fsync",
        "unsigned_data",
    ),
}


def assert_spared(sandbox, disks, *arguments, **options):
    """Run with a blank disk added after these, and return the report."""
    before = [digest(disk) for disk in disks]
    blank = sandbox.add_disk("google-local-ssd-63", size=SIZE)
    report = sandbox.json("mount-ssds", *arguments, status=65, **options)
    assert [digest(disk) for disk in disks] == before
    assert outcomes(report) == dict.fromkeys(range(len(disks)), "refused") | {63: "formatted"}
    assert ("/mnt/disks/ssd63", blank.device) in mounts(sandbox)
    return report


@pytest.mark.parametrize("raw", [False, True])
def test_every_kind_of_data_is_refused(sandbox, raw):
    *disks, member, noise = sandbox.add_google_ssds(len(CONTENTS) + 2, size=SIZE)
    for disk, (script, _) in zip(disks, CONTENTS.values(), strict=True):
        sandbox.run("bash", "-euc", script, "bash", disk.device)
    make_raid_member(member)
    for offset in (0, -MIB):
        put(noise, random.Random(offset).randbytes(MIB), offset)

    report = assert_spared(sandbox, [*disks, member, noise], "--block", 20 if raw else 0)
    expected = {name: {code} for name, (_, code) in CONTENTS.items()}
    expected |= {"RAID member": {"foreign_array"}, "noise": {"unsigned_data"}}
    assert {name: set(codes(report, n)) for n, name in enumerate(expected)} == expected


def test_a_disk_in_use_is_refused_and_its_user_named(sandbox):
    mounted, claimed = disks = sandbox.add_google_ssds(2, size=SIZE)
    sandbox.shell(f"mkfs.ext4 -q {mounted.device}; mount -m -o ro {mounted.device} /mnt/theirs")
    holder = "import os, time; os.open(%r, os.O_EXCL); print(flush=True); time.sleep(600)"
    sandbox.start("python", "-c", holder % claimed.device, stdout=subprocess.PIPE).stdout.readline()
    first, second, _ = assert_spared(sandbox, disks)["disks"]
    assert first["reasons"] == [{"code": "in_use", "message": "it is mounted at /mnt/theirs"}]
    assert "open in python (pid" in second["reasons"][0]["message"]


def test_a_disk_in_use_without_an_exclusive_claim_is_refused_too(sandbox):
    written, looped = disks = sandbox.add_google_ssds(2, size=SIZE)
    hold(sandbox, f"exec 3<>{written.device}")
    sandbox.add_disk(image=Path(looped.device))
    first, second, _ = assert_spared(sandbox, disks)["disks"]
    assert "open in sleep" in first["reasons"][0]["message"]
    assert "behind /dev/loop" in second["reasons"][0]["message"]
    sandbox.nodeagent("wipe-ssds", 1, "--yes", status=65)


def test_a_mount_that_something_above_it_covers_is_not_taken_for_sound(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.shell("nodeagent mount-ssds; mount -t tmpfs cover /mnt; mkdir -p /mnt/disks/ssd0")
    assert "target_occupied" in codes(sandbox.json("mount-ssds", status=65), 0)


def test_the_waiver_formats_unsigned_data_and_nothing_else(sandbox):
    unsigned, swap = sandbox.add_google_ssds(2, size=SIZE)
    put(unsigned, b"leftovers")
    sandbox.run("mkswap", swap.device)
    before = digest(swap)
    assert "disks.unsigned_data" in sandbox.nodeagent("mount-ssds", status=65).stderr
    sandbox.configure('[disks]\nunsigned_data = "format"')
    assert outcomes(sandbox.json("mount-ssds", status=65)) == {0: "formatted", 1: "refused"}
    assert digest(swap) == before


@pytest.mark.parametrize(
    ("misbehaviour", "code"),
    [
        ("exit 1", "unreadable"),
        ("echo BusyBox; exit", "unreadable"),
        ("exec sleep 600", "unreadable"),
        ("exit 0", "foreign_signature"),
    ],
)
def test_a_probe_that_fails_hangs_or_misses_never_means_blank(sandbox, misbehaviour, code):
    (disk,) = sandbox.add_google_ssds(1, size=SIZE)
    sandbox.run("mkswap", disk.device)
    sandbox.configure('[disks]\nunsigned_data = "format"\nprobe_timeout = 3')
    env = wrap(sandbox, "wipefs", f'[[ $* == *{disk.device} ]] && {{ {misbehaviour}; }}\nreal "$@"')
    assert codes(assert_spared(sandbox, [disk], env=env), 0) == [code]


def test_a_disk_that_cannot_be_read_or_written_is_refused(sandbox):
    shrunk, protected = disks = sandbox.add_google_ssds(2, size=SIZE)
    shrunk.image.write_bytes(b"")
    sandbox.run("losetup", "--set-capacity", shrunk.device)
    sandbox.run("blockdev", "--setro", protected.device)
    try:
        report = assert_spared(sandbox, disks)
    finally:
        sandbox.run("blockdev", "--setrw", protected.device)
    assert (codes(report, 0), codes(report, 1)) == (["unreadable"], ["read_only"])


def test_a_disk_too_small_to_probe_is_refused(sandbox):
    disks = sandbox.add_google_ssds(1, size=MIB)
    assert codes(assert_spared(sandbox, disks), 0) == ["unreadable"]


def test_a_mount_that_turned_read_only_is_not_called_ready(sandbox):
    sandbox.add_google_ssds(1, size=SIZE)
    sandbox.shell("nodeagent mount-ssds; mount -o remount,ro /mnt/disks/ssd0")
    assert codes(sandbox.json("mount-ssds", status=65), 0) == ["read_only"]


def test_a_mount_point_that_is_taken_is_not_covered(sandbox):
    disks = sandbox.add_google_ssds(3, size=SIZE)
    sandbox.shell(
        "mkdir -p /mnt/disks/ssd{0,1} /run/elsewhere; cd /mnt/disks; echo mine >ssd0/notes;"
        "mount -t tmpfs tmpfs ssd1; ln -s /run/elsewhere ssd2"
    )
    report = assert_spared(sandbox, disks)
    assert [codes(report, index) for index in range(3)] == [["target_occupied"]] * 3
    sandbox.shell("cd /mnt/disks; grep mine ssd0/notes; touch ssd{0,1,2}/still-writable")


def test_a_refused_disk_leaves_a_mount_point_that_not_even_root_can_fill(sandbox):
    (disk,) = sandbox.add_google_ssds(1, size=SIZE)
    put(disk, b"rows")
    sandbox.nodeagent("mount-ssds", status=65)
    assert "not permitted" in sandbox.run("touch", "/mnt/disks/ssd0/file", status=1).stderr
    sandbox.shell("nodeagent wipe-ssds 0 --yes; nodeagent mount-ssds; touch /mnt/disks/ssd0/file")


def test_raid_over_disks_that_are_in_use_singly_touches_none(sandbox):
    disks = sandbox.add_google_ssds(2, size=SIZE)
    sandbox.shell("nodeagent mount-ssds; nodeagent unmount-ssds")
    disks.append(sandbox.add_disk("google-local-ssd-2", size=SIZE))
    before = [digest(disk) for disk in disks]
    report = sandbox.json("mount-ssds", "--raid0", status=65)
    assert [codes(report, n) for n in range(3)] == [["has_filesystem"]] * 2 + [["array_blocked"]]
    assert [digest(disk) for disk in disks] == before


def test_raid_of_one_disk_uses_it_bare(sandbox):
    _, disk = sandbox.add_google_ssds(2, size=SIZE)
    sandbox.nodeagent("mount-ssds", "--raid0", "--block", 1)
    assert mounts(sandbox) == [("/mnt/disks/array", disk.device)]
    assert not sandbox.json("mount-ssds", "--raid0", "--block", 1)["changed"]

    sandbox.add_disk("google-local-ssd-2", size=SIZE)
    sandbox.reboot()
    report = sandbox.json("mount-ssds", "--raid0", "--block", 1, status=65)
    assert (outcomes(report)[1], codes(report, 2)) == ("mounted", ["not_in_array"])


def test_a_lone_disk_that_was_refused_is_not_remembered_as_the_array(sandbox):
    (disk,) = sandbox.add_google_ssds(1, size=SIZE)
    sandbox.run("mkswap", disk.device)
    sandbox.nodeagent("mount-ssds", "--raid0", status=65)
    sandbox.add_disk("google-local-ssd-1", size=SIZE)
    assert codes(sandbox.json("mount-ssds", "--raid0", status=65), 1) == ["array_blocked"]


def test_a_disk_that_someone_has_locked_is_waited_for_and_then_left(sandbox):
    locked, _ = sandbox.add_google_ssds(2, size=SIZE)
    before = digest(locked)
    hold(sandbox, f"exec 3<{locked.device}; flock 3")
    sandbox.configure("[disks]\nprobe_timeout = 3")
    report = sandbox.json("mount-ssds", status=75)
    assert (outcomes(report), digest(locked)) == ({0: "failed", 1: "formatted"}, before)


def test_a_disk_that_loses_its_name_while_we_wait_for_its_lock_is_left(sandbox):
    (disk,) = sandbox.add_google_ssds(1, size=SIZE)
    other = sandbox.add_disk(size=SIZE)
    before = digest(disk)
    locker = hold(sandbox, f"exec 3<{disk.device}; flock 3")
    agent = sandbox.start("nodeagent", "mount-ssds", "--json", stdout=subprocess.PIPE)
    eventually(lambda: sandbox.shell(f"find /proc/*/fd -lname {disk.device} | wc -l") == "2\n")
    sandbox.run("ln", "-sf", other.device, "/dev/disk/by-id/google-local-ssd-0")
    locker.kill()
    report = json.loads(agent.communicate(timeout=60)[0])
    assert (codes(report, 0), digest(disk)) == (["unreadable"], before)


def test_mdadm_is_not_believed_when_no_array_runs(sandbox):
    sandbox.add_google_ssds(2, size=SIZE)
    env = wrap(sandbox, "mdadm", '[[ $1 == --create ]] || real "$@"')
    report = sandbox.json("mount-ssds", "--raid0", env=env, status=1)
    assert "the array is not running" in report["disks"][0]["reasons"][0]["message"]
    assert mounts(sandbox) == []


def test_every_code_has_a_remedy():
    assert set(REMEDIES) == set(Code)
