"""LUKS2 through cryptsetup. A volume's label says whether its key outlasts the boot."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Sequence

from nodeagent.command import CommandError
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.discover.devices import mapping_name, opened_on
from nodeagent.disks.facts import LUKS_LABELS, BlockDevice
from nodeagent.disks.locks import DeviceLocks

NO_SUCH_KEY = 2
EPHEMERAL_KEY_BYTES = 64
# A key is long and random, so stretching it would only cost seconds and a GiB for each disk.
FORMAT_OPTIONS = ("--type=luks2", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000")


def create(device: BlockDevice, uuid: str, locks: DeviceLocks) -> None:
    """Make a new encrypted volume, and open it."""
    mode = locks.settings.encrypt
    names = [f"--uuid={uuid}", f"--label={LUKS_LABELS[mode]}"]
    locks.will_write(device)
    key = secrets.token_bytes(EPHEMERAL_KEY_BYTES) if mode == "ephemeral" else None
    _run(["luksFormat", *FORMAT_OPTIONS, *names, device.node], key, locks)
    _run(["open", device.node, _name(uuid, locks)], key, locks)
    if mode == "ephemeral":
        # From here on only the kernel has the key, in any form.
        locks.run(["cryptsetup", "--batch-mode", "erase", device.node])


def unlock(device: BlockDevice, uuid: str, locks: DeviceLocks) -> None:
    _run(["open", device.node, _name(uuid, locks)], None, locks)


def close(mapped: BlockDevice, locks: DeviceLocks) -> None:
    locks.release(mapped)
    locks.run(["cryptsetup", "close", mapping_name(mapped)])


def opened(device: BlockDevice) -> BlockDevice:
    if not (mapped := opened_on(device)):
        raise CommandError("cryptsetup reported success, but the volume is not open")
    return mapped


def _name(uuid: str, locks: DeviceLocks) -> str:
    return f"{LUKS_LABELS[locks.settings.encrypt]}_{uuid}"


@contextlib.contextmanager
def _piped(key: bytes) -> Iterator[str]:
    """Yield a path from which the key can be read once, and which is on no disk."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(key)
        yield f"/proc/{os.getpid()}/fd/{reading}"


def _run(arguments: Sequence[str], key: bytes | None, locks: DeviceLocks) -> None:
    """Run cryptsetup with this key, or else with disks.key_file."""
    with _piped(key) if key else contextlib.nullcontext(locks.settings.key_file) as path:
        argv = ["cryptsetup", "--batch-mode", f"--key-file={path}", *arguments]
        if locks.run(argv, accept=(0, NO_SUCH_KEY)).returncode:
            message = f"{path} does not open it; every byte of that file counts, a last newline too"
            raise RefusalError(Code.WRONG_KEY, message)
