"""The one place that starts programs: no shell, a fixed locale, and always a deadline."""

import contextlib
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

import structlog

from nodeagent.errors import NodeAgentError, UnavailableError

log = structlog.get_logger()

# cron and sudo often leave these out of PATH.
SYSTEM_FOLDERS = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
SECONDS_TO_DIE = 1
LONGEST_QUOTE = 1000
KEPT_BYTES = 2**16
POLL_SECONDS = 0.05
ANY_STATUS = range(256)

DEBIAN_PACKAGES = {
    "blkdiscard": "util-linux",
    "blkid": "util-linux",
    "chattr": "e2fsprogs",
    "cp": "coreutils",
    "cryptsetup": "cryptsetup-bin",
    "dumpe2fs": "e2fsprogs",
    "e2fsck": "e2fsprogs",
    "fallocate": "util-linux",
    "find": "findutils",
    "lsattr": "e2fsprogs",
    "mdadm": "mdadm",
    "mkfs.ext4": "e2fsprogs",
    "mkfs.xfs": "xfsprogs",
    "mount": "mount",
    "nvme": "nvme-cli",
    "partx": "util-linux",
    "scontrol": "slurm-client",
    "rm": "coreutils",
    "sync": "coreutils",
    "systemctl": "systemd",
    "udevadm": "udev",
    "umount": "mount",
    "unshare": "util-linux",
    "wipefs": "util-linux",
    "xfs_db": "xfsprogs",
    "xfs_repair": "xfsprogs",
}


class CommandError(NodeAgentError):
    """A program ended with a status that its caller did not expect."""


class CannotRunError(NodeAgentError):
    """A job's command is there, and cannot be run."""

    exit_code = 126


class NoSuchCommandError(NodeAgentError):
    """A job's command was not found."""

    exit_code = 127


class CommandTimeoutError(UnavailableError):
    """A program passed its deadline and was killed. `stdout` is what it had printed."""

    def __init__(self, message: str, stdout: str = "") -> None:
        super().__init__(message)
        self.stdout = stdout


def find(program: str) -> str | None:
    return shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), *SYSTEM_FOLDERS]))


def require(programs: Iterable[str]) -> None:
    """Fail, naming every program that is missing, before any work starts."""
    if missing := sorted({program for program in programs if find(program) is None}):
        packages = sorted({DEBIAN_PACKAGES.get(program, program) for program in missing})
        raise NodeAgentError(
            f"cannot find {', '.join(missing)}", hint=f"Install {', '.join(packages)}."
        )


def run(
    argv: Sequence[str | os.PathLike[str]],
    *,
    timeout: float,
    accept: Container[int] = (0,),
    pass_fds: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end, and fail unless its exit status is in `accept`."""
    words = [os.fspath(word) for word in argv]
    line = shlex.join(words)
    log.debug("running", command=line)
    try:
        process = subprocess.Popen(
            words,
            executable=find(words[0]),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C", **(variables or {})},
            encoding="utf-8",
            errors="replace",
            pass_fds=pass_fds,
            process_group=0,
        )
    except OSError as error:
        require(words[:1])
        raise CommandError(f"cannot start `{line}`: {error.strerror}") from error
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        message = f"`{line}` did not finish in {timeout:g} s"
        raise CommandTimeoutError(message, _kill(process)) from None
    if process.returncode not in accept:
        said = " ".join(f"{stderr} {stdout}".split())[:LONGEST_QUOTE]
        raise CommandError(f"`{line}` exited with {process.returncode}: {said}")
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)


def _kill(process: subprocess.Popen[str]) -> str:
    """Kill a program and return its output. One stuck in the kernel cannot die, and is left."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    try:
        return process.communicate(timeout=SECONDS_TO_DIE)[0]
    except subprocess.TimeoutExpired as stuck:
        return (stuck.stdout or b"").decode(errors="replace")


class BoundedResult(NamedTuple):
    """How a program that `run_bounded` ran has ended."""

    status: int | None
    """Negative for a signal. None if it passed a limit, and was killed for that."""
    stdout: bytes
    stderr: bytes
    """Only the start of each is kept."""
    bytes_printed: int


def run_bounded(program: os.PathLike[str], *, timeout: float, most_bytes: int) -> BoundedResult:
    """Run someone else's program, which may flood its output or leave children behind."""
    log.debug("running", command=program)
    deadline, printed, status = time.monotonic() + timeout, 0, None
    null, pipe = subprocess.DEVNULL, subprocess.PIPE
    process = subprocess.Popen([program], stdin=null, stdout=pipe, stderr=pipe, process_group=0)
    assert process.stdout
    assert process.stderr
    heads = {process.stdout: bytearray(), process.stderr: bytearray()}
    with selectors.DefaultSelector() as pipes, process.stdout, process.stderr:
        for stream, head in heads.items():
            pipes.register(stream, selectors.EVENT_READ, head)
        try:
            while time.monotonic() < deadline and printed <= most_bytes:
                # Its children may keep the pipes open, so their end is not waited for.
                status = process.poll()
                ready = pipes.select(POLL_SECONDS if status is None else 0)
                if status is not None and not ready:
                    break
                for key, _ in ready:
                    if not (chunk := os.read(key.fd, KEPT_BYTES)):
                        pipes.unregister(key.fd)
                    key.data.extend(chunk[: KEPT_BYTES - len(key.data)])
                    printed += len(chunk)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            stop(process)
    stdout, stderr = map(bytes, heads.values())
    return BoundedResult(status, stdout, stderr, printed)


def start(argv: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start a program that runs until `stop`, with a pipe for its output."""
    log.debug("starting", command=shlex.join(argv))
    null = subprocess.DEVNULL
    try:
        return subprocess.Popen(
            argv, stdin=null, stdout=subprocess.PIPE, stderr=null, process_group=0
        )
    except OSError as error:
        raise CommandError(f"cannot start {argv[0]!r}: {error.strerror}") from error


def start_apart(
    argv: Sequence[str], orders: bytes, *, pass_fds: Sequence[int], output: int | None
) -> subprocess.Popen[bytes]:
    """Start a program that no signal to our process group reaches, with this as its input."""
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except OSError as error:
        raise CommandError(f"cannot start {argv[0]!r}: {error.strerror}") from error
    assert process.stdin
    with contextlib.suppress(BrokenPipeError), process.stdin:
        process.stdin.write(orders)
    return process


def stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_DIE)
    if process.stdout:
        process.stdout.close()


def become(argv: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals and the exit code need no passing on."""
    if not argv[0]:
        raise NoSuchCommandError("the command's name is empty")
    sys.stdout.flush()
    sys.stderr.flush()
    # Python ignores these two, and a program inherits what is ignored.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], list(argv), environment)
    except OSError as error:
        kind = NoSuchCommandError if isinstance(error, FileNotFoundError) else CannotRunError
        raise kind(f"cannot run {argv[0]}: {error.strerror}") from error
