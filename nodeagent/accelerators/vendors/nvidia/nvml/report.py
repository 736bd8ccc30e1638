"""Runs the probe under a deadline, and gathers its answers. Nothing is judged here."""

import contextlib
import importlib.util
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from nodeagent import command
from nodeagent.hardware.snapshot import without_serials

PROC_GPUS = "/proc/driver/nvidia/gpus"
NO_PERMISSION = 4
FABRIC_STARTING = (1, 2)
FABRIC_READY = 3
EXITED_OR_CRASHED = range(-signal.NSIG, 256)


class MigInstance(Struct, frozen=True):
    uuid: str | None = None
    name: str | None = None
    memory: int | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None


class Fabric(Struct, frozen=True):
    state: int
    status: int
    cluster: str
    clique: int
    health: int = 0


class Remapping(Struct, frozen=True):
    pending: bool = False
    failed: bool = False


class HeatLimits(Struct, frozen=True, omit_defaults=True):
    """In degrees Celsius."""

    gpu: int | None = None
    memory: int | None = None
    margin: int | None = None
    """How far it is below the nearest limit. Newer GPUs give this in place of the limits."""


class LinkEnd(Struct, frozen=True):
    address: str | None = None
    kind: int | None = None


class GpuReport(Struct, frozen=True, omit_defaults=True):
    address: str | None = None
    uuid: str | None = None
    name: str | None = None
    minor: int | None = None
    memory: int | None = None
    capability: tuple[int, int] | None = None
    mig: tuple[MigInstance, ...] | None = None
    """None unless MIG is enabled."""
    fabric: Fabric | None = None
    remapping: Remapping = Remapping()
    retirement_pending: bool = False
    uncorrected_errors: int | None = None
    recovery_action: int | None = None
    links: tuple[LinkEnd, ...] = ()
    """Those that are up."""
    nvlink_path: bool | None = None
    """Whether it can reach the GPU before it over NVLink."""
    clock_events: int | None = None
    temperature: int | None = None
    memory_temperature: int | None = None
    heat_limits: HeatLimits = HeatLimits()
    errors: dict[str, int] = {}
    """NVML's return code for each query that failed."""
    finished: bool = False

    @property
    def in_mig_mode(self) -> bool:
        """Also for a process that may not open the instances."""
        return self.mig is not None or self.errors.get("mig") == NO_PERMISSION


class DriverReport(Struct, frozen=True, omit_defaults=True):
    information: dict[str, str] = {}
    """The driver's file in procfs for each PCI address."""
    error: int | None = None
    """NVML's return code, if it did not start."""
    version: str | None = None
    count: Annotated[int, Meta(ge=0, le=65536)] | None = None
    gpus: dict[int, GpuReport] = {}
    timed_out: bool = False

    def gpu(self, index: int) -> GpuReport:
        return self.gpus.get(index, GpuReport())

    def all(self) -> list[GpuReport]:
        return [self.gpu(index) for index in range(self.count or 0)]


AskDriver = Callable[[str, Sequence[str], float], DriverReport]
"""Given the root folder, the addresses of the GPUs, and a deadline in seconds."""


def child(script: str) -> list[str]:
    """The command that runs a script of this folder, with the pynvml that this process has."""
    binding = importlib.util.find_spec("pynvml")
    folder = Path(binding.origin).parent if binding and binding.origin else Path(__file__).parent
    python = [sys.executable, "-P", "-S", "-X", "utf8"]
    return ["env", f"PYTHONPATH={folder}", *python, str(Path(__file__).with_name(script))]


def ask_driver(root: str, addresses: Sequence[str], timeout: float) -> DriverReport:
    argv = [*child("probe.py"), str(timeout), root + PROC_GPUS, *addresses]
    answers: dict[Any, Any] = {}
    try:
        printed = command.run(argv, timeout=timeout, accept=EXITED_OR_CRASHED).stdout
    except command.CommandTimeoutError as late:
        printed, answers["timed_out"] = late.stdout, True
    for line in printed.splitlines():
        # The last line may be cut short, and the library prints warnings of its own.
        with contextlib.suppress(msgspec.DecodeError):
            *keys, field, value = msgspec.json.decode(line, type=list)
            place = answers
            for key in keys:
                place = place.setdefault(key, {})
            place[field] = value
    answers["information"] = without_serials(answers.get("information", {}))
    return msgspec.convert(answers, DriverReport)
