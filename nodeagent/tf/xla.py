"""How XLA and PjRt compile for a device, and the XLA devices that TensorFlow can add."""

from collections.abc import Collection

from msgspec import Struct

ENABLE_FLAG = "--tf_xla_enable_xla_devices"
# What TensorFlow reports for every XLA device, whatever memory it really has.
MEMORY_LIMIT = 16 * 2**30

DEVICE_TYPES = {"XLA_CPU": "CPU", "XLA_GPU": "GPU"}
"""The XLA devices, each with the type that it is a second name for. Never count them as more."""

GPU_PLATFORMS = {"nvidia": "cuda", "amd": "rocm", "intel": "oneapi"}


class Compilation(Struct, frozen=True):
    compilation_device: str
    pjrt_platform: str | None
    ordinal: int
    multiple_streams: bool


def compilation(device_type: str, ordinal: int, vendor: str | None) -> Compilation | None:
    """None for a type that only a plug-in of its vendor can compile for."""
    match DEVICE_TYPES.get(device_type, device_type):
        case "CPU":
            return Compilation("XLA_CPU_JIT", "cpu", ordinal, multiple_streams=False)
        case "GPU" | "XPU":
            platform = GPU_PLATFORMS.get((vendor or "").lower())
            return Compilation("XLA_GPU_JIT", platform, ordinal, multiple_streams=True)
        case "TPU":
            return Compilation("XLA_TPU_JIT", "tpu", ordinal, multiple_streams=True)
    return None


def is_allowed(device_type: str, ordinal: int, visible_gpus: Collection[int]) -> bool:
    """Whether TensorFlow gives this device an XLA twin, which then keeps the device's ordinal.

    To XLA a session's visible GPUs are a set, and an empty one allows them all.
    """
    if device_type == "GPU":
        return not visible_gpus or ordinal in visible_gpus
    return device_type == "CPU" and ordinal == 0
