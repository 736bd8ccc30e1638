"""Whether Fabric Manager has set up the NVSwitches, without which CUDA fails with error 802.

From Hopper on, each GPU says so. For older ones there is only the process, and NVLink paths
between the GPUs, which the driver refuses until Fabric Manager has given them addresses.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from nodeagent.accelerators.vendors.nvidia.nvml.report import (
    FABRIC_READY,
    FABRIC_STARTING,
    GpuReport,
)
from nodeagent.hardware.source import Source
from nodeagent.model.condition import Condition, Health

SWITCH_DRIVER = "nvidia-nvswitch"
# The kernel keeps 15 characters of a name.
PROCESS = b"nv-fabricmanage\n"
START = "Run `systemctl start nvidia-fabricmanager`."
NOT_READY = Condition(
    "fabric_not_ready",
    "its NVLink fabric is not ready; is nvidia-fabricmanager running?",
    Health.UNHEALTHY,
    remedy=START,
)
NOT_FOUND = Condition(
    "fabric_manager_not_found",
    "it needs nvidia-fabricmanager, and nothing shows that it runs",
    Health.DEGRADED,
    remedy=START,
)


def check(gpu: GpuReport, without_state: Sequence[Condition]) -> Iterator[Condition]:
    """`without_state` is what `of_machine` found."""
    if not gpu.fabric or not gpu.fabric.state:
        yield from without_state
    elif gpu.fabric.state in FABRIC_STARTING:
        yield NOT_READY
    elif gpu.fabric.state == FABRIC_READY and gpu.fabric.status:
        message = f"it could not join its NVLink fabric (error {gpu.fabric.status})"
        remedy = "Read the log of nvidia-fabricmanager, and restart it."
        yield Condition("fabric_failed", message, Health.UNHEALTHY, remedy=remedy)


def of_machine(source: Source, gpus: Sequence[GpuReport], has_switches: bool) -> list[Condition]:
    if not has_switches or any(gpu.fabric and gpu.fabric.state for gpu in gpus):
        return []
    running = source.answer("fabric_manager", str, _look)
    if running == "running":
        return []
    # MIG turns NVLink off.
    paths = {gpu.nvlink_path for gpu in gpus if not any(each.in_mig_mode for each in gpus)}
    if running == "absent" or paths - {None} == {False}:
        return [NOT_READY]
    return [] if True in paths else [NOT_FOUND]


def _look(root: str) -> str:
    names = set()
    for file in Path(f"{root}/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            names.add(file.read_bytes())
    # Whoever sees the kernel's own threads sees every process of the machine.
    return "running" if PROCESS in names else "absent" if b"kthreadd\n" in names else "hidden"
