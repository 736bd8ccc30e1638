"""Killed, hung, damaged or run four times at once, the next run converges."""

import itertools
import json
import random
import signal
from pathlib import Path

import pytest

from lab.sandbox import MIB
from tests.support.disks import (
    LEDGER,
    STATE,
    add_noisy_disk,
    codes,
    digest,
    mounts,
    outcomes,
    put,
    wrap,
)

KILLED = -signal.SIGKILL
KILL_AT = Path(__file__).with_name("kill_at.py")
DAMAGE = {
    "ext4": "debugfs -wR 'clri <2>' $1; debugfs -wR 'ssv state 2' $1",
    "xfs": "xfs_db -x -c 'agi 1' -c 'write -d magicnum 0' $1",
}


def intents(sandbox):
    records = json.loads(sandbox.path(LEDGER).read_text())["disks"].values()
    return [record["format_intent"] for record in records if "format_intent" in record]


def kill_in_mkfs(sandbox, fs_type, leaving):
    env = wrap(sandbox, f"mkfs.{fs_type}", f"disk=${{!#}}; {leaving}; kill -KILL $PPID")
    sandbox.nodeagent("mount-ssds", "--fs-type", fs_type, env=env, status=KILLED)
    assert intents(sandbox)


@pytest.mark.parametrize(
    ("settings", "last_target"),
    [
        ('spec = "1,scsi,block;1,scsi,fs"', "/mnt/disks/by-uuid/*/*"),
        ('block = 1\nfs_type = "xfs"\nbind = ["/var/lib/app"]', "/var/lib/app"),
    ],
)
def test_killed_before_any_one_change_the_next_run_finishes(sandbox, settings, last_target):
    seeded = random.Random(3)
    sandbox.configure(f"[disks]\n{settings}")
    sandbox.write("/var/lib/app/file", "carried")
    for moment in itertools.count(1):
        disks = sandbox.add_google_ssds(2)
        first = sandbox.run("python", KILL_AT, moment, "mount-ssds", status=None)
        if first.returncode != KILLED:
            break
        if seeded.random() < 0.5:
            sandbox.reboot()
        report = sandbox.json("mount-ssds")
        assert [source for _, source in mounts(sandbox)] == [disks[1].device] * 2, first.stderr
        sandbox.shell(
            f"mountpoint {last_target}; grep carried /var/lib/app/file; test -k /mnt/disks/ssd1;"
            f"test {report['disks'][0]['target']} -ef {disks[0].device}"
        )
        assert not intents(sandbox)
        for disk in disks:
            sandbox.remove_disk(disk)
        sandbox.shell(f"rm -r {STATE}*")
        sandbox.reboot()
    assert first.returncode == 0
    assert moment > 15


HALF_MADE = {
    "ext4 with no superblock yet": (
        "ext4",
        'real "$@"; dd if=/dev/zero of=$disk bs=4k count=1 conv=fsync',
    ),
    "ext4 whose root never reached the disk": ("ext4", 'real "$@"; debugfs -wR "clri <2>" $disk'),
    "XFS still in progress": ("xfs", 'real "$@"; xfs_db -x -c sb -c "write inprogress 1" $disk'),
}


@pytest.mark.parametrize(("fs_type", "leaving"), HALF_MADE.values(), ids=HALF_MADE)
def test_our_own_half_made_filesystem_is_made_again(sandbox, fs_type, leaving):
    sandbox.add_google_ssds(1)
    kill_in_mkfs(sandbox, fs_type, leaving)
    assert outcomes(sandbox.json("mount-ssds")) == {0: "formatted"}
    sandbox.shell("touch /mnt/disks/ssd0/file")
    assert not intents(sandbox)


@pytest.mark.parametrize(
    "theirs",
    [
        "mkswap $disk",
        "echo rows | dd of=$disk conv=fsync",
        "echo rows | dd of=$disk bs=4k seek=20 conv=fsync",
        "real -q $disk; dd if=/dev/zero of=$disk bs=4k count=1 conv=fsync",
    ],
)
def test_an_intent_covers_nothing_else_found_on_the_disk(sandbox, theirs):
    (disk,) = sandbox.add_google_ssds(1, size=64 * MIB)
    kill_in_mkfs(sandbox, "ext4", theirs)
    before = digest(disk)
    sandbox.add_disk("google-local-ssd-1")
    assert outcomes(sandbox.json("mount-ssds", status=65)) == {0: "refused", 1: "formatted"}
    assert digest(disk) == before


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_finished_filesystem_that_someone_used_meanwhile_is_kept(sandbox, fs_type):
    (disk,) = sandbox.add_google_ssds(1)
    kill_in_mkfs(sandbox, fs_type, 'real "$@"')
    sandbox.shell(f"mount -m {disk.device} /mnt/by-hand; echo kept >/mnt/by-hand/file")
    sandbox.reboot()
    assert outcomes(sandbox.json("mount-ssds")) == {0: "mounted"}
    assert sandbox.shell("cat /mnt/disks/ssd0/file") == "kept\n"


def test_a_used_filesystem_is_not_reformatted_for_damage_under_a_leftover_intent(sandbox):
    (disk,) = sandbox.add_google_ssds(1, size=64 * MIB)
    kill_in_mkfs(sandbox, "ext4", 'real "$@"')
    sandbox.shell(f"mount -m {disk.device} /mnt/by-hand; echo kept >/mnt/by-hand/file")
    sandbox.reboot()
    sandbox.run("bash", "-euc", DAMAGE["ext4"], "bash", disk.device)
    assert codes(sandbox.json("mount-ssds", status=65), 0) == ["damaged"]


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_real_mkfs_killed_part_way_on_a_disk_of_noise_is_made_again(sandbox, fs_type):
    for writes in (1, 2, 3, 5, 9, 14):
        disk = add_noisy_disk(sandbox, f"AWS{writes}", 512 * MIB)
        inject = f"--inject=write,pwrite64:signal=KILL:when={writes}"
        kill_in_mkfs(sandbox, fs_type, f'strace -fo /dev/null {inject} /usr/sbin/${{0##*/}} "$@"')
        assert outcomes(sandbox.json("mount-ssds")) == {0: "formatted"}
        sandbox.nodeagent("unmount-ssds")
        sandbox.remove_disk(disk)


def test_the_next_run_adopts_what_a_mount_that_outlived_its_agent_mounted(sandbox):
    sandbox.add_google_ssds(1)
    env = wrap(sandbox, "mount", 'kill -KILL $PPID; sleep 2; real "$@"')
    sandbox.nodeagent("mount-ssds", env=env, status=KILLED)
    sandbox.shell("nodeagent mount-ssds; test -k /mnt/disks/ssd0")


def test_the_next_run_waits_for_a_mkfs_that_outlived_its_agent(sandbox):
    sandbox.add_google_ssds(1)
    env = wrap(sandbox, "mkfs.ext4", 'kill -KILL $PPID; sleep 2; real "$@"; touch /run/finished')
    sandbox.nodeagent("mount-ssds", env=env, status=KILLED)
    sandbox.shell("nodeagent mount-ssds; test -e /run/finished; touch /mnt/disks/ssd0/file")


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_filesystem_with_a_dirty_journal_is_recovered(sandbox, fs_type):
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("mount-ssds", "--fs-type", fs_type)
    sandbox.shell("cd /mnt/disks/ssd0; mkdir d{1..50}; echo kept >file; sync file")
    sandbox.run("xfs_io", "-x", "-c", "shutdown -f", "/mnt/disks/ssd0")
    sandbox.reboot()
    no_walk_of_every_inode = wrap(sandbox, "xfs_repair", "exit 1")
    assert outcomes(sandbox.json("mount-ssds", env=no_walk_of_every_inode)) == {0: "mounted"}
    assert sandbox.shell("cat /mnt/disks/ssd0/file") == "kept\n"


@pytest.mark.parametrize(("fs_type", "damage"), DAMAGE.items())
def test_damage_that_the_check_cannot_fix_is_refused_not_reformatted(sandbox, fs_type, damage):
    (disk,) = sandbox.add_google_ssds(1)
    sandbox.nodeagent("mount-ssds", "--fs-type", fs_type)
    sandbox.shell("echo irreplaceable >/mnt/disks/ssd0/file; nodeagent unmount-ssds")
    uuid = sandbox.shell(f"blkid -p -ovalue -sUUID {disk.device}")
    sandbox.run("bash", "-euc", damage, "bash", disk.device)
    assert codes(sandbox.json("mount-ssds", status=65), 0) == ["damaged"]
    assert sandbox.shell(f"blkid -p -ovalue -sUUID {disk.device}") == uuid
    sandbox.run("grep", "-qa", "irreplaceable", disk.device)


def test_a_checker_that_is_too_old_is_quoted_and_the_filesystem_not_called_damaged(sandbox):
    (disk,) = sandbox.add_google_ssds(1)
    sandbox.shell(f"mkfs.ext4 -q {disk.device}; debugfs -wR 'feature FEATURE_C30' {disk.device}")
    (reason,) = sandbox.json("mount-ssds", "--adopt", status=1)["disks"][0]["reasons"]
    assert reason["code"] == "command_failed"
    assert "newer version of e2fsck" in reason["message"]


def test_a_hung_mkfs_is_given_up_on_and_holds_up_no_other_disk(sandbox):
    hung, _ = sandbox.add_google_ssds(2)
    sandbox.configure("[disks]\ncommand_timeout = 5")
    waits_for_sibling = "until mountpoint -q /mnt/disks/ssd1; do sleep .1; done; touch /run/seen"
    script = f'[[ $* == *{hung.device} ]] && {{ {waits_for_sibling}; sleep 600; }}\nreal "$@"'
    report = sandbox.json("mount-ssds", env=wrap(sandbox, "mkfs.ext4", script), status=75)
    assert (outcomes(report), codes(report, 0)) == ({0: "failed", 1: "formatted"}, ["timed_out"])
    assert report["disks"][0]["reasons"][0]["message"].endswith("(disks.command_timeout)")
    assert sandbox.path("/run/seen").exists()
    assert outcomes(sandbox.json("mount-ssds")) == {0: "formatted", 1: "unchanged"}


def test_mkfs_and_the_check_run_under_the_lock_that_udev_honours(sandbox):
    sandbox.add_google_ssds(1)
    script = 'flock -ns "${!#}" true || echo $0 >>/run/locked; real "$@"'
    wrap(sandbox, "mkfs.ext4", script)
    env = wrap(sandbox, "e2fsck", script)
    sandbox.shell("nodeagent mount-ssds; nodeagent unmount-ssds; nodeagent mount-ssds", env=env)
    assert sandbox.shell("xargs -n1 basename </run/locked").split() == ["mkfs.ext4", "e2fsck"]
    sandbox.shell("flock -n /dev/disk/by-id/google-local-ssd-0 true")


def test_four_runs_at_once_format_and_mount_each_disk_once(sandbox):
    disks = sandbox.add_google_ssds(6)
    put(disks[5], b"rows")
    runs = [sandbox.start("nodeagent", "mount-ssds", "--json", stdout=-1) for _ in range(4)]
    reports = [json.loads(run.communicate()[0]) for run in runs]
    for index in range(5):
        found = sorted(outcomes(report)[index] for report in reports)
        assert found == ["formatted", "unchanged", "unchanged", "unchanged"]
    assert mounts(sandbox) == [(f"/mnt/disks/ssd{n}", disks[n].device) for n in range(5)]


def test_a_write_that_hangs_names_its_own_timeout(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.configure("[disks]\nprobe_timeout = 4")
    hanging = "import os, time; os.fdatasync = lambda _: time.sleep(600); import nodeagent.__main__"
    result = sandbox.run("python", "-c", hanging, "mount-ssds", status=75)
    assert "no answer in 4 s (disks.probe_timeout)" in result.stderr
