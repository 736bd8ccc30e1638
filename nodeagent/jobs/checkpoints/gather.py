"""`checkpoints --get`: gathers a checkpoint into one folder, over the user's own ssh."""

import re
import shlex
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from nodeagent.errors import NodeAgentError, UsageError
from nodeagent.jobs.checkpoints.manifest import MAX_MANIFEST_BYTES, File, Manifest, find_clash
from nodeagent.jobs.checkpoints.store import FILES, MANIFEST, PART_PREFIX, part_path
from nodeagent.jobs.checkpoints.transfer import (
    CHUNK_BYTES,
    Chunks,
    LocalCopy,
    PartCopy,
    Transfer,
    make_folders,
)
from nodeagent.jobs.remote import ssh
from nodeagent.jobs.remote.ssh import Destination
from nodeagent.model.checkpoint import Checkpoint


class SshCopy:
    def __init__(self, where: Destination, part: Path) -> None:
        self.holder = where.node
        self._where, self._part = where, part

    def manifest(self) -> bytes:
        with ssh.output_of(self._where, f"cat {shlex.quote(str(self._part / MANIFEST))}") as output:
            return output.read(MAX_MANIFEST_BYTES)

    def read(self, files: Sequence[File]) -> Iterator[tuple[File, Chunks]]:
        """The archive's names only choose among the manifest's files."""
        wanted = {f"./{file.path}": file for file in files}
        script = f"tar -C {shlex.quote(str(self._part / FILES))} -cf - ."
        with (
            ssh.output_of(self._where, script) as output,
            suppress(tarfile.TarError),
            tarfile.open(fileobj=output, mode="r|") as archive,
        ):
            for member in archive:
                file = wanted.get(member.name)
                if file and member.isfile() and member.size == file.size:
                    yield file, _chunks(archive.extractfile(member))


def gather(
    checkpoint: Checkpoint,
    folder: Path,
    holders: Sequence[Destination],
    local: dict[str, Path],
    into: Path,
    on_bytes: Callable[[int], object],
) -> Path:
    """Copy a checkpoint into a folder, and return its path there.

    `folder` is where the holders keep it, and `local` has the stores that are mounted here. Parts
    that differ under one name each get a folder of their own.
    """
    transfer, result = Transfer(on_bytes, keeping=False), into / checkpoint.name
    if result.exists():
        raise UsageError(f"{result} exists, and is left as it is", hint="Name another folder.")
    parts: dict[int, tuple[Manifest, list[PartCopy]]] = {}
    remote = {
        it: _ranks_on(it, folder, checkpoint, transfer) for it in holders if it.node not in local
    }
    for rank in checkpoint.parts:
        part = part_path(checkpoint.serial, rank)
        copies: list[PartCopy] = [
            LocalCopy(holder, store / part) for holder, store in local.items()
        ]
        copies += (
            SshCopy(where, folder / part) for where, ranks in remote.items() if rank in ranks
        )
        if not (manifest := transfer.manifest(copies, checkpoint.name)):
            raise _incomplete(checkpoint, rank, transfer)
        parts[rank] = manifest, copies
    apart = bool(find_clash((rank, manifest) for rank, (manifest, _) in parts.items()))
    into.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gathering-", dir=into) as draft:
        for rank, (manifest, copies) in parts.items():
            top = Path(draft, f"{PART_PREFIX}{rank}") if apart else Path(draft)
            make_folders(top, manifest)
            if transfer.fetch(top, transfer.lacking(top, manifest.files), copies):
                raise _incomplete(checkpoint, rank, transfer)
            if apart:
                Path(draft, "whole").mkdir(0o700, exist_ok=True)
                (top / checkpoint.name).rename(Path(draft, "whole", top.name))
        Path(draft, "whole" if apart else checkpoint.name).rename(result)
    return result


def _ranks_on(
    where: Destination, folder: Path, checkpoint: Checkpoint, transfer: Transfer
) -> set[int]:
    place = folder / part_path(checkpoint.serial, 0).parent
    try:
        with ssh.output_of(where, f"ls {shlex.quote(str(place))}") as output:
            return set(map(int, re.findall(rf"{PART_PREFIX}(\d+)".encode(), output.read())))
    except ssh.SshError as error:
        transfer.unreachable[where.node] = error.message
        return set()


def _chunks(file: IO[bytes] | None) -> Iterator[bytes]:
    with suppress(tarfile.TarError):
        yield from iter(partial(file.read, CHUNK_BYTES), b"") if file else ()


def _incomplete(checkpoint: Checkpoint, rank: int, transfer: Transfer) -> NodeAgentError:
    why = "".join(f"; {message}" for message in list(transfer.unreachable.values())[:3])
    return NodeAgentError(
        f"no good copy was found of what rank {rank} wrote of {checkpoint.name}{why}",
        hint="`nodeagent checkpoints` names its holders. Only the run's user can read it.",
    )
