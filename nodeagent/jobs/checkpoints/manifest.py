"""The list of what one rank wrote of a checkpoint, and the limits on it."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
import xxhash
from msgspec import Meta, Raw, Struct

from nodeagent.errors import NodeAgentError
from nodeagent.model.limits import Bytes

FORMAT_VERSION = 1
MAX_FILES = 100_000
MAX_PATH_BYTES = 1024
MAX_PATHS_BYTES = 8 * 2**20
MAX_MANIFEST_BYTES = 32 * 2**20
TOO_MANY_FILES = f"it has more than the limit of {MAX_FILES:,} files and folders"
PATHS_TOO_LONG = f"its paths add up to more than the limit of {MAX_PATHS_BYTES >> 20} MiB"

Hash = xxhash.xxh3_128


class CheckpointError(NodeAgentError):
    """A checkpoint cannot be pinned, copied or restored. The message is a clause that says why."""


def check_path(path: str) -> None:
    """Raise `ValueError` unless the path stays beneath any folder that holds no links."""
    if not path.isprintable():
        raise ValueError(f"the path {path!r:.100} is not printable UTF-8")
    if len(path.encode()) > MAX_PATH_BYTES:
        raise ValueError(f"a path is longer than the limit of {MAX_PATH_BYTES} bytes: {path:.60}")
    if not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise ValueError(f"the path {path!r:.100} leads outside the checkpoint")


class File(Struct, frozen=True, omit_defaults=True, gc=False):
    path: str
    """It begins with the checkpoint's name."""
    size: Bytes
    xxh128: Annotated[str, Meta(max_length=32)]
    executable: bool = False

    def __post_init__(self) -> None:
        check_path(self.path)


class Manifest(Struct, frozen=True):
    """Only files and folders: a link is stored as what it leads to."""

    files: Annotated[tuple[File, ...], Meta(max_length=MAX_FILES)]
    folders: Annotated[tuple[str, ...], Meta(max_length=MAX_FILES)]

    def __post_init__(self) -> None:
        for folder in self.folders:
            check_path(folder)

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files)


class _ManifestFile(Struct):
    format_version: int
    xxh128: str
    manifest: Raw


def encode(manifest: Manifest) -> bytes:
    body = msgspec.json.encode(manifest)
    return msgspec.json.encode(_ManifestFile(FORMAT_VERSION, Hash(body).hexdigest(), Raw(body)))


def decode(data: bytes | bytearray, name: str) -> Manifest | None:
    """Return the manifest of a part of the checkpoint `name`, or None if it is damaged."""
    try:
        found = msgspec.json.decode(data, type=_ManifestFile)
        if (found.format_version, found.xxh128) != (
            FORMAT_VERSION,
            Hash(memoryview(found.manifest)).hexdigest(),
        ):
            return None
        manifest = msgspec.json.decode(found.manifest, type=Manifest)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    paths = (*manifest.folders, *(file.path for file in manifest.files))
    return manifest if all(path.partition("/")[0] == name for path in paths) else None


def find_clash(parts: Iterable[tuple[int, Manifest]]) -> str:
    """Say why the parts of these ranks cannot share a folder, or return "" if they can."""
    seen: dict[str, tuple[int, str]] = {}
    length = 0
    for rank, manifest in parts:
        folders = ((folder, "") for folder in manifest.folders)
        for contents in folders, ((file.path, file.xxh128) for file in manifest.files):
            for path, digest in contents:
                length += 0 if path in seen else len(path)
                first, expected = seen.setdefault(path, (rank, digest))
                if digest != expected:
                    return f"ranks {first} and {rank} wrote different bytes as {path:.200}"
        if len(seen) > MAX_FILES:
            return f"{TOO_MANY_FILES} on all nodes together"
        if length > MAX_PATHS_BYTES:
            return f"{PATHS_TOO_LONG} on all nodes together"
    return ""
