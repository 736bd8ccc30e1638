"""Erases one disk with the strongest method that it offers and that touches nothing else."""

import random
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct

from nodeagent import command
from nodeagent.disks.apply import writes
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.facts import BlockDevice
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.probe.blank_check import BLOCK, MIB, Sample, middle_samples, read_samples

log = structlog.get_logger()

RANDOM_MARKERS = 128
# Steps grow while they are quick: few programs are started, and progress and Ctrl-C stay prompt.
FIRST_STEP_BYTES, QUICK_STEP_SECONDS = 2**32, 1.0
# An erase has a deadline too, which only a dead disk misses.
SLOWEST_BYTES_PER_SECOND = 10 * MIB

# Bits of Identify Controller, in the NVMe base specification.
OACS_FORMAT, OACS_NAMESPACE_MANAGEMENT = 0b10, 0b1000
FNA_ALL_NAMESPACES, FNA_CRYPTO_ERASE = 0b011, 0b100


class Method(StrEnum):
    """From the strongest to the weakest."""

    NVME_CRYPTO_ERASE = "nvme-crypto-erase"
    NVME_USER_DATA_ERASE = "nvme-user-data-erase"
    SECURE_DISCARD = "secure-discard"
    ZEROING_DISCARD = "zeroing-discard"
    ZERO_FILL = "zero-fill"
    QUICK = "quick"


class Controller(Struct, frozen=True):
    oacs: int
    fna: int


class _Namespace(Struct, frozen=True):
    flbas: int
    dps: int


class _NamespaceList(Struct, frozen=True):
    nsid_list: tuple[dict[str, int], ...] = ()


def nvme_methods(controller: Controller, is_alone: Callable[[], bool]) -> list[Method]:
    """The formats that would erase this namespace and no other."""
    if not controller.oacs & OACS_FORMAT:
        return []
    if controller.fna & FNA_ALL_NAMESPACES and not is_alone():
        return []
    crypto = [Method.NVME_CRYPTO_ERASE] if controller.fna & FNA_CRYPTO_ERASE else []
    return [*crypto, Method.NVME_USER_DATA_ERASE]


@dataclass(frozen=True)
class Eraser:
    device: BlockDevice
    locks: DeviceLocks
    progress: Callable[[int], None]
    """Told how many bytes are done. It raises to call the erase off."""

    def erase(self) -> Method:
        """Erase the disk, verify that, and return the method that did it.

        Markers go all over the disk first. A method has worked once none is left and, if it
        promises zeros, each place reads as zeros.
        """
        places, marker = self._places(), secrets.token_bytes(16) * (BLOCK // 16)
        problem = ""
        for method, work in self._methods():
            self.progress(0)
            # A method that the device refused has left the markers as they were.
            if not problem or self._read(places) != {marker}:
                writes.put(self.device, ((offset, marker) for offset, _ in places), self.locks)
            try:
                work()
            except command.CommandError as error:
                problem = str(error)
            else:
                left = self._read(places)
                zeroing = method in (Method.ZEROING_DISCARD, Method.ZERO_FILL)
                if left == {bytes(BLOCK)} or not (zeroing or marker in left):
                    self.progress(self.device.size_bytes)
                    return method
                problem = f"data was left after {method}"
            log.debug("an erase did not work", device=self.device.node, method=method, why=problem)
        raise RefusalError(Code.NOT_ERASED, f"it could not be erased: {problem}")

    def _read(self, places: list[Sample]) -> set[bytes]:
        return self.locks.attempt(lambda: set(read_samples(self.device.node, places)))

    def _places(self) -> list[Sample]:
        blocks = self.device.size_bytes // BLOCK
        chosen = {0, blocks - 1, *random.choices(range(blocks), k=RANDOM_MARKERS)}
        offsets = {offset for offset, _ in middle_samples(self.device.size_bytes)}
        return [(offset, BLOCK) for offset in sorted(offsets | {it * BLOCK for it in chosen})]

    def _methods(self) -> Iterator[tuple[Method, Callable[[], None]]]:
        for method in self._nvme_methods():
            yield method, partial(self._format, method)
        yield Method.SECURE_DISCARD, partial(self._in_steps, "blkdiscard", "--secure")
        # On a disk this fails unless the device guarantees zeros afterwards.
        yield Method.ZEROING_DISCARD, partial(self._in_steps, "fallocate", "--punch-hole")
        yield Method.ZERO_FILL, partial(self._in_steps, "blkdiscard", "--zeroout")

    def _in_steps(self, *argv: str) -> None:
        offset, step = 0, FIRST_STEP_BYTES
        while length := min(step, self.device.size_bytes - offset):
            began = time.monotonic()
            span = [f"--offset={offset}", f"--length={length}"]
            self.locks.run([*argv, *span, self.device.node], extra_seconds=_allowance(length))
            offset += length
            self.progress(offset)
            if time.monotonic() - began < QUICK_STEP_SECONDS:
                step *= 2

    def _nvme_methods(self) -> list[Method]:
        if not is_nvme(self.device):
            return []
        try:
            controller = msgspec.json.decode(self._nvme("id-ctrl"), type=Controller)
            return nvme_methods(controller, partial(self._is_alone, controller))
        except (command.CommandError, msgspec.DecodeError) as error:
            log.warning(f"cannot ask {self.device.node} which erases it offers: {error}")
            return []

    def _is_alone(self, controller: Controller) -> bool:
        """Whether the drive has no other namespace, not even one that is attached elsewhere."""
        every = ["--all"] if controller.oacs & OACS_NAMESPACE_MANAGEMENT else []
        listed = msgspec.json.decode(self._nvme("list-ns", *every), type=_NamespaceList)
        return [it.get("nsid") for it in listed.nsid_list] == [self.device.namespace]

    def _format(self, method: Method) -> None:
        now = msgspec.json.decode(self._nvme("id-ns"), type=_Namespace)
        # nvme-cli keeps the block size by itself, and would reset these.
        kept = [f"--ms={now.flbas >> 4 & 1}", f"--pi={now.dps & 7}", f"--pil={now.dps >> 3 & 1}"]
        seconds = _allowance(self.device.size_bytes)
        argv = [
            *("nvme", "format", self.device.node, f"--namespace-id={self.device.namespace}"),
            f"--ses={2 if method == Method.NVME_CRYPTO_ERASE else 1}",
            *("--force", f"--timeout={min(int(seconds + 60) * 1000, 2**31 - 1)}", *kept),
        ]
        self.locks.run(argv, extra_seconds=seconds)

    def _nvme(self, *arguments: str) -> str:
        argv = ["nvme", *arguments, self.device.node, "--output-format=json"]
        return self.locks.run(argv, probing=True).stdout


def is_nvme(device: BlockDevice) -> bool:
    return device.namespace is not None and Path(device.node).name.startswith("nvme")


def _allowance(length: int) -> float:
    return length / SLOWEST_BYTES_PER_SECOND
