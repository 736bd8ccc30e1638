import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.sandbox import MIB
from nodeagent.disks.probe.blank_check import (
    CHUNK,
    end_samples,
    is_noise,
    middle_samples,
    read_contents,
)
from tests.support.disks import put

NOISE = random.Random(0).randbytes(CHUNK)


def test_what_a_cipher_produces_is_noise():
    assert all(is_noise(random.Random(seed).randbytes(CHUNK)) for seed in range(40))


def compressed_numbers():
    seeded = random.Random(1)
    return zlib.compress(" ".join(str(seeded.random()) for _ in range(30_000)).encode())[:CHUNK]


STRUCTURED = {
    "a text header": b"name,size,owner\n" * 16 + NOISE[256:],
    "a binary header": b"DB\x01" + bytes(13) + NOISE[16:],
    "a repeated block": NOISE[:4096] * (CHUNK // 4096),
    "a counter": bytes(range(256)) * (CHUNK // 256),
    "compressed text": compressed_numbers(),
}


@pytest.mark.parametrize("data", STRUCTURED.values(), ids=STRUCTURED)
def test_structure_is_not_noise(data):
    assert len(data) == CHUNK
    assert not is_noise(data)


def test_a_disk_that_shrank_since_the_scan_is_not_taken_for_blank(sandbox):
    disk = sandbox.add_disk(size=32 * MIB)
    with pytest.raises(OSError, match="came back short"):
        read_contents(disk.device, 64 * MIB)


@given(st.integers(2 * MIB // 512, 2**36).map(lambda sectors: sectors * 512))
def test_no_early_mebibyte_and_no_256th_of_a_disk_fits_between_samples(size):
    reached = 0
    for offset, length in sorted([*end_samples(size), *middle_samples(size)]):
        assert offset - reached < (min(MIB, size // 256) if reached < 64 * MIB else size // 256)
        reached = max(reached, offset + length)
    assert reached == size


@pytest.mark.parametrize(
    ("size", "mkfs"),
    [
        (61 * MIB, "mkfs.ext4 -q"),
        (1900 * 10**9, "mkfs.ext4 -q -O sparse_super2,^has_journal -T largefile4"),
        (1900 * 10**9, "mkfs.xfs -q -l size=64m"),
        (7500 * 10**9, "mkfs.xfs -q -l size=64m"),
        (900 * 10**9, "mkfs.xfs -q -l size=64m -d agcount=94"),
        (750 * 2**30, "mkfs.xfs -q -l size=64m -d su=256k,sw=2"),
        (900 * 10**9, "mkfs.btrfs -q"),
    ],
)
def test_an_empty_filesystem_that_lost_both_ends_is_found(sandbox, size, mkfs):
    disk = sandbox.add_disk(size=size)
    assert read_contents(disk.device, size).whole == "zeros"
    sandbox.shell(f"{mkfs} {disk.device}")
    for offset in (0, -MIB):
        put(disk, bytes(MIB), offset)
    assert read_contents(disk.device, size).whole == "data"


def test_zeros_or_text_in_the_midst_of_noise_are_data(sandbox):
    disk = sandbox.add_disk(size=16 * MIB)
    put(disk, random.Random(2).randbytes(16 * MIB))
    assert read_contents(disk.device, 16 * MIB).whole == "noise"
    for written in (bytes(MIB), b"text" * (MIB // 4)):
        put(disk, written, 4 * MIB)
        assert read_contents(disk.device, 16 * MIB).whole == "data"
