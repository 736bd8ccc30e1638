"""A file for each check of NVIDIA's hardware."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from nodeagent.accelerators.checks.results import Finding
from nodeagent.accelerators.vendor import Context, Found
from nodeagent.accelerators.vendors.nvidia import xids
from nodeagent.accelerators.vendors.nvidia.checks import (
    fabric_health,
    fabric_manager,
    memory,
    nvlink,
    recovery,
    slowdown,
    sxid,
    temperature,
)
from nodeagent.accelerators.vendors.nvidia.nvml.report import GpuReport
from nodeagent.hardware import pci
from nodeagent.model.accelerator import Accelerator
from nodeagent.settings.health import CheckName

SWITCH = ("10de", "0680")


def with_checks(context: Context, gpus: Sequence[tuple[Accelerator, GpuReport]]) -> Iterator[Found]:
    has_switches = any(
        (each.vendor, each.pci_class) == SWITCH
        and pci.driver(context.source, each) == fabric_manager.SWITCH_DRIVER
        for each in context.functions
    )
    answered = [answers for _, answers in gpus if answers.finished]
    fabric = fabric_manager.of_machine(context.source, answered, has_switches) if answered else []
    switched = any(link.to == "switch" for gpu, _ in gpus for link in gpu.links)
    links = defaultdict(list)
    for gpu, answers in gpus:
        if gpu.usable and nvlink.counts(answers):
            links[gpu.pci_id].append(len(answers.links))

    for gpu, answers in gpus:
        checks: dict[CheckName, Iterable[Finding]] = {
            "gpu_memory": memory.check(answers),
            "gpu_recovery": recovery.check(answers),
            "gpu_slowdown": slowdown.check(answers),
            "gpu_temperature": temperature.check(answers),
            "fabric_health": fabric_health.check(answers),
        }
        if gpu.usable:
            checks["fabric_manager"] = fabric_manager.check(answers, fabric)
            checks["sxid"] = sxid.check(context.memory)
        if gpu.usable and nvlink.counts(answers):
            marks = context.marks(gpu.pci_address)
            checks["nvlink"] = nvlink.check(answers, links[gpu.pci_id], switched, marks)
        yield Found(gpu, checks, partial(xids.revise, answers) if answers.finished else None)
