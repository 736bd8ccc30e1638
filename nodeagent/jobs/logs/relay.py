"""Reads what a program prints, and passes it to the console and to its log."""

import fcntl
import os
import select
import termios
import threading
import time
from contextlib import suppress

from nodeagent.jobs.logs.console import Console
from nodeagent.jobs.logs.outlet import Outlet

PIPE_BYTES = 2**20
CHUNK_BYTES = 2**18
TAIL_BYTES = 2**16
# A reader that woke for every line would cost the program more than printing does.
SECONDS_TO_GATHER = 0.002
SECONDS_TO_DRAIN = 2


class Relay:
    """Give the program `stdout` and `stderr`, and then call `start`."""

    def __init__(self, console: Console, log: Outlet) -> None:
        self.bytes_read = 0
        self.last_read_at: float | None = None
        self.tail = b""
        """The end of the output."""
        self._log = log
        self._reading = threading.Lock()
        self._outlets: dict[int, Outlet] = {}
        self._write_ends: list[int] = []
        for descriptor, outlet in console.streams:
            ours, theirs = _terminal_like(descriptor) or _pipe()
            os.set_blocking(ours, False)
            self._outlets[ours] = outlet
            self._write_ends.append(theirs)
        self.stdout, self.stderr = self._write_ends[0], self._write_ends[-1]
        self._thread = threading.Thread(target=self._run, name="relay", daemon=True)

    def start(self) -> None:
        for descriptor in self._write_ends:
            os.close(descriptor)
        self._thread.start()

    def catch_up(self) -> None:
        """Pass on all that the program has printed so far."""
        left = 2 * PIPE_BYTES
        while left > 0 and (count := self._read()):
            left -= count

    def join(self) -> None:
        """Wait for the end of the output, but not for a stranger that was handed the pipe."""
        self._thread.join(SECONDS_TO_DRAIN)

    def _run(self) -> None:
        while descriptors := list(self._outlets):
            ready = select.poll()
            for descriptor in descriptors:
                ready.register(descriptor, select.POLLIN)
            ready.poll(1000)
            # A terminal holds so little that it must be emptied at once.
            if self._read() < CHUNK_BYTES and not any(map(os.isatty, descriptors)):
                time.sleep(SECONDS_TO_GATHER)

    def _read(self) -> int:
        with self._reading:
            before = self.bytes_read
            for descriptor, outlet in list(self._outlets.items()):
                try:
                    chunk = os.read(descriptor, CHUNK_BYTES)
                except BlockingIOError:
                    continue
                except OSError:  # How a terminal says that its last writer has gone.
                    chunk = b""
                if chunk:
                    self._pass_on(chunk, outlet)
                else:
                    del self._outlets[descriptor]
                    os.close(descriptor)
            return self.bytes_read - before

    def _pass_on(self, chunk: bytes, console: Outlet) -> None:
        self.bytes_read += len(chunk)
        self.last_read_at = time.monotonic()
        self.tail = (self.tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
        for outlet in self._log, console:
            outlet.wait_for_room()
            outlet.put(chunk)


def _pipe() -> tuple[int, int]:
    ours, theirs = os.pipe()
    with suppress(OSError):  # Past the user's quota, the usual size will do.
        fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return ours, theirs


def _terminal_like(descriptor: int) -> tuple[int, int] | None:
    """Open a terminal of the same size, if this is one, so that progress bars and colours work."""
    try:
        size = termios.tcgetwinsize(descriptor)
        ours, theirs = os.openpty()
    except (OSError, termios.error):
        return None
    termios.tcsetwinsize(theirs, size)
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs
