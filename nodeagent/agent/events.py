"""Notices when the hardware may have changed. What did change is for a scan to say."""

import os
import select
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import pyudev
import structlog

log = structlog.get_logger()

ACCELERATOR_SUBSYSTEMS = ("accel", "drm", "kfd", "module", "pci", "vfio")
STORAGE_SUBSYSTEMS = ("block",)

Callback = Callable[[], object]


class EventLoop:
    """Calls back on the one thread that calls `wait`."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._callbacks: dict[int, Callback] = {}
        self._posted: SimpleQueue[Callback] = SimpleQueue()
        self._files: dict[Path, tuple[object, Callback]] = {}
        # Never closed: a worker that outlives the loop may still ring it.
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.on_readable(self._bell, self._run_posted)

    def post(self, callback: Callback) -> None:
        """Have the loop call back soon. Any thread or signal handler may call this."""
        self._posted.put(callback)
        os.eventfd_write(self._bell, 1)

    def on_readable(self, descriptor: int, callback: Callback, mask: int = select.POLLIN) -> None:
        self._poll.register(descriptor, mask)
        self._callbacks[descriptor] = callback

    def on_mounts(self, callback: Callback) -> None:
        self.on_readable(os.open("/proc/self/mounts", os.O_RDONLY), callback, select.POLLPRI)

    def on_rewritten(self, path: Path, callback: Callback) -> None:
        """Looked at after each `wait`, so neither the file nor its folder need exist yet."""
        self._files[path] = _version(path), callback

    def on_devices(self, subsystems: tuple[str, ...], callback: Callback) -> None:
        """The kernel's events come with no udev daemon; udev's come once it has made its links."""
        try:
            for source in ("kernel", "udev"):
                monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source)
                for subsystem in subsystems:
                    monitor.filter_by(subsystem)
                monitor.start()
                self.on_readable(monitor.fileno(), partial(_receive, monitor, callback))
        except (OSError, ImportError) as error:
            log.warning("no device events: only rescans will find changes", error=str(error))

    def wait(self, seconds: float) -> None:
        for descriptor, _ in self._poll.poll(seconds * 1000):
            self._callbacks[descriptor]()
        for path, (known, callback) in self._files.items():
            if (version := _version(path)) != known:
                self._files[path] = version, callback
                callback()

    def _run_posted(self) -> None:
        os.eventfd_read(self._bell)
        while not self._posted.empty():
            self._posted.get()()


def _receive(monitor: pyudev.Monitor, callback: Callback) -> None:
    try:
        if monitor.poll(timeout=0) is None:
            return
    except OSError as error:
        log.debug("device events were lost", error=str(error))
        # A socket that overflowed goes on saying so until it is read, and pyudev only polls it.
        with suppress(OSError):
            os.read(monitor.fileno(), 1)
    callback()


def _version(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
