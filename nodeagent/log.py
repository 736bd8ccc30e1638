"""Sends structlog's events to the journal or standard error, and leaves standard output to results.

An event is one line: its text, then its fields. A `hint` field says what to do next.
"""

import contextlib
import json
import logging
import os
import socket
import sys
from collections.abc import Callable, Mapping

import structlog
from structlog.typing import EventDict, WrappedLogger

JOURNAL_SOCKET = "/run/systemd/journal/socket"
JOURNAL_TIMEOUT = 1
MAX_LINE_LENGTH = 8000
PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}
ANSI_STYLES = {"critical": "1;31", "error": "1;31", "warning": "1;33", "hint": "36", "debug": "2"}


class _StandardError:
    """Writes lines to standard error. One that cannot be written is dropped."""

    diversion: Callable[[bytes], None] | None = None

    def write(self, line: str) -> None:
        if self.diversion:
            self.diversion(f"{line}\n".encode(errors="backslashreplace"))
            return
        with contextlib.suppress(OSError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = write


_standard_error = _StandardError()


def divert(write: Callable[[bytes], None] | None) -> None:
    """Hand lines to `write` in place of standard error, for a process that must never block."""
    _standard_error.diversion = write


def configure(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            _send_to_journal if _under_journal() else _render_for_people,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[level.upper()]
        ),
        logger_factory=lambda *_: _standard_error,
    )


def printable(value: object) -> str:
    """Return a value as one line that can neither steer a terminal nor forge another event."""
    if (text := str(value)).isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _shortened(text: str) -> str:
    """Cut the middle out of a long message, as its cause often comes last."""
    half = MAX_LINE_LENGTH // 2
    return text if len(text) <= MAX_LINE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _under_journal() -> bool:
    # The variable is inherited, so it counts only if it still describes standard error.
    try:
        stream = os.fstat(sys.stderr.fileno())
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def _line(event: Mapping[str, object]) -> str:
    fields = (
        f"{key}={_quoted(str(value))}"
        for key, value in event.items()
        if key not in ("event", "level", "hint", "exception") and value is not None
    )
    return _shortened(printable(" ".join([str(event["event"]), *fields])))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if not text or {" ", '"'} & set(text) else text


def _render_for_people(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    lines = [_labelled(event["level"], _line(event))]
    if event.get("hint"):
        lines.append(_labelled("hint", printable(event["hint"])))
    if "exception" in event:
        lines += map(printable, event["exception"].split("\n"))
    return "\n".join(lines)


def _labelled(label: str, text: str) -> str:
    in_colour = sys.stderr.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    if in_colour and label in ANSI_STYLES:
        return f"\x1b[{ANSI_STYLES[label]}m{label}:\x1b[0m {text}"
    return f"{label}: {text}"


def _send_to_journal(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    """Send an event with its fields to the journal's socket, or else as a line with a priority."""
    priority = PRIORITIES[event.pop("level")]
    message = _line(event) + (f" ({printable(event['hint'])})" if event.get("hint") else "")
    fields = {"MESSAGE": message, "PRIORITY": priority, "SYSLOG_IDENTIFIER": "nodeagent"} | {
        f"NODEAGENT_{key.upper()}": _shortened(printable(value))
        for key, value in event.items()
        if value is not None
    }
    entry = "".join(f"{name}={value}\n" for name, value in fields.items())
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
            journal.settimeout(0 if _standard_error.diversion else JOURNAL_TIMEOUT)
            journal.sendto(entry.encode(), JOURNAL_SOCKET)
    except OSError:
        return f"<{priority}>{message}"
    raise structlog.DropEvent
