"""NVIDIA GPUs: found on the bus, and described by procfs and NVML."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.accelerators import bus
from nodeagent.accelerators.vendor import Context, Found
from nodeagent.accelerators.vendors.nvidia import access
from nodeagent.accelerators.vendors.nvidia.checks import with_checks
from nodeagent.accelerators.vendors.nvidia.nvml.report import (
    FABRIC_READY,
    PROC_GPUS,
    AskDriver,
    DriverReport,
    GpuReport,
    LinkEnd,
    ask_driver,
)
from nodeagent.hardware import pci
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator, Interconnect, Partition
from nodeagent.settings.accelerators import pci_address

PCI_VENDOR = "10de"
DRIVER = "nvidia"
CONTROL_DEVICE = "/dev/nvidiactl"
GPU_CLASSES = ("0300", "0302")
SWITCH_CLASS = "0680"
LINK_TO_CPU, LINK_TO_SWITCH = 1, 2
MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


def find(context: Context, ask: AskDriver = ask_driver) -> list[Found]:
    source = context.source
    gpus = list(_on_the_bus(source, context.functions))
    bound = [gpu for gpu in gpus if gpu.usable]
    # gVisor passes the driver through, and shows no bus.
    busless = not context.functions and source.access(CONTROL_DEVICE) != "missing"
    if not bound and not busless:
        return list(map(Found, gpus))

    addresses, timeout = [gpu.pci_address for gpu in bound], context.settings.timeout
    report = source.answer("nvidia", DriverReport, lambda root: ask(root, addresses, timeout))
    report = report or DriverReport()
    if busless:
        known = filter(None, (pci_address(each.address or "") for each in report.all()))
        bound = [
            Accelerator(type="GPU", vendor="nvidia", pci_address=at, driver=DRIVER) for at in known
        ]
    version = report.version or source.matching("/sys/module/nvidia/version", r"[\d.]+")
    bound = [_with_procfs(replace(gpu, driver_version=version), report) for gpu in bound]
    unusable = [Found(gpu) for gpu in gpus + bound if not gpu.usable]
    described = list(_with_answers(context, [gpu for gpu in bound if gpu.usable], report))
    return [*unusable, *with_checks(context, described)]


def _on_the_bus(source: Source, functions: Sequence[pci.Function]) -> Iterator[Accelerator]:
    in_procfs = set(source.names(PROC_GPUS))
    for function in functions:
        if _is_gpu(source, function, in_procfs):
            gpu = bus.accelerator(source, function, "GPU", "nvidia")
            driver = gpu.driver or (DRIVER if gpu.pci_address in in_procfs else None)
            yield replace(gpu, driver=driver).with_conditions(
                bus.binding_conditions(driver, DRIVER)
            )


def _with_answers(
    context: Context, gpus: Sequence[Accelerator], report: DriverReport
) -> Iterator[tuple[Accelerator, GpuReport]]:
    indices = _join(gpus, report)
    hidden = access.out_of_reach(context.source, gpus, report)
    classes = {
        each.address: each.pci_class for each in context.functions if each.vendor == PCI_VENDOR
    }
    position = 0
    for gpu in gpus:
        if (index := indices.get(gpu.pci_address)) is not None:
            gpu = _with_nvml(context.source, gpu, report.gpu(index), classes)
            gpu = replace(gpu, runtime_index=index).with_conditions(access.judge(report, index))
        elif gpu.pci_address in hidden:
            gpu = gpu.with_conditions([hidden[gpu.pci_address]])
        else:
            gpu = gpu.with_conditions(access.judge(report, None))
            gpu = replace(gpu, runtime_index=position if gpu.usable else None)
        position += gpu.runtime_index is not None
        yield gpu, GpuReport() if index is None else report.gpu(index)


def _is_gpu(source: Source, function: pci.Function, in_procfs: set[str]) -> bool:
    if function.vendor not in (PCI_VENDOR, None) or function.pci_class not in (*GPU_CLASSES, None):
        return False
    if function.vendor and function.pci_class:
        return not pci.is_virtual(source, function)
    # An id is unreadable, but the driver binds nothing other than GPUs.
    return function.address in in_procfs or pci.driver(source, function) == DRIVER


def _with_procfs(gpu: Accelerator, report: DriverReport) -> Accelerator:
    def field(name: str, pattern: str) -> str | None:
        text = report.information.get(gpu.pci_address, "")
        match = re.search(rf"^{name}:[ \t]*({pattern})\s*$", text, re.MULTILINE | re.ASCII)
        return match[1] if match else None

    # The driver writes "Unknown" and question marks for a GPU that it has not yet opened.
    minor = field("Device Minor", r"\d+")
    return replace(
        gpu,
        model=field("Model", r"(?!Unknown)\w[ -~]*?"),
        uuid=field("GPU UUID", r"GPU-[\w-]+"),
        device_files=(f"/dev/nvidia{minor}",) if minor else (),
    ).with_conditions([access.EXCLUDED] if field("GPU Excluded", "Yes") else [])


def _join(gpus: Sequence[Accelerator], report: DriverReport) -> dict[str, int]:
    """NVML's index for each PCI address."""
    by_uuid = {gpu.uuid: gpu.pci_address for gpu in gpus if gpu.uuid}
    indices, nameless = {}, []
    for index, answers in enumerate(report.all()):
        if address := pci_address(answers.address or "") or by_uuid.get(answers.uuid or ""):
            indices[address] = index
        else:
            nameless.append(index)
    # A lost GPU cannot give its address, but NVML counts in PCI order.
    left = [gpu.pci_address for gpu in gpus if gpu.pci_address not in indices]
    return indices | (dict(zip(left, nameless, strict=True)) if len(left) == len(nameless) else {})


def _with_nvml(
    source: Source, gpu: Accelerator, answers: GpuReport, classes: Mapping[str, str | None]
) -> Accelerator:
    fabric = answers.fabric
    in_domain = fabric and fabric.state == FABRIC_READY and fabric.cluster.strip("0")
    ends = Counter(filter(None, (_link_end(end, classes) for end in answers.links)))
    gpu = replace(
        gpu,
        model=answers.name or gpu.model,
        uuid=answers.uuid or gpu.uuid,
        memory_bytes=answers.memory or None,
        compute_capability=".".join(map(str, answers.capability or ())) or None,
        device_files=gpu.device_files
        if answers.minor is None
        else (f"/dev/nvidia{answers.minor}",),
        links=tuple(replace(end, count=count) for end, count in ends.items()),
        fabric=f"{fabric.cluster}.{fabric.clique}" if fabric and in_domain else None,
    )
    return replace(gpu, partitions=_mig_partitions(source, gpu, answers)) if answers.mig else gpu


def _link_end(end: LinkEnd, classes: Mapping[str, str | None]) -> Interconnect | None:
    address = pci_address(end.address or "")
    peer_class = classes.get(address or "")
    if end.kind == LINK_TO_SWITCH or peer_class == SWITCH_CLASS:
        return Interconnect("NVLink", "switch", None, 1)
    if end.kind == LINK_TO_CPU:
        return Interconnect("NVLink", "cpu", None, 1)
    return Interconnect("NVLink", "accelerator", address, 1) if peer_class in GPU_CLASSES else None


def _mig_partitions(source: Source, gpu: Accelerator, answers: GpuReport) -> tuple[Partition, ...]:
    minors = dict(re.findall(r"^(\S+)/access (\d+)$", source.text(MIG_MINORS) or "", re.MULTILINE))
    partitions = []
    for instance in answers.mig or ():
        outer, inner = instance.gpu_instance, instance.compute_instance
        capabilities = f"gpu{answers.minor}/gi{outer}", f"gpu{answers.minor}/gi{outer}/ci{inner}"
        caps = [
            f"/dev/nvidia-caps/nvidia-cap{minors[key]}" for key in capabilities if key in minors
        ]
        # Before driver 470 an instance has no UUID, and CUDA knows it by this name.
        by_ids = f"MIG-{gpu.uuid}/{outer}/{inner}" if None not in (gpu.uuid, outer, inner) else None
        partitions.append(
            Partition(
                "mig",
                uuid=instance.uuid or by_ids,
                model=instance.name,
                memory_bytes=instance.memory or None,
                device_files=(*gpu.device_files, *caps),
                gpu_instance=outer,
                compute_instance=inner,
            )
        )
    return tuple(partitions)
