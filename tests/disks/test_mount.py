"""The ordinary life of local SSDs, on real loop devices."""

import json

import pytest

from lab.sandbox import GIB, MIB, NOBODY
from tests.support.disks import LEDGER, codes, digest, mounts, outcomes, put, wrap


def places(report):
    return {disk["index"]: (disk["role"], disk["target"]) for disk in report["disks"]}


def test_twelve_disks_keep_roles_paths_and_files_through_a_rerun_and_a_lossy_reboot(sandbox):
    disks = {n: sandbox.add_disk(f"google-local-ssd-{n}") for n in reversed(range(12))}
    expected = {n: ("block", f"/dev/disk/nodeagent/ssd{n}") for n in range(3)}
    expected |= {n: ("filesystem", f"/mnt/disks/ssd{n}") for n in range(3, 12)}
    files = {n: target + ("/file" if n >= 3 else "") for n, (_, target) in expected.items()}

    first = sandbox.json("mount-ssds", "--block", 3)
    assert first["changed"]
    assert list(places(first).items()) == list(expected.items())
    sandbox.shell(";".join(f"printf %02d {n} >{file}" for n, file in files.items()) + "; sync")

    table, ledger = mounts(sandbox), sandbox.path(LEDGER).stat().st_ino
    assert table == sorted((expected[n][1], disks[n].device) for n in range(3, 12))
    second = sandbox.json("mount-ssds", "--block", 3)
    assert not second["changed"]
    assert set(outcomes(second).values()) == {"unchanged"}
    assert (mounts(sandbox), sandbox.path(LEDGER).stat().st_ino) == (table, ledger)

    sandbox.remove_disk(disks[1])
    sandbox.reboot()
    third = sandbox.json("mount-ssds", "--block", 3)
    del expected[1], files[1]
    assert places(third) == expected
    assert third["missing"] == [1]
    for n, file in files.items():
        assert sandbox.shell(f"head -c2 {file}") == f"{n:02}"


def test_a_dry_run_changes_nothing_and_prints_the_plan_that_is_then_carried_out(sandbox):
    disks = sandbox.add_google_ssds(4)
    sandbox.run("mkfs.xfs", disks[2].device)
    put(disks[3], b"precious")
    before = [digest(disk) for disk in disks]

    planned = sandbox.json("mount-ssds", "--block", 1, "--adopt", "--dry-run", status=65)
    assert not planned["changed"]
    assert [digest(disk) for disk in disks] == before
    for path in ("/mnt/disks", "/dev/disk/nodeagent", "/var/lib/nodeagent", "/run/nodeagent"):
        assert not sandbox.path(path).exists()

    done = sandbox.json("mount-ssds", "--block", 1, "--adopt", status=65)
    assert outcomes(done) == {0: "linked", 1: "formatted", 2: "mounted", 3: "refused"}
    assert planned["disks"] == done["disks"]


@pytest.mark.parametrize(("fs_type", "other"), [("ext4", "xfs"), ("xfs", "ext4")])
def test_an_ordinary_user_can_write_and_the_filesystem_is_kept_whatever_is_asked_later(
    sandbox, fs_type, other
):
    (disk,) = sandbox.add_google_ssds(1, size=375 * GIB, sector_size=4096)
    sandbox.nodeagent("mount-ssds", "--fs-type", fs_type)
    sandbox.shell("echo kept >/mnt/disks/ssd0/file", user=NOBODY)
    sandbox.reboot()
    assert outcomes(sandbox.json("mount-ssds", "--fs-type", other)) == {0: "mounted"}
    assert sandbox.shell("findmnt -no FSTYPE /mnt/disks/ssd0").strip() == fs_type
    assert sandbox.shell("cat /mnt/disks/ssd0/file") == "kept\n"
    assert sandbox.shell(f"stat -c %a {disk.device}") == "660\n"
    assert "ssd" not in sandbox.shell("cat /etc/fstab || true")
    assert "loop" not in sandbox.path(LEDGER).read_text()


def test_owner_mode_options_and_root_are_settings(sandbox):
    sandbox.add_google_ssds(2)
    sandbox.configure(
        '[disks]\nowner = "nobody"\nmode = "0750"\nmount_options = "nodev, noexec"\n'
        'mount_root = "/mnt/fast disks/"\nblock = 1\ndiscard = true'
    )
    sandbox.shell("umask 077; nodeagent mount-ssds")
    assert sandbox.shell("stat -c '%U %a' '/mnt/fast disks/ssd1'", user=NOBODY) == "nobody 750\n"
    assert "nodev,noexec" in sandbox.shell("findmnt -no OPTIONS '/mnt/fast disks/ssd1'")
    assert sandbox.shell("stat -Lc %a /dev/disk/nodeagent/ssd0", user=NOBODY) == "660\n"
    assert not sandbox.json("mount-ssds")["changed"]


@pytest.mark.parametrize(("mode", "script"), [("700", ":"), ("755", "touch /mnt/disks/ssd0/file")])
def test_permissions_chosen_by_hand_outlast_the_default(sandbox, mode, script):
    sandbox.add_google_ssds(1)
    sandbox.shell(f"nodeagent mount-ssds; chmod {mode} /mnt/disks/ssd0; {script}")
    sandbox.reboot()
    sandbox.nodeagent("mount-ssds")
    assert sandbox.shell("stat -c %a /mnt/disks/ssd0") == f"{mode}\n"


def test_disks_that_come_back_blank_are_set_up_again(sandbox):
    disks = sandbox.add_google_ssds(2)
    sandbox.nodeagent("mount-ssds", "--block", 1)
    for disk in disks:
        sandbox.remove_disk(disk)
    sandbox.reboot()
    sandbox.add_google_ssds(2)
    assert outcomes(sandbox.json("mount-ssds", "--block", 1)) == {0: "linked", 1: "formatted"}


def test_a_raw_disk_is_relinked_and_never_formatted_even_if_it_looks_blank(sandbox):
    disks = sandbox.add_google_ssds(3)
    sandbox.nodeagent("mount-ssds", "--block", 2)
    put(disks[0], b"only in the middle", 100 * MIB)
    sandbox.run("mkfs.ext4", "-q", disks[1].device)
    before = [digest(disk) for disk in disks[:2]]

    sandbox.reboot()
    assert outcomes(sandbox.json("mount-ssds", "--block", 2))[1] == "linked"
    sandbox.reboot()
    report = sandbox.json("mount-ssds", status=65)
    assert outcomes(report) == {0: "refused", 1: "refused", 2: "mounted"}
    assert codes(report, 0) == codes(report, 1) == ["reserved_raw"]
    assert [digest(disk) for disk in disks[:2]] == before
    assert sandbox.shell("realpath /dev/disk/nodeagent/ssd1").strip() == disks[1].device


def test_a_raw_link_protects_its_disk_when_the_ledger_is_lost(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.shell(f"nodeagent mount-ssds --block 1; rm {LEDGER}")
    for _ in range(2):
        assert codes(sandbox.json("mount-ssds", status=65), 0) == ["reserved_raw"]
        sandbox.reboot()


def test_a_filesystem_disk_does_not_become_raw(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.shell("nodeagent mount-ssds; nodeagent unmount-ssds")
    assert codes(sandbox.json("mount-ssds", "--block", 1, status=65), 0) == ["has_filesystem"]
    assert not sandbox.path("/dev/disk/nodeagent").exists()


def test_a_link_to_another_disk_is_not_repointed_and_a_dangling_one_is_replaced_aloud(sandbox):
    disks = sandbox.add_google_ssds(2)
    sandbox.shell(
        "mkdir /dev/disk/nodeagent; cd /dev/disk/nodeagent;"
        f"ln -s {disks[1].device} ssd0; ln -s /dev/gone ssd1"
    )
    result = sandbox.nodeagent("mount-ssds", "--block", 2, "--json", status=65)
    assert outcomes(json.loads(result.stdout)) == {0: "refused", 1: "linked"}
    assert "/dev/gone" in result.stderr


def test_a_machine_without_ssds_is_a_success_that_needs_no_root(sandbox):
    assert "No local SSDs" in sandbox.nodeagent("mount-ssds", user=NOBODY).stdout
    assert sandbox.json("mount-ssds")["disks"] == []
    assert not sandbox.path("/var/lib/nodeagent").exists()


def test_a_private_mount_namespace_only_draws_a_warning(sandbox):
    sandbox.add_google_ssds(1)
    inside = sandbox.run("unshare", "--mount", "nodeagent", "mount-ssds")
    assert "private mount namespace" in inside.stderr
    assert sandbox.nodeagent("mount-ssds").stderr == ""


@pytest.mark.parametrize(("propagation", "is_seen"), [("unchanged", True), ("slave", False)])
def test_a_namespace_whose_mounts_reach_the_host_draws_no_warning(sandbox, propagation, is_seen):
    sandbox.add_google_ssds(1)
    sandbox.run("mount", "--make-rshared", "/mnt")
    inside = sandbox.run(
        *("unshare", "--mount", f"--propagation={propagation}", "sh", "-c"),
        "mount --make-rshared /mnt && nodeagent mount-ssds",
    )
    assert ("/mnt/disks/ssd0" in sandbox.shell("cat /proc/1/mountinfo")) == is_seen
    assert ("private mount namespace" in inside.stderr) != is_seen


def test_expect_waits_for_a_late_disk(sandbox):
    sandbox.add_google_ssds(1)
    agent = sandbox.start("nodeagent", "mount-ssds", "--expect", 2, stdout=-1, stderr=-1)
    assert "waiting" in agent.stderr.readline()
    sandbox.add_disk("google-local-ssd-1")
    assert agent.wait() == 0
    assert len(mounts(sandbox)) == 2


def test_a_terminal_shows_progress(sandbox):
    sandbox.add_google_ssds(1)
    env = wrap(sandbox, "mkfs.ext4", 'sleep 1; real "$@"') | {"TERM": "xterm"}
    screen = sandbox.run("script", "-qec", "nodeagent mount-ssds", "/dev/null", env=env)
    assert "format /mnt/disks/ssd0" in screen.stdout


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        ("setpriv --reuid=65534 nodeagent mount-ssds", 77, "needs root"),
        ("mount --bind /dev/null /usr/sbin/mkfs.xfs; nodeagent mount-ssds --fs-type xfs", 1, "xfs"),
        ("nodeagent mount-ssds --fs-type btrfs", 2, "ext4, xfs"),
        ("nodeagent mount-ssds --block -1", 2, "disks.block"),
        ("nodeagent mount-ssds --spec 2,scsi", 2, "COUNT,INTERFACE,FORMAT"),
        ("nodeagent mount-ssds --spec 3,scsi,fs", 75, "counts 3 scsi disks, but found 2"),
        ("NODEAGENT_DISKS_OWNER=ghost nodeagent mount-ssds", 78, "ghost"),
        ("NODEAGENT_DISKS_BIND=/var/lib nodeagent mount-ssds", 78, "overlaps"),
        ("NODEAGENT_DISKS_EXPECT_TIMEOUT=0.1 nodeagent mount-ssds --expect 3", 75, "found 2"),
    ],
)
def test_a_request_that_cannot_work_gets_one_message_and_changes_nothing(
    sandbox, script, status, message
):
    disks = sandbox.add_google_ssds(2, size=32 * MIB)
    before = [digest(disk) for disk in disks]
    lines = sandbox.run("bash", "-euc", script, status=status).stderr.splitlines()
    (error,) = (line for line in lines if line.startswith("error"))
    assert message in error
    assert [digest(disk) for disk in disks] == before
    assert not sandbox.path("/var/lib/nodeagent").exists()
    assert not sandbox.path("/mnt/disks").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "damaged"),
        ('{"format_version": 1, "disks": [', "damaged"),
        ('{"format_version": 3}', "format 3"),
    ],
)
def test_a_ledger_that_cannot_be_read_is_reported_and_kept(sandbox, content, message):
    (disk,) = sandbox.add_google_ssds(1, size=32 * MIB)
    before = digest(disk)
    sandbox.write(LEDGER, content)
    error = sandbox.nodeagent("mount-ssds", status=1).stderr
    assert LEDGER in error
    assert message in error
    assert (sandbox.path(LEDGER).read_text(), digest(disk)) == (content, before)


def test_the_default_mode_is_enforced_once_it_is_given_outright(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.shell("nodeagent mount-ssds; chmod 700 /mnt/disks/ssd0")
    sandbox.configure('[disks]\nmode = "1777"')
    assert sandbox.shell("nodeagent mount-ssds >&2; stat -c %a /mnt/disks/ssd0") == "1777\n"


def test_nothing_is_stranded_under_an_earlier_mount_root(sandbox):
    _, refused = sandbox.add_google_ssds(2)
    put(refused, b"rows")
    sandbox.configure('[disks]\nmount_root = "/home/old"')
    sandbox.nodeagent("mount-ssds", status=65)
    sandbox.configure("")
    assert "mounted at /home/old/ssd0" in sandbox.nodeagent("mount-ssds", status=65).stderr
    sandbox.nodeagent("unmount-ssds")
    assert (mounts(sandbox), sandbox.shell("ls /home/old")) == ([], "")

    sandbox.nodeagent("mount-ssds", env={"NODEAGENT_DISKS_MOUNT_ROOT": "/home/old"}, status=65)
    sandbox.reboot()
    sandbox.shell("nodeagent wipe-ssds 1 --yes; nodeagent mount-ssds; rmdir /home/old")
