"""Watches the program's folder for markers, and for checkpoints that the program removes."""

import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from inotify_simple import INotify, flags

from nodeagent.errors import NodeAgentError

SUFFIX = ".done"
REMOVALS_KEPT = 1000
LONGEST_WAIT = 1
MADE = flags.CREATE | flags.MOVED_TO
REMOVED = flags.DELETE | flags.MOVED_FROM
TOUCHED = MADE | flags.ATTRIB | flags.MODIFY


class Markers:
    """Times are by this machine's clock, as those of files are."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._new: dict[str, float] = {}
        self._taken: dict[str, float] = {}
        self._removed: dict[str, float] = {}
        with self._explained():
            self._events = INotify()
        self.watch()

    def watch(self) -> None:
        """Begin to watch, or begin again once the folder that holds this one has been remade."""
        with self._lock, self._explained():
            # A program may remove the whole folder, and make it again.
            self._parent = self._events.add_watch(self._folder.parent, MADE)
            self._events.add_watch(self._folder, TOUCHED | REMOVED)
            self._watched_since, self.is_watching = time.time(), True

    def rescan(self) -> None:
        with self._lock:
            self._rescan()

    def wait(self) -> bool:
        """Wait a moment for a change, and return whether a marker is there to `take`."""
        select.select([self._events], [], [], LONGEST_WAIT)
        with self._lock:
            self._catch_up()
            return bool(self._new)

    def take(self) -> dict[str, float]:
        """Return the names that were marked since the last call, each with the time."""
        with self._lock:
            self._catch_up()
            taken, self._new = self._new, {}
            _remember(self._taken, taken)
            return taken

    def may_have_lost(self, name: str, marked: float) -> bool:
        """Whether a checkpoint that is not here may have been, when its marker was made."""
        with self._lock:
            self._catch_up()
            return max(self._removed.get(name, 0), self._watched_since) > marked

    def close(self) -> None:
        self._events.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise NodeAgentError(
                f"cannot watch {self._folder} for checkpoints: {error.strerror}",
                hint="Raise fs.inotify.max_user_instances and max_user_watches.",
            ) from error

    def _catch_up(self) -> None:
        for event in self._events.read(timeout=0):
            remade = event.wd == self._parent and event.name == self._folder.name
            if remade or event.mask & flags.Q_OVERFLOW:
                self._watched_since = time.time()
                self._rescan()
            elif event.wd == self._parent:
                self.is_watching &= not event.mask & flags.IGNORED
            elif event.mask & REMOVED:
                _remember(self._removed, {event.name: time.time()})
            elif event.name.endswith(SUFFIX):
                self._note(self._folder / event.name)

    def _rescan(self) -> None:
        with suppress(OSError):
            self._events.add_watch(self._folder, TOUCHED | REMOVED)
            for marker in self._folder.glob(f"*{SUFFIX}"):
                self._note(marker)

    def _note(self, marker: Path) -> None:
        name = marker.name.removesuffix(SUFFIX)
        with suppress(OSError):
            if (made := marker.lstat().st_mtime) != self._taken.get(name):
                self._new[name] = made


def _remember(times: dict[str, float], more: dict[str, float]) -> None:
    times.update(more)
    for name in list(times)[:-REMOVALS_KEPT] if len(times) > REMOVALS_KEPT else ():
        del times[name]
