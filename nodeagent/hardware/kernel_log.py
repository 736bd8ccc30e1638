"""Reads /dev/kmsg: first what the kernel still has of this boot, and then each new record."""

import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from nodeagent.hardware.lines import READS_AT_ONCE, Lines

KERNEL_LOG = Path("/dev/kmsg")
RECORD = re.compile(rb"\d+,(\d{1,20}),(\d{1,20})[^;]*;\s*(.*)")
# More records than the largest buffer that a kernel is built with can hold.
LONGEST_BACKLOG = 2**20


class KernelMessage(NamedTuple):
    sequence: int
    time: float
    """In seconds since the epoch."""
    message: str


class Subscriber(NamedTuple):
    """Shares a reader, since a log that is a pipe cannot be read twice."""

    pattern: str
    """It is given the records whose message starts so."""
    take: Callable[[Iterable[KernelMessage]], None]


class KernelLog:
    """Gives only the records in which `pattern` is found. Raises OSError without CAP_SYSLOG."""

    def __init__(
        self, pattern: str, path: Path = KERNEL_LOG, also: Subscriber | None = None
    ) -> None:
        self._wanted = re.compile(pattern.encode())
        self._also = also and (re.compile(rf"[^;]*;\s*(?:{also.pattern})".encode()), also.take)
        # In a container it can be a pipe, which would end with each writer if we were not one.
        access = os.O_RDWR if path.is_fifo() else os.O_RDONLY
        self._lines = Lines(os.open(path, access | os.O_NONBLOCK))

    def fileno(self) -> int:
        return self._lines.descriptor

    def close(self) -> None:
        os.close(self._lines.descriptor)

    @property
    def overruns(self) -> int:
        """Rises whenever a flood has pushed out records that were not yet read."""
        return self._lines.overruns

    def backlog(self) -> list[KernelMessage]:
        """All that was logged so far."""
        booted = time.time() - time.monotonic()
        return self._read(LONGEST_BACKLOG, lambda microseconds: booted + microseconds / 1e6)

    def news(self) -> list[KernelMessage]:
        """The next records. In a flood that is not all, and `fileno` stays readable."""
        now = time.time()
        return self._read(READS_AT_ONCE, lambda _: now)

    def _read(self, reads: int, date: Callable[[int], float]) -> list[KernelMessage]:
        def records(lines: Iterable[bytes]) -> list[KernelMessage]:
            return [
                KernelMessage(int(found[1]), date(int(found[2])), found[3].decode(errors="replace"))
                for found in filter(None, map(RECORD.match, lines))
            ]

        lines = self._lines.available(reads)
        if self._also:
            pattern, take = self._also
            take(records(filter(pattern.match, lines)))
        return records(filter(self._wanted.search, lines))
