"""Samples of a disk, from both ends and all through it: whether they hold data, and our stamps.

mkfs writes its signature last, so a killed one leaves data that names no owner. Two stamps with
the intent's UUID go down before it. mkfs erases the one in the first block as it starts, and
leaves the one in the last MiB, which is rewritten once mkfs has ended: so unsigned data is ours
only when the first is gone and the last is there unchanged.
"""

import functools
import mmap
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from uuid import UUID

from nodeagent.disks.facts import Contents, Fill, Stamp

MIB = 2**20
EDGE = MIB
BLOCK = 4096
SECTOR = 512
# Small, because 64 disks are read at once.
CHUNK = 2**17
DENSE_MIBS = 64
SPREAD = 256

INTENT_STAMP = b"nodeagent format intent, version 1: "
FINISHED_STAMP = b"nodeagent filesystem, version 1: "
UUID_LENGTH = 36
ZEROS = bytes(CHUNK)
ONES = b"\xff" * CHUNK

# Random data falls outside these less than once in a million disks.
SECTOR_VARIETY = range(185, 253)
MAX_CHI_SQUARE = 440

Sample = tuple[int, int]
"""An offset and a length."""


def end_samples(size: int) -> list[Sample]:
    offsets = (*range(0, EDGE, CHUNK), *range(size - EDGE, size, CHUNK))
    return [(offset, CHUNK) for offset in offsets]


@functools.cache
def middle_samples(size: int) -> tuple[Sample, ...]:
    """A wipe zeroes just these and the ends, so to add one would make wiped disks hold data."""
    blocks = size // BLOCK
    stride = max(blocks // SPREAD, 1)
    single = {*range(0, blocks, stride), *_backup_superblocks(blocks)}
    single |= {mebibyte * MIB // BLOCK for mebibyte in range(DENSE_MIBS + 1)}
    # With any even number of allocation groups, one of XFS's superblocks is near the middle.
    middle = blocks // 2 * BLOCK
    samples = {(block * BLOCK, BLOCK) for block in single}
    samples |= {(middle + step * CHUNK, CHUNK) for step in range(-2, 2)}
    return tuple(sorted(it for it in samples if EDGE <= it[0] <= size - EDGE - it[1]))


def _backup_superblocks(blocks: int) -> Iterator[int]:
    """The 4 KiB blocks that give away a filesystem which has lost both ends."""
    yield from (2**15, 3 * 2**15)  # ext4's second and fourth group.
    # XFS's second allocation group: of 1 TiB, about 4 GiB, or a share, and aligned to a stripe.
    stripe = 64
    yield from (2**28 - 1, 2**28 - stripe, blocks // max(blocks // 2**20, 1))
    for groups in (4, 8, 16, 32):
        share = -(-blocks // groups)
        aligned = -(-share // stripe) * stripe
        yield from (share, aligned, aligned - stripe)


def read_contents(node: str, size: int, *, whole: bool = True) -> Contents:
    """Without `whole` only the ends are read, and the disk counts as holding data."""
    if size < 2 * EDGE:
        raise OSError(f"it has only {size} bytes")
    with _opened(node) as descriptor:
        ends, stamp = _judge_ends(_read(descriptor, end_samples(size)), size)
        if ends == Fill.DATA or not whole:
            return Contents(ends, Fill.DATA, stamp)
        fingerprint = 0
        for _, chunk in _read(descriptor, middle_samples(size)):
            if _fill_of(chunk) != ends:
                return Contents(ends, Fill.DATA, stamp)
            fingerprint = zlib.crc32(chunk, fingerprint) if ends == Fill.NOISE else 0
        return Contents(ends, ends, stamp, fingerprint if ends == Fill.NOISE else None)


def fills_from(node: str, size: int, start: int) -> set[Fill]:
    """What the MiB at `start`, and all the samples after it, are made of."""
    first = [(offset, CHUNK) for offset in range(start, start + MIB, CHUNK)]
    later = [it for it in (*middle_samples(size), *end_samples(size)) if it[0] >= start + MIB]
    return set(map(_fill_of, read_samples(node, first + later)))


def read_samples(node: str, samples: Sequence[Sample]) -> Iterator[bytes]:
    with _opened(node) as descriptor:
        yield from (chunk for _, chunk in _read(descriptor, samples))


def stamp_block(kind: bytes, uuid: str) -> bytes:
    return (kind + uuid.encode()).ljust(BLOCK, b"\0")


def is_noise(data: bytes) -> bool:
    """Whether this could be what a cipher makes of unwritten blocks."""
    sectors = [data[start : start + SECTOR] for start in range(0, len(data), SECTOR)]
    if bytes(8) in data or len(set(sectors)) < len(sectors):
        return False
    if any(len(set(sector)) not in SECTOR_VARIETY for sector in sectors):
        return False
    counts, expected = Counter(data), len(data) / 256
    return sum((counts[byte] - expected) ** 2 for byte in range(256)) / expected < MAX_CHI_SQUARE


def _judge_ends(chunks: Iterable[tuple[int, bytes]], size: int) -> tuple[Fill, Stamp | None]:
    fills = []
    stamp_places = {0: b"", size - EDGE: b""}
    for offset, chunk in chunks:
        if offset in stamp_places:
            stamp_places[offset] = chunk[:BLOCK]
            chunk = chunk[BLOCK:] if _stamped(INTENT_STAMP, chunk[:BLOCK]) else chunk
        fills.append(_fill_of(chunk))
    head, tail = stamp_places.values()
    if _stamped(INTENT_STAMP, head) and fills[-1] == Fill.ZEROS:
        fills.pop()  # mkfs.xfs zeroes the last 128 KiB before it touches the first block.
    # A mixture is structure: something was written to one part and not to the other.
    return fills[0] if len(set(fills)) == 1 else Fill.DATA, _stamp(head, tail)


def _stamp(head: bytes, tail: bytes) -> Stamp | None:
    if uuid := _stamped(FINISHED_STAMP, tail):
        return Stamp(uuid, "finished")
    if not (uuid := _stamped(INTENT_STAMP, tail)):
        return None
    if _stamped(INTENT_STAMP, head):
        return Stamp(uuid, "stamped")
    started = ZEROS.startswith(head) or UUID(uuid).bytes in head
    return Stamp(uuid, "started" if started else "unclear")


def _fill_of(chunk: bytes) -> Fill:
    if ZEROS.startswith(chunk):
        return Fill.ZEROS
    if ONES.startswith(chunk):
        return Fill.ONES
    return Fill.NOISE if is_noise(chunk) else Fill.DATA


@contextmanager
def _opened(node: str) -> Iterator[int]:
    # Direct reads ask the disk and not the page cache.
    descriptor = os.open(node, os.O_RDONLY | os.O_DIRECT)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read(descriptor: int, samples: Sequence[Sample]) -> Iterator[tuple[int, bytes]]:
    # A direct read needs an aligned buffer.
    buffer = memoryview(mmap.mmap(-1, CHUNK))
    for offset, length in samples:
        if os.preadv(descriptor, [buffer[:length]], offset) != length:
            raise OSError(f"a read at byte {offset} came back short")
        yield offset, bytes(buffer[:length])


def _stamped(kind: bytes, block: bytes) -> str | None:
    try:
        uuid = str(UUID(block.removeprefix(kind)[:UUID_LENGTH].decode()))
    except ValueError:
        return None
    return uuid if block == stamp_block(kind, uuid) else None
