"""Holds disks open and locked while we probe and write, and runs programs under that lock."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Self, TypeVar

from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.deadline import flock_within, run_within, within
from nodeagent.disks.discover.devices import number_at
from nodeagent.disks.facts import BlockDevice
from nodeagent.settings.disks import DiskSettings

T = TypeVar("T")


class DeviceLocks:
    """While a disk is open its kernel name cannot pass to another, and udev honours the lock."""

    def __init__(self, settings: DiskSettings) -> None:
        self.settings = settings
        self._descriptors: dict[BlockDevice, int] = {}
        self._written: set[BlockDevice] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_all()

    def lock(self, *devices: BlockDevice) -> None:
        # Rising order is the convention that keeps two lockers from deadlock.
        for device in sorted(set(devices) - set(self._descriptors), key=lambda it: it.number):
            descriptor = self._descriptors[device] = self._open(device)
            if not flock_within(descriptor, self.settings.probe_timeout):
                message = f"another program keeps {device.node} locked (disks.probe_timeout)"
                raise RefusalError(Code.TIMED_OUT, message)
            named = (number_at(link) == device.number for link in device.links)
            if os.fstat(descriptor).st_rdev != device.number or (device.links and not any(named)):
                raise RefusalError(Code.UNREADABLE, f"{device.node} changed since the scan")

    def will_write(self, *devices: BlockDevice) -> None:
        self.lock(*devices)
        self._written.update(devices)

    def run(
        self,
        argv: Sequence[str],
        *,
        accept: Container[int] = (0,),
        probing: bool = False,
        extra_seconds: float = 0,
    ) -> subprocess.CompletedProcess[str]:
        """The program shares our locks, so the next run waits for it even if we are killed."""
        name = "probe_timeout" if probing else "command_timeout"
        timeout, shared = (
            getattr(self.settings, name) + extra_seconds,
            list(self._descriptors.values()),
        )
        return run_within(timeout, f"disks.{name}", argv, accept=accept, pass_fds=shared)

    def attempt(self, work: Callable[[], T]) -> T:
        """Do a little disk I/O in this process, with a deadline."""
        return within(self.settings.probe_timeout, "disks.probe_timeout", work)

    def release(self, device: BlockDevice) -> None:
        if device in self._descriptors:
            os.close(self._descriptors.pop(device))
        if device in self._written:
            self._written.remove(device)
            # udev may have dropped its events for this disk while we held the lock.
            with contextlib.suppress(OSError):
                Path(device.sys_path, "uevent").write_text("change")

    def release_all(self) -> None:
        for device in list(self._descriptors):
            self.release(device)

    def _open(self, device: BlockDevice) -> int:
        try:
            return self.attempt(lambda: os.open(device.node, os.O_RDONLY))
        except OSError as error:
            raise RefusalError(Code.UNREADABLE, f"cannot open {device.node}: {error}") from error
