"""`wipe-ssds` erases, and bad keys are refused. The guest has NVMe and dm-crypt."""

import signal

import pytest

from lab.sandbox import GIB, MIB
from nodeagent.disks.apply.erase import Controller, Method, nvme_methods
from tests.support.disks import codes, digest, make_raid_member, outcomes, put, wrap

SECRET = b"a secret"
CRYPTO, USER_DATA = Method.NVME_CRYPTO_ERASE, Method.NVME_USER_DATA_ERASE


@pytest.fixture
def node(sandbox):
    sandbox.add_google_ssds(3, size=64 * MIB)
    sandbox.shell(
        "nodeagent mount-ssds; cd /mnt/disks;"
        "yes a secret | head -c 9M | tee ssd{0,1}/file >ssd2/file; sync -f *"
    )
    return sandbox


def readable(node):
    return [SECRET in disk.image.read_bytes() for disk in node.disks]


def test_a_range_is_erased_and_gets_receipts(node):
    receipts = node.json("wipe-ssds", "0-1", "--yes")["receipts"]
    assert readable(node) == [False, False, True]
    assert [(it["index"], it["size_bytes"], it["method"], it["verified"]) for it in receipts] == [
        (index, 64 * MIB, "zeroing-discard", True) for index in (0, 1)
    ]
    assert receipts[0]["serial"] != receipts[1]["serial"]
    assert outcomes(node.json("mount-ssds")) == {0: "formatted", 1: "formatted", 2: "unchanged"}


def test_the_steps_of_an_erase_cover_a_large_disk(sandbox):
    sandbox.add_google_ssds(1, size=30 * GIB + MIB)
    env = wrap(sandbox, "fallocate", 'echo "${2#*=} ${3#*=}" >>/run/steps; real "$@"')
    sandbox.nodeagent("wipe-ssds", 0, "--yes", env=env)
    steps = [list(map(int, it.split())) for it in sandbox.shell("cat /run/steps").splitlines()]
    assert len(steps) > 1
    assert [0, *map(sum, steps)] == [*(offset for offset, _ in steps), 30 * GIB + MIB]


def test_a_quick_wipe_says_that_the_data_can_be_read(node):
    assert "can still be read" in node.nodeagent("wipe-ssds", "--all", "--quick", "--yes").stderr
    assert all(readable(node))
    assert set(outcomes(node.json("mount-ssds")).values()) == {"formatted"}


def test_a_method_that_claims_success_and_leaves_data_gives_way_to_the_next(node):
    env = wrap(node, "fallocate", "exit 0")
    (receipt,) = node.json("wipe-ssds", 0, "--yes", env=env)["receipts"]
    assert (receipt["method"], readable(node)[0]) == ("zero-fill", False)
    wrap(node, "blkdiscard", "exit 0")
    report = node.json("wipe-ssds", 1, "--yes", env=env, status=1)
    assert (report["receipts"], report["paths"][-1]["reasons"][0]["code"]) == ([], "not_erased")


def test_markers_that_a_failed_method_removed_do_not_vouch_for_the_next(node):
    wrap(node, "fallocate", "exit 0")
    fails_late = '[[ $1 == --secure ]] && { shift; real --zeroout "$@"; exit 1; }; real "$@"'
    env = wrap(node, "blkdiscard", fails_late)
    (receipt,) = node.json("wipe-ssds", 0, "--yes", env=env)["receipts"]
    assert receipt["method"] == "zero-fill"


def test_an_interrupted_erase_is_not_taken_for_a_finished_one(node):
    env = wrap(node, "fallocate", 'real "$@"; kill -KILL $PPID')
    node.nodeagent("wipe-ssds", 0, "--yes", env=env, status=-signal.SIGKILL)
    node.reboot()
    for flags in (), ("--block", 1):
        assert codes(node.json("mount-ssds", *flags, status=65), 0) == ["erase_unfinished"]
    node.nodeagent("wipe-ssds", 0, "--yes")
    assert outcomes(node.json("mount-ssds"))[0] == "formatted"


def test_a_bad_list_of_disks_wipes_none(node):
    for words, message in {
        "2-0": "backwards",
        "0-5": "no local SSD with index 3, 4, 5",
        "0-999999999": "no local SSD",
        "one": "neither an index nor a range",
        "0 --all": "not both",
        "": "--all",
    }.items():
        assert message in node.nodeagent("wipe-ssds", *words.split(), "--yes", status=2).stderr
    assert all(readable(node))


def test_a_member_is_not_wiped_beside_an_unclaimed_member_of_its_stopped_array(sandbox):
    disks = [*sandbox.add_google_ssds(1, size=32 * MIB), sandbox.add_disk(size=32 * MIB)]
    for disk in disks:
        make_raid_member(disk, "any:nodeagent")
    before = digest(disks[0])
    assert disks[1].device in sandbox.nodeagent("wipe-ssds", 0, "--yes", status=65).stderr
    assert digest(disks[0]) == before
    put(disks[1], bytes(MIB))
    sandbox.nodeagent("wipe-ssds", 0, "--yes")


@pytest.mark.parametrize(
    ("oacs", "fna", "alone", "methods"),
    [
        (0b10, 0b100, False, [CRYPTO, USER_DATA]),
        (0b10, 0b000, False, [USER_DATA]),
        (0b10, 0b101, False, []),
        (0b10, 0b110, False, []),
        (0b10, 0b111, True, [CRYPTO, USER_DATA]),
        (0b00, 0b100, True, []),
    ],
)
def test_an_nvme_format_is_chosen_only_if_it_spares_other_namespaces(oacs, fna, alone, methods):
    assert nvme_methods(Controller(oacs, fna), lambda: alone) == methods


def test_a_bad_key_file_or_encryption_over_data_changes_no_byte(node):
    node.reboot()
    before = list(map(digest, node.disks))
    node.configure('[disks]\nencrypt = "key-file"\nkey_file = "/etc/key"')
    for script, message in {
        ":": "No such file",
        "echo short >/etc/key; chmod 640 /etc/key": "chmod 600 /etc/key",
        "chmod 600 /etc/key": "32 bytes",
    }.items():
        node.shell(script)
        assert message in node.nodeagent("mount-ssds", status=78).stderr
    node.shell("head -c 64 /dev/urandom >/etc/key")
    assert codes(node.json("mount-ssds", status=65), 0) == ["encryption_differs"]
    assert list(map(digest, node.disks)) == before
