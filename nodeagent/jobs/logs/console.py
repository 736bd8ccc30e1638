"""The supervisor's standard output and error, made safe against a reader that stalls or leaves."""

import errno
import os
import select
import termios
from functools import partial
from typing import NamedTuple

from nodeagent.jobs.logs.outlet import Outlet


class Stream(NamedTuple):
    descriptor: int
    outlet: Outlet


class Console:
    def __init__(self) -> None:
        numbers = [2] if os.path.sameopenfile(1, 2) else [1, 2]
        self.streams = [Stream(n, Outlet(partial(_write_all, n))) for n in numbers]
        """Standard output, then standard error. Where they lead to one place, they are one."""
        self._terminals = [number for number in (0, 1, 2) if os.isatty(number)]

    @property
    def errors(self) -> Outlet:
        return self.streams[-1].outlet

    def has_hung_up(self) -> bool:
        """Return whether we were started on a terminal that has gone, as when ssh drops."""
        for number in self._terminals:
            try:
                termios.tcgetattr(number)
            except termios.error as error:
                return bool(error.args[0] == errno.EIO)
        return False

    def close(self) -> bool:
        """Write what is left, and return whether the readers took it."""
        return all([stream.outlet.join() for stream in self.streams])  # noqa: C419


def _write_all(descriptor: int, chunk: bytes) -> None:
    rest = memoryview(chunk)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Another program made the shared descriptor non-blocking.
            select.select([], [descriptor], [])
