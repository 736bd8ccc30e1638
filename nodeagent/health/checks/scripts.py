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
from nodeagent.model.condition import Condition, Health

log = structlog.get_logger()

FOLDER = Path("/etc/nodeagent/checks.d")
LEFT_OVER = re.compile(r"\..*|#.*|.*(~|\.(bak|disabled|orig|dpkg-\w+|rpm(new|orig|save)))")
VERDICTS: dict[int, Health] = {1: Health.DEGRADED, 2: Health.UNHEALTHY}
LONGEST_MESSAGE = 200
FLOOD_BYTES = 2**20
# A check that is only wordy gets to give its verdict.
KILL_AT_BYTES = 64 * 2**20
CANNOT_START = {
    errno.ENOENT: "its #! line names no program, or ends in a carriage return",
    errno.ENOEXEC: "it does not start with a #! line",
}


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
        yield broken(script, "check_not_run", "the check is a link that leads to no file")
    elif exposed := next(_open_to_others(script, script.parent), None):
        yield broken(
            script,
            "check_not_run",
            f"the check was not run, as other users can change {printable(exposed)}",
            "Give that to root, and take away the write permission of its group and of others.",
        )
    else:
        try:
            outcome = command.run_bounded(script, timeout=timeout, most_bytes=KILL_AT_BYTES)
        except OSError as error:
            why = CANNOT_START.get(error.errno or 0, error.strerror)
            yield broken(script, "check_not_run", f"the check cannot be started: {why}")
        else:
            yield from _judge(script, outcome, timeout)


def broken(script: Path, code: str, message: str, remedy: str | None = None) -> Condition:
    remedy = remedy or f"Try {printable(script)} by hand, fix it, and run `nodeagent check --run`."
    return Condition(code, message, Health.DEGRADED, printable(script.name), remedy=remedy)


def _judge(script: Path, outcome: command.BoundedResult, timeout: float) -> Iterator[Condition]:
    status, said = outcome.status, _first_line(outcome.stdout) or _first_line(outcome.stderr)
    if status in VERDICTS:
        yield Condition(
            "check_failed",
            said or f"the check exited with {status}",
            VERDICTS[status],
            printable(script.name),
            remedy=f"{printable(script)} says more. After a repair, run `nodeagent check --run`.",
        )
    elif status:
        how = f"exited with {status}" if status > 0 else f"was killed: {signal.strsignal(-status)}"
        yield broken(script, "check_crashed", f"the check {how}" + (f": {said}" if said else ""))
    elif status is None and outcome.bytes_printed <= KILL_AT_BYTES:
        yield broken(script, "check_timed_out", f"the check did not finish in {timeout:g} s")
    if outcome.bytes_printed > FLOOD_BYTES:
        yield broken(script, "check_flooded", "the check printed more than 1 MiB of output")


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
