"""Runs the child that waits for NVML's events, and reads what it says."""

import re
import select
import subprocess
from collections.abc import Sequence

import structlog

from nodeagent import command
from nodeagent.accelerators.vendor import VendorReport
from nodeagent.accelerators.vendors.nvidia import xids
from nodeagent.accelerators.vendors.nvidia.nvml.report import child
from nodeagent.hardware.lines import Lines
from nodeagent.model.accelerator import Accelerator
from nodeagent.settings.accelerators import AcceleratorSettings

log = structlog.get_logger()

LINE = re.compile(rb"xid (\S+) (\d+)|change")


class EventListener:
    def __init__(self, poller: select.epoll, settings: AcceleratorSettings) -> None:
        self._poller = poller
        self._settings = settings
        self._child: tuple[subprocess.Popen[bytes], Lines] | None = None
        self._gpus: list[str] = []

    def listen_to(self, gpus: Sequence[Accelerator]) -> None:
        wanted = [f"{gpu.runtime_index}={gpu.pci_address}" for gpu in gpus]
        if not self._settings.nvml_events or wanted == self._gpus:
            return
        self.stop()
        if wanted:
            process = command.start([*child("listener.py"), *wanted])
            assert process.stdout
            self._child, self._gpus = (process, Lines(process.stdout.fileno())), wanted
            self._poller.register(process.stdout, select.EPOLLIN)

    def read(self) -> list[VendorReport]:
        if not self._child:
            return []
        _, lines = self._child
        reports = [
            xids.report(line[1].decode(), int(line[2]), None, self._settings)
            if line[1]
            else xids.CHANGED
            for line in filter(None, map(LINE.fullmatch, lines.available()))
        ]
        if lines.ended:
            log.warning("the NVML event listener ended; the next scan restarts it")
            self.stop()
        return list(filter(None, reports))

    def stop(self) -> None:
        if self._child:
            process, lines = self._child
            self._poller.unregister(lines.descriptor)
            command.stop(process)
        self._child, self._gpus = None, []
