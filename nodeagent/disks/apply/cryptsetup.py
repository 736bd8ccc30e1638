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
    with _key(locks) as key:
        _run(["luksFormat", *FORMAT_OPTIONS, *names, device.node], key, locks)
        _run(["open", device.node, _name(uuid, locks)], key, locks)
    if mode == "ephemeral":
        # From here on only the kernel has the key, in any form.
        locks.run(["cryptsetup", "--batch-mode", "erase", device.node])


def unlock(device: BlockDevice, uuid: str, locks: DeviceLocks) -> None:
    with _key(locks) as key:
        _run(["open", device.node, _name(uuid, locks)], key, locks)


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
def _key(locks: DeviceLocks) -> Iterator[str]:
    """The path of the key. An ephemeral one is a file in memory, which ends with this block."""
    if locks.settings.encrypt == "key-file":
        yield str(locks.settings.key_file)
        return
    with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as file:
        file.write(secrets.token_bytes(EPHEMERAL_KEY_BYTES))
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"


def _run(arguments: Sequence[str], key: str, locks: DeviceLocks) -> None:
    argv = ["cryptsetup", "--batch-mode", f"--key-file={key}", *arguments]
    if locks.run(argv, accept=(0, NO_SUCH_KEY)).returncode:
        message = f"{key} does not open it; every byte of that file counts, a last newline too"
        raise RefusalError(Code.WRONG_KEY, message)
