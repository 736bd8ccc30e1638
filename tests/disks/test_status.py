"""What the node's record says of the disks after `mount-ssds`."""

import json

import pytest

from lab.sandbox import NOBODY
from tests.support.disks import LEDGER, put

PRINT_STATUS = (
    "import msgspec, nodeagent.config as config, nodeagent.disks.status as status;"
    "print(msgspec.json.encode(status.storage_status(config.load().settings)).decode())"
)


def status(sandbox):
    return json.loads(sandbox.run("python", "-c", PRINT_STATUS, user=NOBODY).stdout)


def test_each_way_of_going_wrong_shows(sandbox):
    disks = sandbox.add_google_ssds(7)
    assert status(sandbox) == {"disks": [], "scratch_dirs": [], "reasons": [], "devices": {}}
    put(disks[2], b"rows")
    sandbox.nodeagent("mount-ssds", "--block", 1, "--fs-type", "xfs", status=65)
    sandbox.remove_disk(disks[3])
    sandbox.nodeagent("mount-ssds", "--block", 1, status=65)
    sandbox.shell("cd /mnt/disks; umount ssd4; mount -o remount,ro ssd5; xfs_io -xc shutdown ssd6")

    found = status(sandbox)
    states = ["ready", "ready", "refused", "missing", "unmounted", "read-only", "read-only"]
    assert [disk["state"] for disk in found["disks"]] == states
    assert found["scratch_dirs"] == ["/mnt/disks/ssd1"]
    assert [it["subject"] for it in found["reasons"]] == [f"ssd{n}" for n in range(2, 7)]
    assert found["devices"] == {str(n): disks[n].device for n in range(7) if n != 3}


def test_a_refused_change_of_layout_leaves_a_working_disk_ready(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("mount-ssds")
    before = status(sandbox)
    sandbox.nodeagent("mount-ssds", "--block", 1, status=65)
    assert status(sandbox) == before


def test_too_few_disks_is_a_reason_until_they_have_come(sandbox):
    reasons = sandbox.json("mount-ssds", "--spec", "1,scsi,fs", status=75)["reasons"]
    assert [reason["code"] for reason in reasons] == ["too_few_disks"]
    assert [it["message"] for it in status(sandbox)["reasons"]] == [reasons[0]["message"]]
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("mount-ssds", "--spec", "1,scsi,fs")
    assert status(sandbox)["reasons"] == []


def only_reason(sandbox):
    (reason,) = status(sandbox)["reasons"]
    assert reason["subject"]
    assert reason["remedy"]
    return reason["code"], reason["message"]


FULL_RUN = "mount -m -t tmpfs -o size=4k,mode=755 full /run/nodeagent; yes >/run/nodeagent/x || :"


@pytest.mark.parametrize(
    ("harm", "cause", "repair"),
    [
        (f"install -D /dev/null {LEDGER}", "is damaged", f"rm {LEDGER}"),
        ("export NODEAGENT_DISKS_OWNER=ghost", "ghost", ":"),
        (FULL_RUN, "could not write to /run/nodeagent", "rm /run/nodeagent/x"),
    ],
)
def test_a_run_that_failed_as_a_whole_is_a_reason_until_one_succeeds(sandbox, harm, cause, repair):
    sandbox.add_google_ssds(1)
    sandbox.shell(f"{harm}; ! nodeagent mount-ssds")
    code, message = only_reason(sandbox)
    assert (code, cause in message) == ("disks_failed", True)
    sandbox.shell(f"{repair}; nodeagent mount-ssds")
    assert status(sandbox)["reasons"] == []


@pytest.mark.parametrize("wish", ["expect = 1", "raid0 = true", 'bind = ["/var/lib/app"]'])
def test_settings_that_want_disks_are_a_reason_until_mount_ssds_has_run(sandbox, wish):
    sandbox.add_google_ssds(1)
    sandbox.configure(f"[disks]\n{wish}\nenabled = false")
    assert status(sandbox)["reasons"] == []
    sandbox.configure(f"[disks]\n{wish}")
    assert only_reason(sandbox)[0] == "disks_not_set_up"
    sandbox.nodeagent("mount-ssds")
    assert status(sandbox)["reasons"] == []


def test_a_lost_bind_a_raised_count_and_a_tmpfs_in_place_of_the_array_are_reasons(sandbox):
    sandbox.add_google_ssds(1)
    wanted = '[disks]\nraid0 = true\nbind = ["/var/lib/app"]'
    sandbox.configure(wanted)
    sandbox.nodeagent("mount-ssds")
    sandbox.configure(f"{wanted}\nexpect = 2")
    assert only_reason(sandbox)[0] == "too_few_disks"
    sandbox.configure(wanted)
    sandbox.run("umount", "/var/lib/app")
    assert only_reason(sandbox) == ("directory_unbound", "/var/lib/app is not bound onto the SSDs")
    sandbox.shell("umount /mnt/disks/array; mount -t tmpfs tmpfs /mnt/disks/array")
    assert (only_reason(sandbox)[0], status(sandbox)["scratch_dirs"]) == ("disk_unmounted", [])
