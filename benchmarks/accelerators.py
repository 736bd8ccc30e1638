"""How long a scan of accelerators takes, and how that grows with the machine.

Each machine is made up: a /sys and /proc in a temporary folder, with NVIDIA GPUs of 18 NVLinks
each among other PCI functions. A figure is the median of several calls of the scan in this
process, so it leaves out nodeagent's start-up. It includes starting the child that calls NVML
and the time of the NVML double. The baseline reads three ids of each function and nothing else.

The accelerators' share of `check` is one scan that also reads the kernel log and stores what it
learnt, with every health query answered. The time to withdraw a GPU runs from an Xid 119 in the
log until a scan has it unhealthy, while that GPU hangs every call of NVML, as it then does.
"""

import os
import select
import statistics
import tempfile
from unittest import mock

import psutil

from benchmarks import Result, seconds
from lab import nvml
from lab.machines import Machine, settings_with
from nodeagent import log
from nodeagent.accelerators.watch import FaultWatch

GPUS, FUNCTIONS = 16, 300
TARGET_SECONDS = 0.15
SCALE = 10
RUNS = 9


def build(folder, scale):
    machine = Machine(folder)
    for gpu in machine.add_nvidia_gpus(GPUS * scale):
        gpu.add_links(18, nvml.TO_SWITCH)
    for number in range((FUNCTIONS - GPUS) * scale):
        address = f"0001:{number // 32:02x}:{number % 32:02x}.0"
        machine.add_function(address, "8086:09a2", "0880")
    return machine


def read_ids(machine):
    for function in (machine.root / "sys/bus/pci/devices").iterdir():
        for name in ("vendor", "device", "class"):
            (function / name).read_text()


def measure(scale):
    with tempfile.TemporaryDirectory() as folder:
        machine = build(folder, scale)
        assert [gpu.health for gpu in machine.scan().accelerators] == ["healthy"] * GPUS * scale
        scan = statistics.median(seconds(machine.scan) for _ in range(RUNS))
        baseline = statistics.median(seconds(lambda: read_ids(machine)) for _ in range(RUNS))
    work = f"Scan {GPUS * scale} GPUs among {FUNCTIONS * scale:,} PCI functions"
    return scan, work, f"{scan:.3f} s (reading only the ids: {baseline:.3f} s)"


def measure_health():
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(folder)
        machine.make_kernel_log()
        for gpu in machine.add_nvidia_gpus(8):
            gpu.add_links(18, nvml.TO_SWITCH)
            gpu.answer(fabric="3 0 0 0", fabric_health=0, uncorrected_errors=0, recovery_action=0)
            gpu.answer(clock_events=1, temperature=40, memory_temperature=40, margin=45)
        assert machine.check() == ["healthy"] * 8
        check = statistics.median(seconds(machine.check) for _ in range(RUNS))
        yield Result("Check 8 GPUs, and remember", f"{check:.3f} s", "0.3 s", check <= 0.3)

        settings = settings_with(nvml_events=False)
        with (
            mock.patch.dict(os.environ, machine.environment),
            FaultWatch(settings, folder) as watch,
        ):
            watch.scan()
            others = psutil.Process().children()
            gpu.answer(all=nvml.HANG)
            late = seconds(lambda: withdraw(gpu, watch))
            for probe in {*psutil.Process().children()} - {*others}:
                probe.kill()
        yield Result("Withdraw a GPU that hangs NVML", f"{late:.2f} s", "1 s", late <= 1)


def withdraw(gpu, watch):
    gpu.log_xid(119)
    select.select([watch], [], [])
    assert watch.read()
    assert not watch.scan().accelerators[-1].usable


def run():
    log.configure("warning")
    small, *described = measure(1)
    yield Result(*described, f"{TARGET_SECONDS} s", small <= TARGET_SECONDS)
    large, *described = measure(SCALE)
    yield Result(*described, f"{SCALE} times the above", large <= SCALE * small)
    yield from measure_health()
