"""The logs that one user has on one node: plain files, private and bounded.

    LOG_DIR/UID@NODE/RUN/KEY-attempt-N-rank-R/output.000000, output.000001, ..., stacks.txt
    LOG_DIR/UID@NODE/RUN/supervisor-TIME/output.000000, ...

KEY tells the runs of one name apart. The node is in the path since a home may be shared.
A log's folder is locked for as long as it is being written.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import structlog

from nodeagent.errors import NodeAgentError
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings

ROOTS_LOG_DIR = Path("/var/log/nodeagent-runs")
USERS_LOG_DIR = ".local/state/nodeagent/logs"
SEGMENT_BYTES = 8 * 2**20
# A log keeps its first segment, which shows how the program started, and so many of its last.
LAST_SEGMENTS = 7
MAX_STORE_BYTES = 2**30
MAX_LOGS = 1000
STACKS_FILE = "stacks.txt"
SUPERVISOR_LOGS = "supervisor-*"
READ_BYTES = 2**16
SECONDS_BETWEEN_LOOKS = 0.1
GAP = b"\n[nodeagent: output is missing here, as only its start and its end are kept]\n"


def attempt_log(run_id: str | None, attempt: int | None, rank: int | None) -> str:
    """Return the name of an attempt's log, or a pattern if any part is None."""
    key = run_id and hashlib.sha256(run_id.encode()).hexdigest()[:12]
    parts = ("*" if part is None else part for part in (key, attempt, rank))
    return "{}-attempt-{}-rank-{}".format(*parts)


def new_supervisor_log() -> str:
    return SUPERVISOR_LOGS.replace("*", str(time.time_ns()))


class LogStore:
    """The logs of the run with this name. Nothing is made on disk until one is written."""

    def __init__(self, settings: Settings, run_name: str) -> None:
        user = os.geteuid()
        home = Path(os.path.expanduser("~"))  # noqa: PTH111 Path.home() fails without an account.
        usual = home / USERS_LOG_DIR if user else ROOTS_LOG_DIR
        self.root = Path(settings.supervisor.log_dir or usual) / f"{user}@{node_name(settings)}"
        self.folder = self.root / run_name

    def newest(self, pattern: str) -> Path | None:
        """Return the folder of the log that fits the pattern and has the newest file."""
        return max(self.folder.glob(pattern), key=_modified, default=None)

    def create(self, name: str) -> Path:
        """Make a log's folder, and make room for the log by deleting the oldest."""
        if not self.root.parent.is_dir():
            self.root.parent.mkdir(parents=True, exist_ok=True)
        self.root.mkdir(0o700, exist_ok=True)
        found = self.root.lstat()
        if self.root.is_symlink() or found.st_uid != os.geteuid():
            raise PermissionError(0, "it belongs to another user", str(self.root))
        self.root.chmod(0o700)
        with suppress(OSError):  # Another run of this user may be pruning too.
            self._prune()
        self.folder.mkdir(0o700, exist_ok=True)
        (self.folder / name).mkdir(0o700, exist_ok=True)
        return self.folder / name

    def _prune(self) -> None:
        patterns = attempt_log(None, None, None), SUPERVISOR_LOGS
        logs = [log for pattern in patterns for log in self.root.glob(f"*/{pattern}")]
        room = MAX_STORE_BYTES - (LAST_SEGMENTS + 1) * SEGMENT_BYTES
        for count, log in enumerate(sorted(logs, key=_modified, reverse=True), 1):
            room -= sum(file.stat().st_size for file in log.iterdir())
            if (room < 0 or count >= MAX_LOGS) and not _is_open(log):
                shutil.rmtree(log)
                with suppress(OSError):
                    log.parent.rmdir()


class LogWriter:
    """Writes one log. Every call may block on the disk, so it belongs behind an `Outlet`."""

    def __init__(self, store: LogStore, name: str) -> None:
        self._store, self._name = store, name
        self._folder: Path | None = None
        self._lock: int | None = None
        self._file: BinaryIO | None = None
        self._segments = self._size = 0
        self._warned = False

    def write(self, chunk: bytes) -> None:
        """Append a chunk, or lose it: a full disk is no reason to stop a job."""
        try:
            file = self._file if self._file and self._size < SEGMENT_BYTES else self._next_segment()
            self._size += file.write(chunk)
        except OSError as error:
            if not self._warned:
                self._warned = True
                structlog.get_logger().warning(
                    f"cannot keep output in {self._store.root}: {error.strerror}",
                    hint="The run goes on. supervisor.log_dir can name another folder.",
                )

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._lock is not None:
            os.close(self._lock)

    def _next_segment(self) -> BinaryIO:
        if not self._folder:
            self._folder = self._store.create(self._name)
            self._lock = os.open(self._folder, os.O_RDONLY)
            with suppress(OSError):  # Not every filesystem has locks.
                fcntl.flock(self._lock, fcntl.LOCK_EX)
        if self._segments > LAST_SEGMENTS:
            _segment(self._folder, self._segments - LAST_SEGMENTS).unlink(missing_ok=True)
        file = _open_private(_segment(self._folder, self._segments))
        if self._file:
            self._file.close()
        self._file, self._size = file, 0
        self._segments += 1
        return file


def save_stacks(log: Path, text: str) -> None:
    with _open_private(log / STACKS_FILE) as file:
        file.write(text.encode(errors="replace"))


def read_stacks(log: Path) -> bytes:
    try:
        return (log / STACKS_FILE).read_bytes()
    except FileNotFoundError:
        raise NodeAgentError("no stacks were taken, as the attempt did not hang") from None


def read_log(log: Path, *, follow: Callable[[], bool] = lambda: False) -> Iterator[bytes]:
    """Yield a log's bytes. While `follow()` holds, wait for more, until its writer has finished."""
    number = offset = 0
    while True:
        growing = follow() and _is_open(log)
        for each in (n for n in _segment_numbers(log) if n >= number):
            if each > number + 1:
                yield GAP
            number, offset = each, offset if each == number else 0
            with suppress(FileNotFoundError), _segment(log, number).open("rb") as file:
                file.seek(offset)
                while chunk := file.read(READ_BYTES):
                    offset += len(chunk)
                    yield chunk
        if not growing:
            return
        time.sleep(SECONDS_BETWEEN_LOOKS)


def read_end(log: Path, count: int) -> bytes:
    """Return the last so many bytes of a log."""
    end = b""
    for number in _segment_numbers(log)[-2:]:
        with suppress(FileNotFoundError), _segment(log, number).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - count, 0))
            end += file.read(count)
    return end[-count:]


def _segment(log: Path, number: int) -> Path:
    return log / f"output.{number:06}"


def _segment_numbers(log: Path) -> list[int]:
    suffixes = (path.suffix[1:] for path in log.glob("output.*"))
    return sorted(map(int, filter(str.isdecimal, suffixes)))


def _open_private(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0)


def _modified(log: Path) -> int:
    """Return when a log's newest file was made."""
    try:
        return log.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _is_open(log: Path) -> bool:
    with suppress(FileNotFoundError):
        descriptor = os.open(log, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            os.close(descriptor)
    return False
