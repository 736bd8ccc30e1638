"""Where a scan gets its facts: this machine, or the readings that a snapshot kept of one."""

import contextlib
import os
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import pyudev
from msgspec import Struct

from nodeagent.accelerators import faults
from nodeagent.accelerators.faults import Fault
from nodeagent.accelerators.nvml.report import DriverReport, ask_driver

# procfs hands over at most a page at a time.
PAGE_BYTES = 4096
MAX_PAGES = 256


class Readings(Struct):
    """Everything that was read, by path. What could not be read is left out."""

    files: dict[str, str] = {}
    links: dict[str, str] = {}
    real_paths: dict[str, str] = {}
    folders: dict[str, list[str]] = {}
    product_names: dict[str, str] = {}
    nvidia: DriverReport = DriverReport()
    faults: tuple[Fault, ...] = ()


class Source:
    """Answers from readings. Whatever is missing, empty or garbled is None."""

    def __init__(self, readings: Readings) -> None:
        self.readings = readings

    def text(self, path: str) -> str | None:
        return self.readings.files.get(path, "").strip() or None

    def link_name(self, path: str) -> str | None:
        """The last part of a symlink's target."""
        return self.readings.links.get(path, "").rpartition("/")[2] or None

    def real_path(self, path: str) -> str:
        return self.readings.real_paths.get(path, path)

    def names(self, folder: str) -> list[str]:
        return self.readings.folders.get(folder, [])

    def product_name(self, sys_path: str) -> str | None:
        """What udev's hardware database calls a device."""
        return self.readings.product_names.get(sys_path)

    def nvidia(self, addresses: Sequence[str], timeout: float) -> DriverReport:
        return self.readings.nvidia

    def faults(self) -> tuple[Fault, ...]:
        return self.readings.faults

    def matching(self, path: str, pattern: str) -> str | None:
        text = self.text(path)
        return text if text and re.fullmatch(pattern, text, re.ASCII) else None

    def number(self, path: str) -> int | None:
        text = self.matching(path, r"\d{1,20}")
        return int(text) if text else None

    def numbered(self, folder: str) -> list[int]:
        """The entries of a folder that are numbers, in numeric order."""
        return sorted(int(name) for name in self.names(folder) if re.fullmatch("[0-9]{1,9}", name))


class LiveSource(Source):
    """Reads the machine whose /sys and /proc lie under `root`, and keeps the readings."""

    def __init__(self, root: str = "") -> None:
        super().__init__(Readings())
        self._root = root

    def text(self, path: str) -> str | None:
        # A scan reads thousands of tiny files, and a file object costs more than the read.
        with contextlib.suppress(OSError):
            descriptor = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                chunks = iter(lambda: os.read(descriptor, PAGE_BYTES), b"")
                content = b"".join(islice(chunks, MAX_PAGES))
            finally:
                os.close(descriptor)
            self.readings.files[path] = content.decode(errors="replace")
        return super().text(path)

    def link_name(self, path: str) -> str | None:
        with contextlib.suppress(OSError):
            self.readings.links[path] = str(Path(self._root + path).readlink())
        return super().link_name(path)

    def real_path(self, path: str) -> str:
        real = os.path.realpath(self._root + path)
        self.readings.real_paths[path] = real.removeprefix(self._root)
        return super().real_path(path)

    def names(self, folder: str) -> list[str]:
        with contextlib.suppress(OSError):
            entries = Path(self._root + folder).iterdir()
            self.readings.folders[folder] = sorted(entry.name for entry in entries)
        return super().names(folder)

    def product_name(self, sys_path: str) -> str | None:
        # pyudev raises ImportError where there is no libudev.
        with contextlib.suppress(pyudev.DeviceNotFoundError, ImportError, KeyError, UnicodeError):
            device = pyudev.Devices.from_sys_path(self._udev, self._root + sys_path)
            self.readings.product_names[sys_path] = device.properties["ID_MODEL_FROM_DATABASE"]
        return super().product_name(sys_path)

    def nvidia(self, addresses: Sequence[str], timeout: float) -> DriverReport:
        self.readings.nvidia = ask_driver(self._root, addresses, timeout)
        return super().nvidia(addresses, timeout)

    def faults(self) -> tuple[Fault, ...]:
        self.readings.faults = faults.recall(Path(f"{self._root}{faults.FILE}")).faults
        return super().faults()

    @cached_property
    def _udev(self) -> pyudev.Context:
        return pyudev.Context()
