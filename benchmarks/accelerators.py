"""How long a scan of accelerators takes, and how that grows with the machine.

Each machine is made up: a /sys and /proc in a temporary folder, with NVIDIA GPUs of 18 NVLinks
each among other PCI functions. A figure is the median of several calls of the scan in this
process, so it leaves out nodeagent's start-up. It includes starting the child that calls NVML
and the time of the NVML double. The baseline reads three ids of each function and nothing else.
"""

import statistics
import tempfile

from benchmarks import Result, seconds
from nodeagent import log
from tests.support import nvml
from tests.support.machines import Machine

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


def run():
    log.configure("warning")
    small, *described = measure(1)
    yield Result(*described, f"{TARGET_SECONDS} s", small <= TARGET_SECONDS)
    large, *described = measure(SCALE)
    yield Result(*described, f"{SCALE} times the above", large <= SCALE * small)
