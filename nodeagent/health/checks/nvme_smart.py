"""The SMART log of an NVMe SSD, which only root can ask for."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Iterator

from msgspec.structs import replace

from nodeagent.model.condition import Condition, Health

# struct nvme_passthru_cmd of linux/nvme_ioctl.h: opcode, nsid, addr, data_len and cdw10. Its
# timeout stays the kernel's own, since a command that passes it has the controller reset.
COMMAND = struct.Struct("=B3xI16xQ4xII28x")
NVME_IOCTL_ADMIN_CMD = 0xC0484E41
GET_LOG_PAGE, SMART_LOG, WHOLE_CONTROLLER = 0x02, 0x02, 0xFFFFFFFF
# struct nvme_smart_log of linux/nvme.h: critical_warning, percent_used and media_errors.
LOG = struct.Struct("<B4xB154x16s336x")

RELIABILITY = 0x04
REPLACE = "Have the disk replaced."
WARNINGS = {
    0x01: Condition("smart_spare", "its spare blocks are almost used up", Health.UNHEALTHY),
    0x02: Condition(
        "smart_temperature",
        "it is too hot or too cold",
        Health.DEGRADED,
        remedy="Check the cooling.",
    ),
    RELIABILITY: Condition("smart_reliability", "errors have made it unreliable", Health.UNHEALTHY),
    0x08: Condition("smart_read_only", "it has become read-only", Health.UNHEALTHY),
    0x10: Condition(
        "smart_backup", "its protection against power loss has failed", Health.DEGRADED
    ),
}
WORN = Condition("smart_worn", "it has passed its rated endurance", Health.DEGRADED)


def read_log(device: str) -> bytes | None:
    """None if the disk gives none, as a virtual one may."""
    log = ctypes.create_string_buffer(LOG.size)
    page = (LOG.size // 4 - 1) << 16 | SMART_LOG
    request = COMMAND.pack(GET_LOG_PAGE, WHOLE_CONTROLLER, ctypes.addressof(log), LOG.size, page)
    try:
        descriptor = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = fcntl.ioctl(descriptor, NVME_IOCTL_ADMIN_CMD, bytearray(request))
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return None if status else log.raw


def judge(disk: str, log: bytes) -> Iterator[Condition]:
    """Media errors alone are no fault: they count a lifetime, under every earlier tenant."""
    warnings, percent_used, media_errors = LOG.unpack(log)
    worn = percent_used >= 100
    if worn and not any(media_errors):
        warnings &= ~RELIABILITY  # Some models set it for their age alone, and go on working.
    found = [warning for bit, warning in WARNINGS.items() if warnings & bit]
    for each in found + [WORN] * worn:
        message = f"SMART says that {each.message}"
        yield replace(each, message=message, subject=disk, remedy=each.remedy or REPLACE)
