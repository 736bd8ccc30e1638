"""The operator's own checks: programs in checks.d that say by their exit status how the node is."""

import errno
import os
import re
import signal
import stat
from collections.abc import Iterator
from pathlib import Path

import structlog

from nodeagent import command
from nodeagent.errors import NodeAgentError
from nodeagent.log import printable
from nodeagent.model.condition import Condition, ConditionCode, Health

log = structlog.get_logger()

FOLDER = Path("/etc/nodeagent/checks.d")
LEFT_OVER = re.compile(r"\..*|#.*|.*(~|\.(bak|disabled|orig|dpkg-\w+|rpm(new|orig|save)))")
VERDICTS: dict[int, Health] = {1: Health.DEGRADED, 2: Health.UNHEALTHY}
LONGEST_MESSAGE = 200
FLOOD_BYTES = 2**20
# A check that is only wordy gets to give its verdict.
KILL_AT_BYTES = 64 * 2**20
CANNOT_START = {
    errno.ENOENT: "its #! line names no program",
    errno.ENOEXEC: "it does not start with a #! line",
}

# A shell exits with 2 for a syntax error, and Python with 1, just as a check that has failed does.
SYNTAX_ERROR = re.compile(
    rb"^\S.*: (?:line )?\d+: (?:[Ss]yntax error|unexpected EOF|parse error)"
    rb"|^(?:Syntax|Indentation|Tab)Error|aborted due to compilation errors",
    re.MULTILINE,
)
TRACEBACK = b"Traceback (most recent call last):"
LONGEST_LOGGED = 4000


class CheckCode(ConditionCode):
    CRASHED = "check_crashed"
    """A program in checks.d was killed, raised an error, or exited with a status above 2."""
    FLOODED = "check_flooded"
    """A program in checks.d printed more than 1 MiB."""
    NOT_RUN = "check_not_run"
    """A program in checks.d cannot be run, or has a syntax error. The message gives the cause."""
    PENDING = "check_pending"
    """A boot check, or one that has failed, has yet to pass in this boot. The node is not ready."""
    TIMED_OUT = "check_timed_out"
    """A program in checks.d passed its deadline."""


def find(folder: Path) -> list[Path]:
    """As with run-parts, a file that is not executable is switched off."""
    try:
        paths = sorted(folder.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise NodeAgentError(f"cannot list {folder}: {error.strerror}") from error
    found = []
    for path in paths:
        if LEFT_OVER.fullmatch(path.name) or path.is_dir():
            continue
        if os.access(path, os.X_OK) or not path.exists():
            found.append(path)
        else:
            log.warning(f"{path} is not executable, so it is no check")
    return found


def run(script: Path, timeout: float) -> Iterator[Condition]:
    """A check that breaks says nothing of the node, so that only degrades it."""
    if not script.exists():
        yield broken(script, CheckCode.NOT_RUN, "the check is a link that leads to no file")
    elif exposed := next(_open_to_others(script, script.parent), None):
        yield broken(
            script,
            CheckCode.NOT_RUN,
            f"the check was not run, as other users can change {printable(exposed)}",
            "Give that to root, and take away the write permission of its group and of others.",
        )
    elif _has_carriage_returns(script):
        why = "its lines end in carriage returns, as on Windows"
        yield broken(script, CheckCode.NOT_RUN, f"the check cannot be started: {why}")
    else:
        try:
            outcome = command.run_bounded(script, timeout=timeout, most_bytes=KILL_AT_BYTES)
        except OSError as error:
            why = CANNOT_START.get(error.errno or 0, str(error.strerror))
            yield broken(script, CheckCode.NOT_RUN, f"the check cannot be started: {why}")
        else:
            yield from _judge(script, outcome, timeout)


def broken(script: Path, code: str, message: str, remedy: str | None = None) -> Condition:
    remedy = remedy or f"Try {printable(script)} by hand, fix it, and run `nodeagent check --run`."
    return Condition(code, message, Health.DEGRADED, printable(script.name), remedy=remedy)


def _judge(script: Path, outcome: command.BoundedResult, timeout: float) -> Iterator[Condition]:
    status, said = outcome.status, _first_line(outcome.stdout) or _first_line(outcome.stderr)
    if private := _is_private(script):
        said = ""
        if status != 0:
            output = (outcome.stdout + outcome.stderr).decode(errors="replace")[:LONGEST_LOGGED]
            log.warning(f"{script} did not pass", output=output)
    if status and (error := SYNTAX_ERROR.search(outcome.stderr)):
        line = "" if private else f": {_first_line(outcome.stderr[error.start() :])}"
        yield broken(script, CheckCode.NOT_RUN, f"the check has a syntax error{line}")
    elif status in VERDICTS and not (status == 1 and TRACEBACK in outcome.stderr):
        yield Condition(
            "check_failed",
            said or f"the check exited with {status}",
            VERDICTS[status],
            printable(script.name),
            remedy=f"{printable(script)} says more. After a repair, run `nodeagent check --run`.",
        )
    elif status:
        how = f"exited with {status}" if status > 0 else f"was killed: {signal.strsignal(-status)}"
        yield broken(script, CheckCode.CRASHED, f"the check {how}" + (f": {said}" if said else ""))
    elif status is None and outcome.bytes_printed <= KILL_AT_BYTES:
        yield broken(script, CheckCode.TIMED_OUT, f"the check did not finish in {timeout:g} s")
    if outcome.bytes_printed > FLOOD_BYTES:
        yield broken(script, CheckCode.FLOODED, "the check printed more than 1 MiB of output")


def _has_carriage_returns(script: Path) -> bool:
    with script.open("rb") as file:
        start = [file.readline(FLOOD_BYTES) for _ in range(3)]
    return start[0].startswith(b"#!") and any(line.endswith(b"\r\n") for line in start)


def _is_private(script: Path) -> bool:
    """Whether only root can read it, so that what it prints may hold a secret."""
    folders = script.resolve().parent, script.parent
    hidden = any(not folder.stat().st_mode & stat.S_IXOTH for folder in folders)
    return hidden or not script.stat().st_mode & stat.S_IROTH


def _first_line(output: bytes) -> str:
    lines = output.decode("utf-8-sig", errors="replace").strip().splitlines()
    return printable(" ".join(lines[0].split()))[:LONGEST_MESSAGE] if lines else ""


def _open_to_others(path: Path, folder: Path) -> Iterator[Path]:
    """The files, links and folders on the way to a check by which another user could replace it."""
    for each in (path, *path.parents):
        found = each.lstat()
        # In a folder like /tmp, others can add an entry but not replace one.
        guarded = found.st_mode & stat.S_ISVTX and each not in (path, folder)
        if found.st_uid not in (0, os.geteuid()):
            yield each
        elif stat.S_ISLNK(found.st_mode):
            yield from _open_to_others(each.parent / each.readlink(), folder)
        elif found.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not guarded:
            yield each
