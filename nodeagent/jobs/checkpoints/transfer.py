"""Fills a folder with a part's files, from whichever copies are good, verifying as it goes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from nodeagent.errors import UnavailableError
from nodeagent.jobs.checkpoints import manifest as manifests
from nodeagent.jobs.checkpoints.manifest import MAX_MANIFEST_BYTES, File, Hash, Manifest
from nodeagent.jobs.checkpoints.store import FILES, MANIFEST

CHUNK_BYTES = 2**20
WRITE_BEHIND_BYTES = 32 * 2**20

Chunks = Iterable[bytes | memoryview]


class PartCopy(Protocol):
    """One holder's copy of one part. A holder that is out of reach raises UnavailableError."""

    holder: str

    def manifest(self) -> bytes | bytearray:
        """Return the encoded manifest, or nothing if there is none."""

    def read(self, files: Sequence[File]) -> Iterator[tuple[File, Chunks]]:
        """Give the bytes of those files that it has. Use up each before asking for the next."""


class LocalCopy:
    """A part in a store that is mounted here."""

    def __init__(self, holder: str, part: Path) -> None:
        self.holder, self._part = holder, part

    def manifest(self) -> bytes:
        with suppress(OSError), (self._part / MANIFEST).open("rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_MANIFEST_BYTES))
        return b""

    def read(self, files: Sequence[File]) -> Iterator[tuple[File, Chunks]]:
        return read_files(self._part / FILES, files)


def read_files(folder: Path, files: Iterable[File]) -> Iterator[tuple[File, Chunks]]:
    """Give the bytes of the files that have the right size, cut short where they cannot be read."""
    for file in files:
        path = f"{folder}/{file.path}"
        try:
            found = os.lstat(path).st_size
        except OSError:
            continue
        if found == file.size:
            yield file, _until_error(read_chunks(path, file.size))


def read_chunks(path: str, size: int) -> Iterator[bytes]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while size and (chunk := os.read(descriptor, min(size, CHUNK_BYTES))):
            size -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def _until_error(chunks: Iterator[bytes]) -> Iterator[bytes]:
    with suppress(OSError):
        yield from chunks


class Transfer:
    """Copies files, and remembers which holders failed it.

    `on_bytes` hears of each chunk, and may raise to cancel. What is written for `keeping` is sent
    on to the disk as it comes, and so takes little of the page cache from the program.
    """

    def __init__(self, on_bytes: Callable[[int], object], *, keeping: bool) -> None:
        self._on_bytes, self._keeping = on_bytes, keeping
        self.damaged: dict[str, str] = {}
        """For each holder with a bad copy, a file that is missing or has the wrong bytes."""
        self.unreachable: dict[str, str] = {}

    def manifest(self, copies: Iterable[PartCopy], name: str) -> Manifest | None:
        for copy in self._reachable(copies):
            try:
                if found := manifests.decode(copy.manifest(), name):
                    return found
                self.damaged.setdefault(copy.holder, MANIFEST)
            except UnavailableError as error:
                self.unreachable[copy.holder] = error.message
        return None

    def lacking(self, folder: Path, files: Sequence[File]) -> list[File]:
        """Return the files that are not in the folder already, with the right bytes."""
        good = set()
        for file, chunks in read_files(folder, files):
            digest = Hash()
            for chunk in chunks:
                digest.update(chunk)
                self._on_bytes(0)
            if digest.hexdigest() == file.xxh128:
                good.add(file.path)
        return [file for file in files if file.path not in good]

    def fetch(
        self, folder: Path, files: Sequence[File], copies: Iterable[PartCopy]
    ) -> Sequence[File]:
        """Take each file from the first copy that has it right, and return those that none has."""
        for copy in self._reachable(copies) if files else ():
            done: set[str] = set()
            try:
                self.take(folder, copy.read(files), done)
            except UnavailableError as error:
                self.unreachable[copy.holder] = error.message
            if not (files := [file for file in files if file.path not in done]):
                break
            if copy.holder not in self.unreachable:
                self.damaged.setdefault(copy.holder, files[0].path)
        return files

    def take(self, folder: Path, offered: Iterable[tuple[File, Chunks]], done: set[str]) -> None:
        """Write the files that have the right bytes, and add their paths to `done`.

        A file that is there already gives way only to a good one: it may be the last there is.
        """
        for file, chunks in offered:
            path = f"{folder}/{file.path}"
            draft = f"{folder}/.draft" if os.path.lexists(path) else path
            good = False
            try:
                good = self.write(draft, chunks, executable=file.executable) == file.xxh128
            finally:
                if not good:
                    Path(draft).unlink(missing_ok=True)
            if good:
                done.add(file.path)
                if draft != path:
                    Path(draft).replace(path)

    def write(self, path: str, chunks: Chunks, *, executable: bool) -> str:
        """Write a file, and return its digest."""
        digest, unflushed = Hash(), 0
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        descriptor = os.open(path, flags, 0o700 if executable else 0o600)
        try:
            for chunk in chunks:
                digest.update(chunk)
                rest = memoryview(chunk)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                self._on_bytes(len(chunk))
                unflushed += len(chunk)
                if self._keeping and unflushed >= WRITE_BEHIND_BYTES:
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                    unflushed = 0
        finally:
            os.close(descriptor)
        return digest.hexdigest()

    def _reachable(self, copies: Iterable[PartCopy]) -> Iterator[PartCopy]:
        return (copy for copy in copies if copy.holder not in self.unreachable)


def make_folders(top: Path, manifest: Manifest) -> None:
    top.mkdir(0o700, parents=True, exist_ok=True)
    for folder in manifest.folders:
        (top / folder).mkdir(0o700, parents=True, exist_ok=True)
