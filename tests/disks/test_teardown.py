"""`unmount-ssds` and `wipe-ssds`."""

import subprocess

import pytest

from lab.sandbox import MIB, NOBODY
from tests.support.disks import STATE, codes, digest, hold, make_raid_member, mounts, outcomes, put


def test_unmounting_undoes_any_layout_and_keeps_the_data(sandbox):
    sandbox.add_google_ssds(2)
    sandbox.nodeagent("mount-ssds", "--spec", "1,scsi,block;1,scsi,fs")
    sandbox.shell("echo kept >/mnt/disks/ssd1/file")
    assert sandbox.json("unmount-ssds")["changed"]
    assert mounts(sandbox) == []
    assert sandbox.shell("find /mnt/disks /dev/disk/by-uuid -name '*ssd[-0-9]*'") == ""
    assert not sandbox.json("unmount-ssds")["changed"]
    sandbox.nodeagent("mount-ssds", "--block", 1)
    assert sandbox.shell("cat /mnt/disks/ssd1/file") == "kept\n"


@pytest.mark.parametrize("use", ["cd /mnt/disks/ssd0", "exec 3>/mnt/disks/ssd0/file"])
def test_a_busy_mount_names_its_holder_and_the_others_are_unmounted(sandbox, use):
    disks = sandbox.add_google_ssds(2)
    sandbox.nodeagent("mount-ssds")
    hold(sandbox, use)
    pid = sandbox.shell("pgrep -x sleep").strip()
    assert f"sleep (pid {pid})" in sandbox.nodeagent("unmount-ssds", status=1).stderr
    assert mounts(sandbox) == [("/mnt/disks/ssd0", disks[0].device)]


def test_someone_elses_mounts_are_left(sandbox):
    theirs, _ = sandbox.add_google_ssds(2)
    sandbox.shell(f"mkfs.ext4 -q {theirs.device}; mount -m {theirs.device} /mnt/theirs")
    sandbox.nodeagent("mount-ssds", status=65)
    sandbox.shell("mount -t tmpfs cover /mnt/disks/ssd1; touch /mnt/disks/ssd1/file")
    assert "cover is mounted" in sandbox.nodeagent("unmount-ssds", status=1).stderr
    sandbox.shell("mountpoint /mnt/theirs; test -e /mnt/disks/ssd1/file")


def test_a_run_in_another_namespace_leaves_the_hosts_mounts(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.configure('[disks]\nspec = "1,scsi,fs"')
    hold(sandbox, ":", "unshare", "--mount")
    sandbox.nodeagent("mount-ssds")
    before = mounts(sandbox)
    sandbox.run("unshare", "--mount", "nodeagent", "unmount-ssds")
    sandbox.shell("nsenter -m -t $(pgrep -nx sleep) nodeagent mount-ssds", status=65)
    assert mounts(sandbox) == before


def test_a_wipe_leaves_our_mount_in_place_if_a_container_has_one_of_its_own(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("mount-ssds")
    hold(sandbox, ":", "unshare", "--mount")
    assert "namespace of sleep" in sandbox.nodeagent("wipe-ssds", 0, "--yes", status=65).stderr
    assert len(mounts(sandbox)) == 1
    assert "sleep (pid" in sandbox.nodeagent("unmount-ssds").stderr


def test_a_service_whose_namespace_follows_the_hosts_does_not_stop_a_wipe(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.shell("mount --make-rshared /mnt; nodeagent mount-ssds")
    hold(sandbox, ":", "unshare", "--mount", "--propagation=slave")
    sandbox.nodeagent("wipe-ssds", 0, "--yes")
    assert outcomes(sandbox.json("mount-ssds")) == {0: "formatted"}


def test_wiping_makes_the_named_disks_blank_and_spares_the_rest(sandbox):
    disks = sandbox.add_google_ssds(4)
    sandbox.shell(f"echo label: gpt | sfdisk -q --no-reread --no-tell-kernel {disks[3].device}")
    sandbox.nodeagent("mount-ssds", "--block", 1, status=65)
    sandbox.shell("echo rows | tee /dev/disk/nodeagent/ssd0 /mnt/disks/ssd{1,2}/file")
    sandbox.nodeagent("wipe-ssds", 0, 1, 3, "--yes")
    report = sandbox.json("mount-ssds")
    assert outcomes(report) == {0: "formatted", 1: "formatted", 2: "unchanged", 3: "formatted"}
    assert sandbox.shell("ls /mnt/disks/*/file") == "/mnt/disks/ssd2/file\n"


def test_partitions_that_only_the_kernel_knows_are_no_disks_and_go_with_a_wipe(sandbox):
    (disk,) = sandbox.add_google_ssds(1)
    name = disk.device.removeprefix("/dev/")
    sandbox.shell(
        f"addpart {disk.device} 1 4096 8192; cd /dev/disk/by-id;"
        f"mknod {disk.device}p1 b $(tr : ' ' </sys/class/block/{name}p1/dev);"
        f"ln -s {disk.device}p1 google-local-ssd-0-part1; ln -s {disk.device}p1 google-local-ssd-1"
    )
    try:
        report = sandbox.json("mount-ssds", status=65)
        assert (outcomes(report), codes(report, 0)) == ({0: "refused"}, ["partitioned"])
        sandbox.nodeagent("wipe-ssds", 0, "--yes")
        assert outcomes(sandbox.json("mount-ssds")) == {0: "formatted"}
    finally:
        sandbox.run("delpart", disk.device, 1, status=None)


@pytest.mark.parametrize(
    ("arguments", "user", "status", "message"),
    [
        (["0"], None, 2, "--yes"),
        (["0", "7", "--yes"], None, 2, "index 7"),
        (["0", "--yes"], NOBODY, 77, "root"),
        (["0", "1", "--yes"], None, 65, "open in sleep"),
        (["0", "2", "--yes"], None, 65, "mounted at /mnt/theirs"),
    ],
)
def test_a_wipe_that_is_unconfirmed_or_unsafe_wipes_nothing(
    sandbox, arguments, user, status, message
):
    disks = sandbox.add_google_ssds(3, size=32 * MIB)
    put(disks[0], b"rows")
    hold(sandbox, f"exec 3<{disks[1].device}")
    sandbox.shell(f"mkfs.ext4 -q {disks[2].device}; mount -r -m {disks[2].device} /mnt/theirs")
    before = [digest(disk) for disk in disks]
    assert message in sandbox.nodeagent("wipe-ssds", *arguments, user=user, status=status).stderr
    assert [digest(disk) for disk in disks] == before


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 1)])
def test_a_terminal_is_asked_and_the_default_is_no(sandbox, answer, status):
    (disk,) = sandbox.add_google_ssds(1, size=32 * MIB)
    put(disk, b"rows")
    script = f"echo {answer} | script -qec 'nodeagent wipe-ssds 0' /dev/null"
    assert "google-local-ssd-0" in sandbox.shell(script, status=status)
    assert (sandbox.shell(f"head -c4 {disk.device}") == "rows") == bool(status)


def test_a_disk_that_is_swapped_while_the_question_waits_is_not_wiped(sandbox):
    (disk,) = sandbox.add_google_ssds(1, size=32 * MIB)
    other = sandbox.add_disk(size=32 * MIB)
    put(disk, b"rows")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    wipe = sandbox.start("script", "-qec", "nodeagent wipe-ssds 0", "/dev/null", **pipes)
    assert "google-local-ssd-0" in wipe.stdout.readline()
    sandbox.run("ln", "-sf", other.device, "/dev/disk/by-id/google-local-ssd-0")
    assert "changed in the meantime" in wipe.communicate("y\n", timeout=60)[0]
    assert (wipe.returncode, sandbox.shell(f"head -c4 {disk.device}")) == (65, "rows")


def test_one_busy_mount_stops_the_whole_wipe(sandbox):
    sandbox.add_google_ssds(2)
    sandbox.shell("nodeagent mount-ssds; echo rows | tee /mnt/disks/ssd{0,1}/file")
    hold(sandbox, "cd /mnt/disks/ssd1")
    assert "held by sleep" in sandbox.nodeagent("wipe-ssds", 0, 1, "--yes", status=65).stderr
    sandbox.nodeagent("mount-ssds")
    assert sandbox.shell("cat /mnt/disks/ssd{0,1}/file") == "rows\nrows\n"


@pytest.mark.parametrize("remove", ["", "disks.lock"])
def test_disks_are_unmounted_although_the_state_cannot_be_written(sandbox, remove):
    sandbox.add_google_ssds(1)
    sandbox.shell(f"nodeagent mount-ssds; cd {STATE}; rm -f {remove}; mount --bind -o ro . {STATE}")
    sandbox.nodeagent("unmount-ssds")
    assert mounts(sandbox) == []


def test_a_leftover_of_an_older_array_is_wiped_without_the_present_one(sandbox):
    leftover, *members = sandbox.add_google_ssds(3)
    make_raid_member(leftover, "any:nodeagent", array=1)
    for member in members:
        make_raid_member(member, "any:nodeagent", array=2)
    before = list(map(digest, members))
    assert "also name 2." in sandbox.nodeagent("wipe-ssds", 1, "--yes", status=65).stderr
    sandbox.nodeagent("wipe-ssds", 0, "--yes")
    assert sandbox.shell(f"wipefs {leftover.device}") == ""
    assert list(map(digest, members)) == before
