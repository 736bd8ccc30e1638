"""The child that questions the NVIDIA driver. It imports nothing of ours, to start quickly.

Arguments: a deadline in seconds, the driver's folder of GPUs in procfs, and their addresses.
Each answer is printed at once, as a JSON list of the keys that lead to a field of
`DriverReport` and then its value, so whatever came before a hang is kept.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import signal
import sys
import threading

import pynvml as nvml

# Importing typing and pathlib would add about a fifth to this program's start-up.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# GPUs are asked in turn, but one that takes longer than this holds up no other.
SECONDS_OF_PATIENCE = 0.2
printing = threading.Lock()


def say(*keys_and_value: object) -> None:
    with printing:
        print(json.dumps(keys_and_value), flush=True)


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    with contextlib.suppress(nvml.NVMLError, UnicodeError):
        return query(*arguments)
    return None


def address(info: Any) -> str:
    bus_id: str = info.busId
    return bus_id or f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}"


def remapping(gpu: object) -> dict[str, bool]:
    _, _, pending, failed = nvml.nvmlDeviceGetRemappedRows(gpu)
    return {"pending": bool(pending), "failed": bool(failed)}


def uncorrected_errors(gpu: object) -> Any:
    kind = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, nvml.NVML_VOLATILE_ECC)


def recovery_action(gpu: object) -> int | None:
    (field,) = nvml.nvmlDeviceGetFieldValues(gpu, [nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    return None if field.nvmlReturn else int(field.value.uiVal)


def fabric(gpu: object) -> dict[str, object]:
    # Old drivers have only the first call, and NVIDIA means to drop it from new ones.
    try:
        nvml.nvmlDeviceGetGpuFabricInfo(gpu, ctypes.byref(info := nvml.c_nvmlGpuFabricInfo_t()))
    except nvml.NVMLError:
        nvml.nvmlDeviceGetGpuFabricInfoV(gpu, ctypes.byref(info := nvml.c_nvmlGpuFabricInfoV_t()))
    cluster = bytes(info.clusterUuid).hex()
    return {"state": info.state, "status": info.status, "cluster": cluster, "clique": info.cliqueId}


def links(gpu: object) -> list[dict[str, object]]:
    found = []
    for link in range(nvml.NVML_NVLINK_MAX_LINKS):
        if optional(nvml.nvmlDeviceGetNvLinkState, gpu, link):
            peer = optional(nvml.nvmlDeviceGetNvLinkRemotePciInfo, gpu, link)
            kind = optional(nvml.nvmlDeviceGetNvLinkRemoteDeviceType, gpu, link)
            found.append({"address": peer and address(peer), "kind": kind})
    return found


def memory(device: object) -> Any:
    return nvml.nvmlDeviceGetMemoryInfo(device).total


def mig_instances(gpu: object) -> list[dict[str, object]] | None:
    if not nvml.nvmlDeviceGetMigMode(gpu)[0]:
        return None
    indices = range(optional(nvml.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0)
    handles = [optional(nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, index) for index in indices]
    return [
        {
            "uuid": optional(nvml.nvmlDeviceGetUUID, handle),
            "name": optional(nvml.nvmlDeviceGetName, handle),
            "memory": optional(memory, handle),
            "gpu_instance": optional(nvml.nvmlDeviceGetGpuInstanceId, handle),
            "compute_instance": optional(nvml.nvmlDeviceGetComputeInstanceId, handle),
        }
        for handle in handles
        if handle is not None
    ]


QUERIES: dict[str, Callable[[object], object]] = {
    "address": lambda gpu: address(nvml.nvmlDeviceGetPciInfo(gpu)),
    "uuid": nvml.nvmlDeviceGetUUID,
    "name": nvml.nvmlDeviceGetName,
    "minor": nvml.nvmlDeviceGetMinorNumber,
    "memory": memory,
    "capability": nvml.nvmlDeviceGetCudaComputeCapability,
    "mig": mig_instances,
    "fabric": fabric,
    "remapping": remapping,
    "retirement_pending": lambda gpu: bool(nvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu)),
    "uncorrected_errors": uncorrected_errors,
    "recovery_action": recovery_action,
    "links": links,
}


def question(index: int) -> None:
    try:
        gpu = nvml.nvmlDeviceGetHandleByIndex(index)
    except nvml.NVMLError as error:
        say("gpus", index, "errors", "handle", error.value)
    else:
        for name, query in QUERIES.items():
            try:
                say("gpus", index, name, query(gpu))
            except nvml.NVMLError as error:
                say("gpus", index, "errors", name, error.value)
            except UnicodeError:
                say("gpus", index, "errors", name, nvml.NVML_ERROR_UNKNOWN)
    say("gpus", index, "finished", True)


def read_information(folder: str, pci_address: str) -> None:
    path = f"{folder}/{pci_address}/information"
    with contextlib.suppress(OSError), open(path, errors="replace") as file:  # noqa: PTH123
        say("information", pci_address, file.read())


def main(deadline: str, folder: str, *addresses: str) -> None:
    # The parent ends this process on time. The alarm is for when the parent was killed first.
    signal.alarm(int(float(deadline)) + 5)
    for pci_address in addresses:
        threading.Thread(target=read_information, args=(folder, pci_address)).start()
    try:
        nvml.nvmlInit()
        count = nvml.nvmlDeviceGetCount()
    except nvml.NVMLError as error:
        say("error", error.value)
        return
    say("version", optional(nvml.nvmlSystemGetDriverVersion))
    say("count", count)
    for index in range(count):
        thread = threading.Thread(target=question, args=(index,))
        thread.start()
        thread.join(SECONDS_OF_PATIENCE)


if __name__ == "__main__":
    main(*sys.argv[1:])
