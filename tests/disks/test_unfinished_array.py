"""What is written to the array of a killed run. Loop disks stand in for md, which the guest has."""

import json
import random

import pytest

from lab.sandbox import CHECKOUT, MIB
from nodeagent.disks.probe.blank_check import INTENT_STAMP, stamp_block
from tests.support.disks import add_noisy_disk, digest, hold, put, reboot_with_counts_cleared, wrap

SIZE = 64 * MIB
NOISE = random.Random(0).randbytes(2 * MIB)
STAMP = stamp_block(INTENT_STAMP, "00000000-0000-4000-8000-000000000000")
USES = {
    "data past the first MiB": lambda _, array: put(array, b"rows", 8 * MIB),
    "data": lambda _, array: put(array, b"rows", 512 * 1024),
    "noise where disks are not encrypted": lambda _, array: put(array, NOISE),
    "a LUKS header's spare copy": lambda _, array: put(array, b"SKUL\xba\xbe\0\2", 2 * MIB),
    "a stamp": lambda _, array: put(array, STAMP, -MIB),
    "a writer": lambda node, array: hold(node, f"exec 3<>{array.device}"),
}


def take(sandbox, step, member, array, platform="google"):
    """The codes of the refusals. Unsigned data is waived, which must not matter here."""
    program = CHECKOUT / "tests/disks/array_step.py"
    sandbox.run("python", program, step, member.device, array.device, platform)
    return json.loads(sandbox.path("/run/refusals").read_text())


def test_an_array_that_nobody_has_used_is_cleared(sandbox):
    member, array = (add_noisy_disk(sandbox, f"AWS{n}") for n in range(2))
    assert take(sandbox, "clear array", member, array, "aws") == []
    assert not any(array.image.read_bytes()[:MIB])


@pytest.mark.parametrize("use", USES)
def test_an_array_that_someone_has_used_is_left_as_it_is(sandbox, use):
    USES[use](sandbox, sandbox.add_google_ssds(2, size=SIZE, unwritten=True)[1])
    if use != "a writer":
        reboot_with_counts_cleared(sandbox)
    member, array = sandbox.disks
    before = digest(array)
    trace = wrap(sandbox, "wipefs", 'echo "$@" >>/run/calls; real "$@"')
    sandbox.run(
        "python",
        CHECKOUT / "tests/disks/array_step.py",
        "clear array",
        member.device,
        array.device,
        "google",
        env=trace,
    )
    assert "--all" not in sandbox.path("/run/calls").read_text()
    assert digest(array) == before


@pytest.mark.parametrize("offset", [MIB + 1024, 8 * MIB])
def test_a_used_array_is_not_created_again(sandbox, offset):
    member, array = sandbox.add_google_ssds(2, size=SIZE)
    put(member, b"a superblock", offset)
    before = digest(member)
    assert take(sandbox, "create array", member, array) == ["array_incomplete"]
    assert digest(member) == before
