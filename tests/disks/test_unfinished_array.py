"""What is written to the array of a killed run. Loop disks stand in for md, which the guest has."""

import json
import random

import pytest

from lab.sandbox import CHECKOUT, MIB
from nodeagent.disks.probe.blank_check import INTENT_STAMP, stamp_block
from tests.support.disks import digest, hold, put

SIZE = 64 * MIB
LEFTOVER = 8 * MIB
NOISE = random.Random(0).randbytes(2 * MIB)
STAMP = stamp_block(INTENT_STAMP, "00000000-0000-4000-8000-000000000000")
USES = {
    "data": lambda _, array: put(array, b"rows", 512 * 1024),
    "noise where disks are not encrypted": lambda _, array: put(array, NOISE),
    "a LUKS header's spare copy": lambda _, array: put(array, b"SKUL\xba\xbe\0\2", 2 * MIB),
    "a stamp": lambda _, array: put(array, STAMP, -MIB),
    "a writer": lambda node, array: hold(node, f"exec 3<>{array.device}"),
}


def take(sandbox, step, member, array, *blank_fills):
    """The codes of the refusals."""
    program = CHECKOUT / "tests/disks/array_step.py"
    sandbox.run("python", program, step, member.device, array.device, *blank_fills)
    return json.loads(sandbox.path("/run/refusals").read_text())


@pytest.fixture
def disks(sandbox):
    member, array = sandbox.add_google_ssds(2, size=SIZE)
    put(array, b"lay between the samples of a member", LEFTOVER)
    return member, array


@pytest.mark.parametrize(
    ("start", "fill"), [(b"", "zeros"), (NOISE, "noise")], ids=["new", "noise"]
)
def test_an_array_that_nobody_has_used_is_cleared(sandbox, disks, start, fill):
    member, array = disks
    put(array, start)
    assert take(sandbox, "clear array", member, array, fill) == []
    assert b"samples" not in array.image.read_bytes()


@pytest.mark.parametrize("use", USES)
def test_an_array_that_someone_has_used_is_left_as_it_is(sandbox, disks, use):
    member, array = disks
    USES[use](sandbox, array)
    before = digest(array)
    assert take(sandbox, "clear array", member, array, "zeros") == []
    assert digest(array) == before


@pytest.mark.parametrize("fills", [["zeros"], ["zeros", "ones", "noise", "data"]])
def test_a_used_array_is_not_created_again_even_if_unsigned_data_is_waived(sandbox, disks, fills):
    member, array = disks
    put(member, b"a superblock", MIB + 1024)
    before = digest(member)
    assert take(sandbox, "create array", member, array, *fills) == ["array_incomplete"]
    assert digest(member) == before
