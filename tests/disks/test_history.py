"""What a disk's past rules out and, beside each refusal, the new machine that must still boot."""

import subprocess

import pytest

from lab.sandbox import MIB
from tests.support.disks import (
    STATE,
    add_noisy_disk,
    codes,
    digest,
    exchange_links,
    fill_with_ciphertext,
    hold,
    mounts,
    outcomes,
    put,
    reboot_with_counts_cleared,
    wrap,
)

SIZE = 32 * MIB


@pytest.fixture
def aws(sandbox):
    for number in range(2):
        add_noisy_disk(sandbox, f"AWS{number}")
    return sandbox


def assert_only_the_first_is_refused(node, code):
    before = digest(node.disks[0])
    for _run in range(2):
        report = node.json("mount-ssds", status=65)
        assert (codes(report, 0), codes(report, 1)) == ([code], [])
        assert digest(node.disks[0]) == before
        reboot_with_counts_cleared(node)


def booted_before(node, instance="i-this"):
    node.write("/run/cloud-init/.instance-id", "i-this\n")
    node.write(f"/var/lib/cloud/instances/{instance}/sem/config_ssh", "")
    node.shell(
        f"cd /var/lib/cloud; ln -s instances/{instance} instance; touch -d @1 instance/sem/*"
    )


def stop_and_start(node, *serials):
    node.reboot()
    for disk in list(node.disks):
        node.remove_disk(disk)
    for serial in serials:
        add_noisy_disk(node, serial)


@pytest.mark.parametrize(
    "past",
    [
        "nodeagent mount-ssds; nodeagent wipe-ssds 0 --yes",
        "nodeagent mount-ssds",
        f"nodeagent mount-ssds; rm -r {STATE}",
    ],
    ids=["wiped", "ours", "state lost"],
)
def test_ciphertext_from_an_earlier_boot_is_not_taken_for_a_new_disk(aws, past):
    aws.shell(past)
    aws.reboot()
    fill_with_ciphertext(aws.disks[0])
    reboot_with_counts_cleared(aws)
    assert_only_the_first_is_refused(aws, "unsigned_data")
    stop_and_start(aws, "AWS0", "AWS1")
    assert set(outcomes(aws.json("mount-ssds")).values()) == {"formatted"}


@pytest.mark.parametrize("sign", ["written", "fstab", "crypttab", "zeros between"])
def test_noise_on_a_first_boot_is_refused_at_any_sign_of_use(aws, sign):
    disk = aws.disks[0]
    link = f"/dev/disk/by-id/{disk.links[0]}"
    if sign == "written":
        fill_with_ciphertext(disk)
    elif sign == "zeros between":
        put(disk, bytes(SIZE - 2 * MIB), MIB)
        reboot_with_counts_cleared(aws)
    else:
        aws.write(f"/etc/{sign}", f"{'vault ' * (sign == 'crypttab')}{link} none\r\n")
    assert_only_the_first_is_refused(aws, "unsigned_data")


@pytest.mark.parametrize(("instance", "outcome"), [("i-this", "refused"), ("i-image", "formatted")])
def test_noise_is_refused_after_a_boot_of_this_instance_that_we_missed(aws, instance, outcome):
    booted_before(aws, instance)
    assert set(outcomes(aws.json("mount-ssds", status=None)).values()) == {outcome}
    stop_and_start(aws, "AWS7", "AWS8")
    assert set(outcomes(aws.json("mount-ssds")).values()) == {"formatted"}


@pytest.mark.parametrize("serials", [["AWS0", "AWS1"], ["AWS7", "AWS8"], ["AWS0"], ["AWS7"]])
def test_a_machine_that_was_stopped_comes_up_and_has_lost_no_disk(aws, serials):
    aws.nodeagent("mount-ssds")
    stop_and_start(aws, *serials)
    assert aws.json("up")["ready"]
    assert len(mounts(aws)) == len(serials)
    add_noisy_disk(aws, "AWS9")
    assert outcomes(aws.json("mount-ssds"))[len(serials)] == "formatted"


def boot_short_of_a_disk(node):
    before = list(map(digest, node.disks))
    node.configure(f"[disks]\nexpect = {len(node.disks) + 1}\nexpect_timeout = 0.1")
    node.nodeagent("mount-ssds", status=75)
    assert (list(map(digest, node.disks)), mounts(node)) == (before, [])


@pytest.mark.parametrize("stopped", [False, True])
def test_a_first_boot_that_lacked_a_disk_is_not_one_that_we_missed(aws, stopped):
    aws.write("/run/cloud-init/.instance-id", "i-this\n")
    boot_short_of_a_disk(aws)
    stop_and_start(aws, "AWS7", "AWS8") if stopped else reboot_with_counts_cleared(aws)
    late = add_noisy_disk(aws, "AWS")
    booted_before(aws)
    assert set(outcomes(aws.json("mount-ssds")).values()) == {"formatted"}
    assert mounts(aws)[0] == ("/mnt/disks/ssd0", late.device)


@pytest.mark.parametrize("serials", [["AWS0", "AWS1"], ["AWS0"], ["AWS6", "AWS7"]])
def test_ciphertext_from_a_boot_that_lacked_a_disk_is_not_taken_for_a_new_disk(aws, serials):
    aws.nodeagent("mount-ssds")
    stop_and_start(aws, *serials)
    boot_short_of_a_disk(aws)
    fill_with_ciphertext(aws.disks[0])
    reboot_with_counts_cleared(aws)
    add_noisy_disk(aws, "AWS8")
    before = digest(aws.disks[0])
    report = aws.json("mount-ssds", status=65)
    assert (codes(report, 0), outcomes(report)[len(serials)]) == (["unsigned_data"], "formatted")
    assert digest(aws.disks[0]) == before


@pytest.mark.parametrize("serial", ["AWS0", "AWS7"])
def test_a_stopped_machine_comes_up_when_the_disk_that_it_lacked_arrives(aws, serial):
    aws.nodeagent("mount-ssds")
    stop_and_start(aws, serial)
    boot_short_of_a_disk(aws)
    add_noisy_disk(aws, "AWS1" if serial == "AWS0" else "AWS8")
    assert outcomes(aws.json("mount-ssds")) == {0: "formatted", 1: "formatted"}


def test_a_late_disk_that_is_new_does_not_vouch_for_one_that_was_written_meanwhile(aws):
    aws.nodeagent("mount-ssds")
    stop_and_start(aws, "AWS0")
    boot_short_of_a_disk(aws)
    fill_with_ciphertext(aws.disks[0])
    reboot_with_counts_cleared(aws)
    boot_short_of_a_disk(aws)
    add_noisy_disk(aws, "AWS1")
    before = digest(aws.disks[0])
    assert codes(aws.json("mount-ssds", status=65), 0) == ["unsigned_data"]
    assert digest(aws.disks[0]) == before


def run_while_late(node, disk):
    link = f"/dev/disk/by-id/{disk.links[0]}"
    node.configure(f"[disks]\nexpect = {len(node.disks)}\nexpect_timeout = 0.1")
    node.run("mv", link, "/dev/late")
    node.nodeagent("mount-ssds", status=75)
    node.run("mv", "/dev/late", link)


@pytest.mark.parametrize("state_lost", [False, True])
def test_a_look_at_some_disks_does_not_outweigh_what_the_others_show(aws, state_lost):
    aws.shell("nodeagent mount-ssds" + f"; rm -r {STATE}" * state_lost)
    aws.reboot()
    fill_with_ciphertext(aws.disks[0])
    reboot_with_counts_cleared(aws)
    run_while_late(aws, aws.disks[1])
    assert_only_the_first_is_refused(aws, "unsigned_data")


def test_a_disk_that_is_only_late_is_still_expected(aws):
    aws.nodeagent("mount-ssds")
    aws.reboot()
    fill_with_ciphertext(aws.disks[0])
    reboot_with_counts_cleared(aws)
    run_while_late(aws, aws.disks[1])
    aws.remove_disk(aws.disks[1])
    assert aws.json("mount-ssds", status=75)["missing"] == [1]


def test_disks_that_are_late_in_turn_are_not_taken_for_a_restart(aws):
    booted_before(aws)
    for disk in aws.disks:
        run_while_late(aws, disk)
    assert outcomes(aws.json("mount-ssds", status=65)) == {0: "refused", 1: "refused"}


def test_a_new_disk_that_had_to_wait_is_still_new_after_a_reboot(aws):
    aws.write("/mnt/disks/ssd0/file", "in the way")
    assert codes(aws.json("mount-ssds", status=65), 0) == ["target_occupied"]
    reboot_with_counts_cleared(aws)
    assert outcomes(aws.json("mount-ssds")) == {0: "formatted", 1: "mounted"}


@pytest.mark.parametrize("way_out", ["wipe", "stop"])
def test_a_disk_that_was_found_in_use_is_remembered(sandbox, way_out):
    used, _ = sandbox.add_google_ssds(2, size=SIZE)
    writer = hold(sandbox, f"exec 3<>{used.device}")
    assert codes(sandbox.json("mount-ssds", status=65), 0) == ["in_use"]
    writer.kill()
    writer.wait()
    assert_only_the_first_is_refused(sandbox, "used_before")
    if way_out == "wipe":
        sandbox.nodeagent("wipe-ssds", 0, "--yes")
    else:
        stop_and_start(sandbox)
        sandbox.add_google_ssds(2, size=SIZE)
    assert outcomes(sandbox.json("mount-ssds"))[0] == "formatted"


@pytest.mark.parametrize("keep", ["pass", "m = mmap.mmap(fd, 4096); os.closerange(3, 99)"])
def test_a_writer_is_found_by_device_number_wherever_its_node_is(sandbox, keep):
    (disk,) = sandbox.add_google_ssds(1, size=SIZE)
    sandbox.shell(f"cp -a {disk.device} /run/pod-volume")
    program = (
        "import mmap, os, time; fd = os.open('/run/pod-volume', os.O_RDWR);"
        f"{keep}; print(flush=True); time.sleep(600)"
    )
    sandbox.start("python", "-c", program, stdout=subprocess.PIPE).stdout.readline()
    assert codes(sandbox.json("mount-ssds", status=65), 0) == ["in_use"]
    assert "open in python" in sandbox.nodeagent("wipe-ssds", 0, "--yes", status=65).stderr
    assert not any(disk.image.read_bytes())


def test_a_lost_ledger_releases_no_raw_disk(sandbox):
    sandbox.add_google_ssds(2, size=SIZE)
    sandbox.shell(f"nodeagent mount-ssds --block 1; rm -r {STATE}")
    sandbox.reboot()
    assert_only_the_first_is_refused(sandbox, "reserved_raw")


@pytest.mark.parametrize("mkfs", ["mkfs.ext4", "mkfs.xfs"])
def test_somebody_elses_filesystem_is_untouched_until_it_is_adopted_for_good(sandbox, mkfs):
    theirs, _ = sandbox.add_google_ssds(2, size=320 * MIB)
    sandbox.run(mkfs, "-q", theirs.device)
    assert_only_the_first_is_refused(sandbox, "foreign_filesystem")
    assert outcomes(sandbox.json("mount-ssds", "--adopt"))[0] == "mounted"
    assert "nosuid,nodev" in sandbox.shell("findmnt -no OPTIONS /mnt/disks/ssd0")
    sandbox.reboot()
    assert outcomes(sandbox.json("mount-ssds"))[0] == "mounted"
    sandbox.shell(
        f"nodeagent unmount-ssds; d={sandbox.disks[0].device}; wipefs -a $d; {mkfs} -q $d"
    )
    assert codes(sandbox.json("mount-ssds", status=65), 0) == ["foreign_filesystem"]


def test_a_disk_that_has_died_is_a_condition_until_it_is_forgotten(sandbox):
    disks = sandbox.add_google_ssds(3, size=SIZE)
    sandbox.nodeagent("mount-ssds")
    sandbox.reboot()
    sandbox.remove_disk(disks[1])
    for _boot in range(2):
        sandbox.reboot()
        shown = sandbox.nodeagent("up", status=None).stdout
        assert "ssd1 is missing" in shown
        assert "nodeagent forget-ssds 1" in shown
        assert not sandbox.json("status", status=None)["ready"]
    assert "is present" in sandbox.nodeagent("forget-ssds", 0, 1, status=2).stderr
    sandbox.nodeagent("forget-ssds", 1)
    assert sandbox.json("up")["ready"]
    sandbox.reboot()
    assert sandbox.json("up")["ready"]


def test_exchanged_names_are_settled_by_one_command(sandbox):
    disks = sandbox.add_google_ssds(2, size=SIZE)
    sandbox.shell("nodeagent mount-ssds; echo zero >/mnt/disks/ssd0/file")
    sandbox.reboot()
    exchange_links(sandbox, *disks)
    assert "--accept-names" in sandbox.nodeagent("mount-ssds", status=65).stdout
    sandbox.nodeagent("mount-ssds", "--accept-names")
    sandbox.reboot()
    assert sandbox.shell("nodeagent mount-ssds >&2; cat /mnt/disks/ssd1/file") == "zero\n"


@pytest.mark.parametrize("release", ["unmount-ssds", "wipe-ssds --all --yes"])
def test_a_late_disk_brings_back_none_that_was_released_by_hand(sandbox, release):
    (first,) = sandbox.add_google_ssds(1, size=SIZE)
    sandbox.shell(f"nodeagent mount-ssds; nodeagent {release}")
    network = sandbox.add_disk("google-persistent-disk-1", size=SIZE)
    new = sandbox.add_disk("google-local-ssd-1", size=SIZE)
    for disk in first, network:
        assert not sandbox.json("mount-ssds", "--late", disk.device.removeprefix("/dev/"))[
            "changed"
        ]
    sandbox.nodeagent("mount-ssds", "--late", new.device.removeprefix("/dev/"))
    assert mounts(sandbox) == [("/mnt/disks/ssd1", new.device)]


def test_a_wipe_vouches_for_no_other_disk(aws):
    booted_before(aws)
    aws.nodeagent("wipe-ssds", 1, "--yes")
    assert_only_the_first_is_refused(aws, "unsigned_data")


def test_a_machine_that_is_resized_to_a_type_with_ssds_comes_up(sandbox):
    sandbox.write("/run/cloud-init/.instance-id", "i-this\n")
    sandbox.nodeagent("mount-ssds")
    stop_and_start(sandbox, "AWS0")
    booted_before(sandbox)
    assert outcomes(sandbox.json("mount-ssds")) == {0: "formatted"}


def test_somebody_elses_filesystem_is_not_ours_for_being_mounted_in_our_place(sandbox):
    theirs, _ = sandbox.add_google_ssds(2, size=SIZE)
    sandbox.shell(f"mkfs.ext4 -q {theirs.device}; mount -m {theirs.device} /mnt/disks/ssd0")
    for _ledger_lost in False, True:
        report = sandbox.json("mount-ssds", status=65)
        assert (codes(report, 0), codes(report, 1)) == (["foreign_filesystem"], [])
        sandbox.shell(f"rm -r {STATE}")
    sandbox.shell("nodeagent mount-ssds --adopt; nodeagent mount-ssds")


def test_an_interrupted_erase_is_remembered_of_a_disk_that_no_run_has_seen(sandbox):
    sandbox.add_google_ssds(2, size=SIZE)
    env = wrap(sandbox, "wipefs", '[[ $1 == --all ]] && kill -KILL $PPID || real "$@"')
    sandbox.nodeagent("wipe-ssds", 0, "--yes", env=env, status=-9)
    assert_only_the_first_is_refused(sandbox, "erase_unfinished")
