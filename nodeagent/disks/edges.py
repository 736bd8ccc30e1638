"""The first and last MiB of a disk: whether they hold data, and our stamp in the last.

mkfs writes its signature last, so a killed one leaves data that names no owner. The stamp goes
down first and carries the UUID of the intent, which tells that data from anyone else's.
"""

import mmap
import os
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from uuid import UUID

from msgspec import Struct

EDGE = 2**20
BLOCK = 4096
SECTOR = 512
# Small, because 64 disks are read at once.
CHUNK = 2**17

STAMP_PREFIX = b"nodeagent format intent, version 1: "
UUID_LENGTH = 36
ZEROS = bytes(CHUNK)
ONES = b"\xff" * CHUNK

# Random data falls outside these less than once in a million disks.
SECTOR_VARIETY = range(185, 253)
MAX_CHI_SQUARE = 420


class Fill(StrEnum):
    EMPTY = "empty"
    NOISE = "noise"
    DATA = "data"


class Edges(Struct, frozen=True):
    fill: Fill
    unfinished_uuid: str | None = None
    """The stamp's UUID, if the disk starts as one does while mkfs is at work on it."""


def read_edges(node: str, size: int) -> Edges:
    fills = set()
    head, stamp = b"", None
    for offset, chunk in _chunks(node, size):
        if offset == 0:
            head = chunk[:BLOCK]
        if offset == size - EDGE and (stamp := _stamp_in(chunk[:BLOCK])):
            chunk = chunk[BLOCK:]
        fills.add(_fill_of(chunk))
    # A mixture is structure: something was written to one part and not to the other.
    fill = {"zeros": Fill.EMPTY, "ones": Fill.EMPTY, "noise": Fill.NOISE}.get("+".join(fills))
    being_formatted = stamp and (ZEROS.startswith(head) or UUID(stamp).bytes in head)
    return Edges(fill or Fill.DATA, stamp if being_formatted else None)


def stamp(node: str, size: int, uuid: str) -> None:
    _write(node, {size - EDGE: _stamp_block(uuid), 0: bytes(BLOCK)})


def zero_edges(node: str, size: int) -> None:
    length = min(size, EDGE)
    _write(node, {size - length: bytes(length), 0: bytes(length)})


def is_noise(data: bytes) -> bool:
    """Whether this could be what a cipher makes of unwritten blocks."""
    sectors = [data[start : start + SECTOR] for start in range(0, len(data), SECTOR)]
    if bytes(8) in data or len(set(sectors)) < len(sectors):
        return False
    if any(len(set(sector)) not in SECTOR_VARIETY for sector in sectors):
        return False
    counts, expected = Counter(data), len(data) / 256
    return sum((counts[byte] - expected) ** 2 for byte in range(256)) / expected < MAX_CHI_SQUARE


def _fill_of(chunk: bytes) -> str:
    if ZEROS.startswith(chunk):
        return "zeros"
    if ONES.startswith(chunk):  # NVMe lets unwritten blocks read as either.
        return "ones"
    return "noise" if is_noise(chunk) else "data"


def _chunks(node: str, size: int) -> Iterator[tuple[int, bytes]]:
    if size < 2 * EDGE:
        raise OSError(f"it has only {size} bytes")
    # Direct reads ask the disk and not the page cache. They need an aligned buffer.
    descriptor = os.open(node, os.O_RDONLY | os.O_DIRECT)
    try:
        with mmap.mmap(-1, CHUNK) as buffer:
            for offset in (*range(0, EDGE, CHUNK), *range(size - EDGE, size, CHUNK)):
                if os.preadv(descriptor, [buffer], offset) != CHUNK:
                    raise OSError(f"a read at byte {offset} came back short")
                yield offset, buffer[:]
    finally:
        os.close(descriptor)


def _stamp_block(uuid: str) -> bytes:
    return (STAMP_PREFIX + uuid.encode()).ljust(BLOCK, b"\0")


def _stamp_in(block: bytes) -> str | None:
    try:
        uuid = str(UUID(block.removeprefix(STAMP_PREFIX)[:UUID_LENGTH].decode()))
    except ValueError:
        return None
    return uuid if block == _stamp_block(uuid) else None


def _write(node: str, blocks: dict[int, bytes]) -> None:
    """Write these in order, each durable before the next. One that is so already is skipped."""
    with Path(node).open("r+b") as disk:
        for offset, block in blocks.items():
            if os.pread(disk.fileno(), len(block), offset) != block:
                disk.seek(offset)
                disk.write(block)
                disk.flush()
                os.fdatasync(disk.fileno())
