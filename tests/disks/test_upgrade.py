"""What the releases set up comes up whole."""

import itertools
import signal

import pytest

from lab import release
from lab.sandbox import CHECKOUT, MIB
from tests.support.disks import STATE, codes, digest, hold, mounts, outcomes, put, wrap

RELEASES = pytest.mark.parametrize("commit", [release.FIRST, release.LAST])
LAYOUTS = {
    "bind": ('block = 1\nbind = ["/var/lib/kubelet"]', "/mnt/disks/ssd1"),
    "spec": ('spec = "1,scsi,block;1,scsi,fs"\nfs_type = "xfs"', "/mnt/disks/ssd1"),
    "ephemeral": ("ephemeral = true", "/mnt/stateful_partition/kube-ephemeral-ssd"),
}


@RELEASES
@pytest.mark.parametrize("layout", LAYOUTS)
def test_disks_and_binds_keep_their_paths_and_contents(sandbox, commit, layout):
    settings, scratch = LAYOUTS[layout]
    raw, _ = sandbox.add_google_ssds(2)
    sandbox.add_disk("google-local-nvme-ssd-0")
    sandbox.configure(f"[disks]\n{settings}")
    sandbox.write("/var/lib/kubelet/key", "old")
    sandbox.run(release.command(commit), "mount-ssds")
    put(raw, b"rows" * MIB, 4 * MIB)
    sandbox.shell(
        f"mkdir {scratch}/job; echo data >{scratch}/job/file; echo new >/var/lib/kubelet/key"
    )

    def everything():
        links = sandbox.shell("find /dev/disk -path '*ssd*' -printf '%p %l\\n' | sort")
        files = sandbox.shell(f"cat {scratch}/job/file /var/lib/kubelet/key; stat -c %a {scratch}")
        return mounts(sandbox), links, digest(raw), files

    before = everything()
    for _boot in range(2):
        assert sandbox.json("up")["ready"]
        assert everything() == before
        assert sandbox.shell(f"grep -rl new {scratch} || true") == ""
        assert "nosuid,nodev" in sandbox.shell(f"findmnt -no OPTIONS {scratch}")
        assert not sandbox.json("mount-ssds")["changed"]
        sandbox.reboot()
    assert not sandbox.path(f"{STATE}/disk-marks.json").exists()


def test_scratch_that_a_job_is_using_is_left_in_place_until_it_is_free(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.configure('[disks]\nbind = ["/var/lib/app"]')
    sandbox.run(release.command(release.LAST), "mount-ssds")
    job = hold(sandbox, "cd /mnt/disks/ssd0; exec 3>file")
    assert "in use by sleep" in sandbox.nodeagent("mount-ssds").stderr
    assert sandbox.path("/mnt/disks/ssd0/file").exists()
    job.kill()
    job.wait()
    sandbox.nodeagent("mount-ssds")
    assert sandbox.shell("ls -A /mnt/disks/ssd0") == "file\n"


@RELEASES
def test_a_filesystem_that_a_release_had_mounted_stays_adopted(sandbox, commit):
    (disk,) = sandbox.add_google_ssds(1)
    sandbox.run("mkfs.ext4", "-q", disk.device)
    sandbox.run(release.command(commit), "mount-ssds")
    sandbox.reboot()
    assert outcomes(sandbox.json("mount-ssds")) == {0: "mounted"}


def test_the_first_releases_unfinished_format_is_finished_and_its_wipe_proves_nothing(sandbox):
    wiped, unfinished = sandbox.add_google_ssds(2)
    old = release.command(release.FIRST)
    half_made = f'real "$@"; [[ $* != *{unfinished.device} ]] || ! head -c4k /dev/zero >${{!#}}'
    sandbox.run(old, "mount-ssds", env=wrap(sandbox, "mkfs.ext4", half_made), status=1)
    sandbox.shell("yes | head -c 9M >/mnt/disks/ssd0/file")
    sandbox.run(old, "wipe-ssds", 0, "--yes")
    before = digest(wiped)
    report = sandbox.json("mount-ssds", status=65)
    assert (codes(report, 0), outcomes(report)[1]) == (["unsigned_data"], "formatted")
    assert digest(wiped) == before


def test_a_kill_at_any_point_of_the_migration_releases_no_raw_disk(sandbox):
    (raw,) = sandbox.add_google_ssds(1, size=32 * MIB)
    sandbox.run(release.command(release.LAST), "mount-ssds", "--block", 1)
    sandbox.shell(f"cp -a {STATE} /home/old")
    for moment in itertools.count(1):
        sandbox.shell(f"rm -rf {STATE}* /dev/disk/nodeagent; cp -a /home/old {STATE}")
        argv = ["python", CHECKOUT / "tests/disks/kill_at.py", moment, "mount-ssds", "--block", 1]
        sandbox.run(*argv, status=-signal.SIGKILL)
        migrated = sandbox.path(f"{STATE}-raw-disks.json").exists()
        assert codes(sandbox.json("mount-ssds", status=65), 0) == ["reserved_raw"]
        if migrated:
            break
    assert moment > 2
    assert not any(raw.image.read_bytes())
