"""Tells this machine from another, so that state which was baked into an image is noticed."""

import contextlib
import hashlib
from pathlib import Path

from msgspec import Struct

MACHINE_ID = Path("/etc/machine-id")
FIRMWARE_ID = Path("/sys/class/dmi/id/product_uuid")


class Machine(Struct, frozen=True):
    """Both ids are hashed, as neither is meant to be published."""

    machine_id: str | None
    firmware_id: str | None
    """Tells clones apart that were left with one machine id. Only root can read it."""

    def differs_from(self, other: "Machine") -> bool:
        """An id that one of them lacks, as a container may, proves nothing."""
        pairs = ((self.machine_id, other.machine_id), (self.firmware_id, other.firmware_id))
        return any(ours and theirs and ours != theirs for ours, theirs in pairs)


def this_machine(root: str = "") -> Machine:
    return Machine(*(_hash_of(Path(f"{root}{it}")) for it in (MACHINE_ID, FIRMWARE_ID)))


def _hash_of(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if content := path.read_bytes().strip():
            return hashlib.sha256(b"nodeagent " + content).hexdigest()[:32]
    return None
