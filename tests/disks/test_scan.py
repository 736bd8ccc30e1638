"""Which disks count as local SSDs, and which index each gets."""

import pytest

from lab.sandbox import GIB, MIB, NOBODY
from nodeagent.disks.discover.scan import classify
from nodeagent.disks.facts import BlockDevice, DiskRecord
from nodeagent.settings.disks import MatchRule
from tests.support.disks import digest, outcomes

AWS = "nvme-Amazon_EC2_NVMe_Instance_Storage_"


def device(*links, model=None, serial=None, size=375 * GIB, namespace=None):
    paths = tuple(f"/dev/disk/{'' if '/' in link else 'by-id/'}{link}" for link in links)
    return BlockDevice(
        f"/dev/{hash((links, serial, namespace))}", 1, "", size, paths, model, serial, namespace
    )


def verdict(disk, *rules, system=False):
    scan = classify([disk], rules, {disk} if system else set(), {})
    if scan.ssds:
        return scan.ssds[0].platform, scan.ssds[0].index
    return scan.ignored[0].reason.code


def indices(disks, remembered=None):
    records = {identity: DiskRecord(index) for identity, index in (remembered or {}).items()}
    return {ssd.identity: ssd.index for ssd in classify(disks, (), set(), records).ssds}


@pytest.mark.parametrize(
    ("disk", "expected"),
    [
        (device("google-local-ssd-11", model="EphemeralDisk"), ("google", 11)),
        (device("scsi-0Google_EphemeralDisk_local-ssd-4"), ("google", 4)),
        (device("google-local-nvme-ssd-23", model="nvme_card23"), ("google", 23)),
        (device("google-local-ssd-0-part1"), "unrecognised"),
        (device("google-local-ssd-0", model="PersistentDisk"), "network_disk"),
        (device("google-local-ssd-0", "scsi-0Google_PersistentDisk_local-ssd-0"), "network_disk"),
        (device("google-local-nvme-ssd-0", model="nvme_card-pd"), "network_disk"),
        (device("nvme-nvme_card_nvme_card", model="nvme_card", serial="nvme_card"), "no_link"),
        (device("google-local-nvme-ssd-0", model="nvme_card", namespace=2), ("google", 1)),
        (device("google-local-nvme-ssd-1", model="nvme_card", namespace=1), ("google", 0)),
        (device("nvme-nvme_card_nvme_card_24", model="nvme_card", namespace=24), ("google", 23)),
        (device(model="nvme_card5", namespace=1), ("google", 5)),
        (device(model="EphemeralDisk", serial="local-ssd-7"), ("google", 7)),
        (device("google-local-ssd-64"), "over_limit"),
        (device(f"{AWS}AWS1"), ("aws", 0)),
        (device(f"{AWS}AWS1-part1"), "unrecognised"),
        (device(model="Amazon EC2 NVMe Instance Storage", serial="AWS1"), ("aws", 0)),
        (device("nvme-x", model="Amazon Elastic Block Store", serial="vol1"), "network_disk"),
        (device("azure/local/by-index/3", "azure/local/by-serial/abc"), ("azure", 2)),
        (device("nvme-Microsoft_NVMe_Direct_Disk_abc"), ("azure", 0)),
        (device("nvme-x", model="MSFT NVMe Accelerator v1.0"), "network_disk"),
        (device("nvme-Samsung_PM9A3_S1", model="Samsung PM9A3"), "unrecognised"),
    ],
)
def test_each_cloud_is_recognised_with_no_setting(disk, expected):
    assert verdict(disk) == expected


@pytest.mark.parametrize(
    ("rule", "claimed"),
    [
        (MatchRule(by_id="nvme-Samsung*"), True),
        (MatchRule(by_id=" /dev/disk/by-id/NVME-samsung*"), True),
        (MatchRule(model="samsung_pm9*", min_size="3.5 TB", max_size="4tib"), True),
        (MatchRule(model="Samsung PM9A3", max_size="3TB"), False),
        (MatchRule(serial="s1"), True),
        (MatchRule(serial="1"), False),
        (MatchRule(by_id="nvme-*", model="Micron*"), False),
    ],
)
def test_a_match_rule_claims_what_meets_all_its_conditions(rule, claimed):
    disk = device("nvme-Samsung_PM9A3_S1", model="Samsung PM9A3", size=3840 * 10**9)
    assert verdict(disk, rule) == (("match", 0) if claimed else "unrecognised")


def test_nothing_claims_the_root_disk_or_a_network_disk():
    anything = MatchRule(by_id="*")
    assert verdict(device("nvme-boot"), anything, system=True) == "root_disk"
    assert verdict(device("azure/local/by-index/1"), system=True) == "root_disk"
    assert verdict(device("x", model="Amazon Elastic Block Store"), anything) == "network_disk"


def test_two_disks_that_cannot_be_told_apart_are_both_passed_over():
    scan = classify([device(f"{AWS}A"), device(f"{AWS}A_1")], (), set(), {})
    assert [ignored.reason.code for ignored in scan.ignored] == ["ambiguous"] * 2


def test_a_missing_disk_shifts_no_other_and_a_new_one_takes_the_lowest_gap():
    first = indices([device(f"{AWS}{serial}") for serial in "DBCA"])
    assert first == {"aws:A": 0, "aws:B": 1, "aws:C": 2, "aws:D": 3}
    later = indices([device(f"{AWS}{serial}") for serial in "ZDB"], first)
    assert later == {"aws:Z": 0, "aws:B": 1, "aws:D": 3}


def test_google_nvme_follows_scsi_and_stays_when_the_last_scsi_disk_is_gone():
    disks = [device(f"google-local-{name}") for name in ("nvme-ssd-0", "ssd-0", "ssd-1")]
    first = indices(disks)
    assert first == {"google:scsi-0": 0, "google:scsi-1": 1, "google:nvme-0": 2}
    assert indices(disks[:2], first)["google:nvme-0"] == 2


def test_scan_merges_links_orders_by_number_and_needs_no_root(sandbox):
    ten = sandbox.add_disk("google-local-ssd-10", "scsi-0Google_EphemeralDisk_local-ssd-10")
    two = sandbox.add_disk("google-local-ssd-2", size=GIB)
    other = sandbox.add_disk("google-local-ssd-2-part1", "google-data")
    sandbox.shell("ln -s ../../gone /dev/disk/by-id/google-local-ssd-3")
    found = sandbox.json("scan", "--all", user=NOBODY)
    assert [(d["index"], d["path"], d["device"], d["size_bytes"]) for d in found["disks"]] == [
        (2, "/dev/disk/by-id/google-local-ssd-2", two.device, GIB),
        (10, "/dev/disk/by-id/google-local-ssd-10", ten.device, 512 * MIB),
    ]
    ignored = {disk["device"]: disk["reason"]["code"] for disk in found["ignored_disks"]}
    assert ignored[other.device] == "unrecognised"
    assert "the google profile claims" in sandbox.nodeagent("scan", "--all").stdout
    assert not sandbox.path("/var/lib/nodeagent").exists()


def test_aws_indices_are_remembered_and_new_serials_get_the_same_paths(sandbox):
    def add(serial):
        return sandbox.add_disk(*(f"{AWS}{serial}{end}" for end in ("", "_1", "-ns-1")))

    disks = {serial: add(serial) for serial in ("AWS3", "AWS1", "AWS2")}
    sandbox.shell("nodeagent mount-ssds; touch /mnt/disks/ssd2/third")
    sandbox.remove_disk(disks["AWS1"])
    sandbox.reboot()
    assert outcomes(sandbox.json("mount-ssds")) == {1: "mounted", 2: "mounted"}
    add("AWS9")
    assert outcomes(sandbox.json("mount-ssds"))[0] == "formatted"
    assert sandbox.path("/mnt/disks/ssd2/third").exists()


def test_system_and_excluded_disks_are_spared_and_take_no_index(sandbox):
    disks = [sandbox.add_disk(f"ata-Rack_SSD_S{n}", size=32 * MIB) for n in range(4)]
    sandbox.shell(f"mkfs.ext4 -q {disks[0].device}; mount -r {disks[0].device} /boot")
    before = list(map(digest, disks))
    rules = '[[disks.match]]\nby_id = "ata-*"\n[[disks.exclude]]\n'
    sandbox.configure(rules + 'seriall = "S1"')
    assert "seriall" in sandbox.nodeagent("mount-ssds", status=78).stderr
    assert list(map(digest, disks)) == before
    sandbox.configure(rules + 'serial = " s1 "')
    report = sandbox.json("mount-ssds")
    assert [(disk["index"], disk["device"]) for disk in report["disks"]] == [
        (0, disks[2].device),
        (1, disks[3].device),
    ]
    assert list(map(digest, disks[:2])) == before[:2]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (MatchRule(serial="aws1"), ["AWS12"]),
        (MatchRule(serial="AWS1_2"), ["AWS1", "AWS12"]),
        (MatchRule(max_size="1 GiB"), ["AWS1", "AWS1_2"]),
        (MatchRule(serial="AWS12", min_size="1 TB"), ["AWS1", "AWS12", "AWS1_2"]),
    ],
)
def test_an_excluded_disk_is_neither_claimed_nor_missing(rule, left):
    model = "Amazon EC2 NVMe Instance Storage"
    disks = [
        device(model=model, serial="AWS1", namespace=1),
        device(model=model, serial="AWS1_2", namespace=2),
        device(model=model, serial="AWS12", namespace=1, size=GIB),
    ]
    records = {identity: DiskRecord(index) for identity, index in indices(disks).items()}
    scan = classify(disks, (), set(), records, [rule])
    assert ([ssd.block.serial for ssd in scan.ssds], scan.missing) == (left, ())
    assert scan.idle_rules == ((0,) if len(left) == len(disks) else ())


NVME = "pci0000:00/0000:00:04.0/nvme/nvme0"
SUBSYSTEM = "virtual/nvme-subsystem/nvme-subsys0"
FABRIC = "virtual/nvme-fabrics/ctl/nvme1"
SCSI = "pci0000:00/0000:00:05.0/host3/target3:0:0/3:0:0:0/block/sda"


@pytest.mark.parametrize(
    ("place", "files", "local"),
    [
        (f"{NVME}/nvme0n1", {f"devices/{NVME}/transport": "pcie"}, True),
        (f"{FABRIC}/nvme1n1", {f"devices/{FABRIC}/transport": "rdma"}, False),
        (f"{SUBSYSTEM}/nvme0n1", {f"devices/{SUBSYSTEM}/nvme4/transport": "pcie"}, True),
        (f"{SUBSYSTEM}/nvme0n1", {f"devices/{SUBSYSTEM}/nvme4/transport": "tcp"}, False),
        (f"{SUBSYSTEM}/nvme0n1", {}, False),
        (SCSI, {"class/iscsi_host/host3/uevent": ""}, False),
        (SCSI, {"class/fc_host/host3/uevent": ""}, False),
        (SCSI, {"class/iscsi_host/host30/uevent": "", "class/sas_host/host3/uevent": ""}, True),
        ("virtual/block/nbd0", {}, False),
    ],
)
def test_a_drive_of_the_right_model_is_not_claimed_over_a_network(tmp_path, place, files, local):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    disk = BlockDevice("/dev/x", 1, f"{tmp_path}/devices/{place}", GIB, model="PM9A3", serial="S1")
    assert verdict(disk, MatchRule(model="PM9A3")) == (("match", 0) if local else "network_disk")


@pytest.mark.parametrize("model", ["Virtual Disk", "BlockVolume"])
def test_a_rule_by_size_does_not_claim_a_network_disk(model):
    assert verdict(device("scsi-36", model=model), MatchRule(min_size="1 GB")) == "network_disk"


@pytest.mark.parametrize("serial", ["S1", None])
def test_a_disk_without_a_link_is_claimed_by_its_model_but_not_by_size_alone(serial):
    disk = device(model="Samsung PM9A3", serial=serial)
    assert verdict(disk, MatchRule(model="samsung*")) == ("match", 0)
    assert verdict(disk, MatchRule(min_size="1 GB")) == "unrecognised"


@pytest.mark.parametrize("own", [(), ("nvme-nvme_card_nvme_card_1",)])
def test_a_namespace_is_never_reached_through_a_link_that_could_be_anothers(own):
    shared = ("google-local-nvme-ssd-1", "nvme-nvme_card_nvme_card")
    disk = device(*shared, *own, model="nvme_card", namespace=1)
    (ssd,) = classify([disk], (), set(), {}).ssds
    assert ssd.path == (disk.links[-1] if own else disk.node)


def test_links_of_a_raw_disk_that_now_lead_to_two_disks_do_not_stop_the_run():
    disks = [device("ata-a"), device("ata-b")]
    raw = DiskRecord(0, raw_uuid="r", links=disks[0].links + disks[1].links)
    scan = classify(disks, (MatchRule(by_id="ata-*"),), set(), {"match:gone": raw})
    assert [ssd.identity for ssd in scan.ssds] == ["match:gone", "match:ata-b"]
