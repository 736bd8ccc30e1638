"""Sees an attempt's processes through their grace period, on a thread of its own."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from nodeagent.jobs import stacks
from nodeagent.jobs.process_tree import Process, next_to_terminate
from nodeagent.jobs.run.keeper import send

SECONDS_BETWEEN_LOOKS = 0.1
SECONDS_FOR_STACKS = 0.5
# A program that does nothing for so long, with a rank gone, waits for that rank.
SECONDS_IDLE = 3
SECONDS_IDLE_WITHOUT_OWN_HANDLER = 0.5
# Less than this is a log line or a heartbeat, and no checkpoint.
LEAST_BYTES_WRITTEN = 2**16
LEAST_BYTES_STAGED = 2**24
LEAST_BYTES_SENT = 2**20


class Activity(NamedTuple):
    """What shows that a program is saving."""

    written: int
    """Bytes, apart from its output."""
    resident: int
    """Bytes of memory, which grow while it copies from its GPUs."""
    files: frozenset[str]
    """Those that it has open for writing."""
    sent: int
    """Bytes, as to an object store. The kernel counts those only for the whole machine."""


class Stopping:
    """Sends SIGTERM to each process when that is due, until none is left.

    `own_handler` is False for a framework whose handler of SIGTERM needs every rank to answer.
    """

    def __init__(
        self,
        roots: Callable[[], Sequence[Process] | None],
        printed: Callable[[], int],
        give_up: Callable[[], None],
        *,
        own_handler: bool,
    ) -> None:
        self._roots, self._printed, self._give_up = roots, printed, give_up
        self._own_handler = own_handler
        self._asked: set[int] = set()
        self._held: set[int] = set()
        self._stacks_before: dict[int, tuple[stacks.Frame, ...]] = {}
        self._rank_is_gone = False
        self._first: Activity | None = None
        self._last: Activity | None = None
        self._active_at = 0.0
        self._thread = threading.Thread(target=self._run, name="stopping", daemon=True)

    def begin(self, *, rank_is_gone: bool) -> None:
        """Start, if this is the first call. With a rank gone, give up once nothing is saved."""
        self._rank_is_gone |= rank_is_gone
        if not self._thread.ident:
            self._thread.start()

    def _run(self) -> None:
        while (roots := self._roots()) is not None:
            if self._rank_is_gone and self._is_stuck(roots):
                self._give_up()
                return
            due = next_to_terminate(roots, self._asked)
            launchers = {w.pid: launcher.pid for root in roots for launcher, w in root.launched()}
            living = {each.pid for root in roots for each in root.family()}
            with ExitStack() as stack:
                exits = _watch(living & (self._asked | {each.pid for each in due}), stack)
                self._terminate(due)
                for pid in self._held - set(launchers.values()):
                    self._held.remove(pid)
                    send(pid, signal.SIGCONT)
                for pid in _exited(exits):
                    if pid in launchers:
                        self._hold_back(launchers[pid], pid)

    def _terminate(self, due: Sequence[Process]) -> None:
        if self._rank_is_gone and self._own_handler:
            self._stacks_before |= _main_stacks(due)
        for process in due:
            self._asked.add(process.pid)
            send(process.pid, signal.SIGTERM)
            send(process.pid, signal.SIGCONT)

    def _hold_back(self, launcher: int, worker: int) -> None:
        """Pause torchrun if this worker has failed, or it would end those that are still saving."""
        if launcher not in self._held:
            send(launcher, signal.SIGSTOP)
            if _wait_status(worker):
                self._held.add(launcher)
            else:
                send(launcher, signal.SIGCONT)

    def _is_stuck(self, roots: Sequence[Process]) -> bool:
        """Return whether nothing is being saved, and no handler of SIGTERM is at work."""
        processes = [each for root in roots for each in root.family()]
        now, seen = time.monotonic(), _activity(processes, self._printed())
        self._first = self._first or seen
        if not self._last or not self._asked or _is_saving(self._first, self._last, seen):
            self._last, self._active_at = seen, now
            return False
        if not self._own_handler:
            return now >= self._active_at + SECONDS_IDLE_WITHOUT_OWN_HANDLER
        if now < self._active_at + SECONDS_IDLE:
            return False
        self._active_at = now
        # Python runs a handler only between two calls, and a collective may never return.
        asked = [p for p in processes if p.pid in self._asked and p.catches(signal.SIGTERM)]
        before, after = self._stacks_before, _main_stacks(asked)
        return all(p.pid in after and after[p.pid] == before.get(p.pid) for p in asked)


def _watch(pids: Iterable[int], stack: ExitStack) -> dict[int, int]:
    """Return these processes by a descriptor that becomes readable when each exits."""
    watched = {}
    for pid in pids:
        with suppress(OSError, AttributeError):  # Without Linux 5.3, the next look finds out.
            watched[descriptor := os.pidfd_open(pid)] = pid
            stack.callback(os.close, descriptor)
    return watched


def _exited(watched: dict[int, int]) -> list[int]:
    """Wait until the next look, or until some of these processes exit, and return those."""
    ready = select.poll()
    for descriptor in watched:
        ready.register(descriptor, select.POLLIN)
    return [watched[number] for number, _ in ready.poll(SECONDS_BETWEEN_LOOKS * 1000)]


def _wait_status(pid: int) -> int:
    """Return how a process has exited, or 0 if its parent has collected that already."""
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[49])
    except (OSError, IndexError):
        return 0


def _main_stacks(processes: Iterable[Process]) -> dict[int, tuple[stacks.Frame, ...]]:
    handling = [p for p in processes if p.catches(signal.SIGTERM) and not p.is_shell]
    dumps = stacks.dump(handling, SECONDS_FOR_STACKS)
    return {each.process.pid: each.main_stack for each in dumps if each.main_stack}


def _activity(processes: Iterable[Process], printed: int) -> Activity:
    written = resident = 0
    files: set[str] = set()
    for each in processes:
        with suppress(psutil.Error, OSError, AttributeError):  # A kernel may not count I/O.
            process = psutil.Process(each.pid)
            resident += process.memory_info().rss
            files.update(file.path for file in process.open_files() if file.mode != "r")
            written += process.io_counters().write_chars
    return Activity(written - printed, resident, frozenset(files), _bytes_sent())


def _bytes_sent() -> int:
    counters = psutil.net_io_counters(pernic=True)
    return sum(each.bytes_sent for name, each in counters.items() if name != "lo")


def _is_saving(first: Activity, last: Activity, now: Activity) -> bool:
    return (
        bool(now.files - first.files)
        or abs(now.written - last.written) >= LEAST_BYTES_WRITTEN
        or abs(now.resident - last.resident) >= LEAST_BYTES_STAGED
        or abs(now.sent - last.sent) >= LEAST_BYTES_SENT
    )
