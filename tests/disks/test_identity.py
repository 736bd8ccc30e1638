"""No name, rule or lost state can cost a byte."""

import random

import pytest
from msgspec.structs import replace

from lab import release
from lab.sandbox import GIB, MIB
from nodeagent.disks.apply.raw import remember_raw
from nodeagent.disks.apply.run import DiskRun
from nodeagent.disks.discover.scan import classify
from nodeagent.disks.facts import BlockDevice, DiskRecord
from nodeagent.disks.ledger import Ledger
from nodeagent.settings.disks import DiskSettings, MatchRule
from tests.support.disks import (
    LEDGER,
    STATE,
    add_noisy_disk,
    codes,
    digest,
    exchange_links,
    outcomes,
    put,
    wrap,
)

AWS = "nvme-Amazon_EC2_NVMe_Instance_Storage_"
SIZE = 128 * MIB
# Between two samples of a disk of that size, so that only the records can protect it.
UNSAMPLED = 100 * MIB + 8192
SPEC = "1,scsi,block;1,scsi,fs"


@pytest.mark.parametrize("by_release", [False, True])
def test_a_raw_disk_and_a_filesystem_that_exchange_links_are_both_spared(sandbox, by_release):
    raw, formatted = disks = sandbox.add_google_ssds(2, size=SIZE)
    sandbox.configure("[disks]\nblock = 1")
    sandbox.run(release.command(release.FIRST) if by_release else "nodeagent", "mount-ssds")
    put(raw, b"rows", UNSAMPLED)
    exchange_links(sandbox, raw, formatted)
    sandbox.reboot()
    sandbox.add_disk("google-local-ssd-2", size=SIZE)
    before = list(map(digest, disks))

    report = sandbox.json("mount-ssds", status=65)
    assert outcomes(report) == {0: "refused", 1: "refused", 2: "formatted"}
    assert codes(report, 0) == codes(report, 1) == ["misplaced"]
    assert f"expected raw data on {formatted.device}, but found" in str(report["disks"][0])
    assert not sandbox.path("/dev/disk/nodeagent").exists()
    assert list(map(digest, disks)) == before

    exchange_links(sandbox, raw, formatted)
    assert outcomes(sandbox.json("mount-ssds")) == {0: "linked", 1: "mounted", 2: "unchanged"}


def test_a_raw_link_that_has_come_to_lead_to_a_filesystem_is_taken_back(sandbox):
    disks = sandbox.add_google_ssds(2, size=SIZE)
    sandbox.nodeagent("mount-ssds", "--block", 1)
    exchange_links(sandbox, *disks)
    assert codes(sandbox.json("mount-ssds", "--block", 1, status=65), 0) == ["misplaced"]
    assert sandbox.shell("ls /dev/disk/nodeagent") == ""


@pytest.mark.parametrize("by_release", [False, True])
def test_a_raw_disk_is_known_by_each_of_its_links(sandbox, by_release):
    raw = sandbox.add_disk("ata-first", "wwn-first", size=SIZE)
    sandbox.configure('[[disks.match]]\nby_id = "ata-*"')
    sandbox.run(
        release.command(release.FIRST) if by_release else "nodeagent", "mount-ssds", "--block", 1
    )
    put(raw, b"rows", UNSAMPLED)
    before = digest(raw)
    sandbox.configure('[[disks.match]]\nby_id = "wwn-*"')
    for links in (("ata-first", "wwn-first"), ("wwn-first",)):
        raw.links = links
        sandbox.reboot()
        assert codes(sandbox.json("mount-ssds", status=65), 0) == ["reserved_raw"]
    assert digest(raw) == before


def test_doing_without_a_damaged_ledger_after_a_late_disk_releases_no_raw_disk(sandbox):
    raw = sandbox.add_disk(f"{AWS}AWS2", size=SIZE)
    sandbox.configure("[disks]\nblock = 1")
    sandbox.nodeagent("mount-ssds")
    sandbox.add_disk(f"{AWS}AWS1", size=SIZE)
    sandbox.nodeagent("mount-ssds")
    put(raw, b"rows", UNSAMPLED)
    before = digest(raw)
    sandbox.write(LEDGER, "{")
    sandbox.reboot()
    assert "Raw disks stay raw" in sandbox.nodeagent("mount-ssds", status=1).stderr
    sandbox.path(LEDGER).unlink()
    assert outcomes(sandbox.json("mount-ssds")) == {0: "linked", 1: "mounted"}
    assert digest(raw) == before


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_filesystem_that_lost_its_ends_is_refused_whatever_the_state_says(sandbox, fs_type):
    one_end, both_ends = disks = sandbox.add_google_ssds(2, size=375 * GIB, sector_size=4096)
    keep_intents = wrap(sandbox, f"mkfs.{fs_type}", f'cp {LEDGER} /home/stale.$$; real "$@"')
    sandbox.nodeagent("mount-ssds", "--fs-type", fs_type, env=keep_intents)
    sandbox.reboot()
    for disk, offset in ((one_end, 0), (both_ends, 0), (both_ends, -MIB)):
        put(disk, bytes(MIB), offset)
    written = [disk.image.stat().st_mtime_ns for disk in disks]
    assert "backup superblock" in sandbox.nodeagent("mount-ssds", status=65).stderr
    for change in (f"cp $(ls -S /home/stale.* | head -1) {LEDGER}", f"rm -r {STATE}"):
        sandbox.shell(change)
        report = sandbox.json("mount-ssds", status=65)
        assert codes(report, 0) == codes(report, 1) == ["unsigned_data"]
    assert [disk.image.stat().st_mtime_ns for disk in disks] == written


def test_a_wiped_disk_is_blank_without_its_record_and_not_once_it_is_written_to(sandbox):
    disks = sandbox.add_google_ssds(2, size=16 * MIB)
    for disk in disks:
        put(disk, b"rows" * 4 * MIB)
    sandbox.nodeagent("wipe-ssds", 0, 1, "--yes")
    put(disks[1], b"r" * MIB, 4 * MIB)
    assert outcomes(sandbox.json("mount-ssds", "--dry-run", status=65))[1] == "refused"
    sandbox.shell(f"rm -r {STATE}")
    assert outcomes(sandbox.json("mount-ssds", status=65)) == {0: "formatted", 1: "refused"}


def test_noise_that_passes_for_a_signature_is_blank_and_a_real_one_on_noise_is_not(sandbox):
    by_chance = [
        (0, random.Random(1825).randbytes(1024)),
        (1080, b"\x53\xef".ljust(0x28, b"\x01") + b"\x08\x01\x01\x01\x01\x01"),
        (-512, b"JM"),
    ]
    planted = [*([it] for it in by_chance), [], []]
    atari, _, _, table, swap = (
        add_noisy_disk(sandbox, f"AWS{n}", 1000 * 10**9, also) for n, also in enumerate(planted)
    )
    sandbox.shell(
        f"printf ',9G\\n,9G\\n,9G\\n,\\n' | sfdisk -q --no-reread --no-tell-kernel {table.device};"
        f"mkswap {swap.device}; wipefs {atari.device} | grep atari"
    )
    expected = dict(enumerate(["formatted"] * 3 + ["refused"] * 2))
    assert outcomes(sandbox.json("mount-ssds", status=65)) == expected
    sandbox.reboot()
    assert list(outcomes(sandbox.json("mount-ssds", status=65)).values())[:3] == ["mounted"] * 3


def test_the_state_of_another_machine_is_noticed_and_releases_no_raw_disk(sandbox):
    def become(name):
        sandbox.write("/etc/machine-id", name)
        sandbox.hostname = name
        sandbox.reboot()

    def raw_name():
        return sandbox.shell("ls /dev/disk/by-uuid/*-block")

    disks = sandbox.add_google_ssds(1, size=SIZE)
    sandbox.configure('[disks]\nspec = "1,scsi,block"')
    become("builder")
    sandbox.nodeagent("up")
    builders = raw_name()

    sandbox.remove_disk(disks[0])
    sandbox.add_google_ssds(1, size=SIZE)
    become("clone")
    assert sandbox.json("nodes")["nodes"] == []
    assert "written by another machine" in sandbox.nodeagent("up").stderr
    assert [(it["node"], it["task"]) for it in sandbox.json("nodes")["nodes"]] == [("clone", 0)]
    clones = raw_name()
    assert clones != builders

    put(sandbox.disks[0], b"rows")
    become("renamed")
    report = sandbox.json("mount-ssds", "--spec", "1,scsi,fs", status=65)
    assert (codes(report, 0), raw_name()) == (["reserved_raw"], clones)


def test_an_image_that_sets_the_disks_up_itself_is_named_and_no_wipe_is_advised(sandbox):
    (disk,) = sandbox.add_google_ssds(1, size=SIZE)
    sandbox.shell(
        f"pvcreate --devices {disk.device} {disk.device}; cd /etc/systemd/system;"
        "touch dlami-nvme.service; mkdir -p multi-user.target.wants;"
        "ln -s ../dlami-nvme.service multi-user.target.wants"
    )
    result = sandbox.nodeagent("mount-ssds", status=65)
    assert "ssd0: dlami-nvme.service" in result.stderr
    assert "systemctl disable dlami-nvme.service" in result.stderr
    assert "wipe" not in result.stdout + result.stderr
    assert "dlami-nvme.service" in str(sandbox.json("doctor", status=1))


def test_azures_number_passes_no_raw_mark_to_the_next_disk(sandbox):
    def plug(serial):
        local = "/dev/disk/azure/local"
        return sandbox.add_disk(f"{local}/by-index/1", f"{local}/by-serial/{serial}", size=SIZE)

    old = plug("OLD")
    sandbox.nodeagent("mount-ssds", "--block", 1)
    sandbox.remove_disk(old)
    sandbox.reboot()
    plug("NEW")
    assert outcomes(sandbox.json("mount-ssds")) == {0: "formatted"}


def test_a_raw_disk_is_known_by_its_links_once_its_serial_is_out_of_sight(tmp_path):
    rules = (MatchRule(by_id="wwn-*"),)
    on_host = BlockDevice("/dev/sdb", 1, "", GIB, ("/dev/disk/by-id/wwn-0x1",), serial="S1")
    run = DiskRun(DiskSettings(), Ledger(tmp_path), False, print)
    (ssd,) = classify([on_host], rules, set(), {}).ssds
    remember_raw(ssd, DiskRecord(raw_uuid="r"), run)
    (ssd,) = classify([replace(on_host, serial=None)], rules, set(), run.ledger.records).ssds
    assert run.ledger[ssd.identity].raw_uuid == "r"
