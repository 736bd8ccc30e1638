"""Finds what matters in the end of a failed program's output."""

import hashlib
import re

from nodeagent.log import printable

LINES_SHOWN = 40
LINE_LENGTH = 500
# After this line torchrun prints a traceback of its own, which would bury the worker's.
TORCHRUN_REPORT = re.compile(r"torch/distributed/elastic/\S+\] failed \(exitcode: ")
ERROR_LINE = re.compile(r"\b\w*(Error|Exception)(:.*|$)")
TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
OF_A_PEER = re.compile(
    r"(?i)timed? ?out|connection|broken ?pipe|peer|nccl|gloo|Dist\w+Error|unavailable"
)
NUMBER = re.compile(r"0x[0-9a-f]+|\d+")


def last_lines(output: bytes) -> list[str]:
    """Return the last lines as a terminal would have left them, safe to print."""
    text = TERMINAL_CODE.sub("", output.decode(errors="replace"))
    lines = [line.rstrip().rpartition("\r")[2] for line in text.rstrip().split("\n")]
    reports = [n for n, line in enumerate(lines) if TORCHRUN_REPORT.search(line)]
    if reports:
        lines = lines[: reports[-1] + 1]
    shown = [printable(line[:LINE_LENGTH].expandtabs()) for line in lines[-LINES_SHOWN:]]
    return shown if any(shown) else []


def error_digest(status: int, output: bytes) -> str:
    """Return a code that is equal for ranks that failed alike, and gives away no output.

    It is empty for an error that only tells of another rank.
    """
    errors = (ERROR_LINE.search(line) for line in reversed(last_lines(output)))
    error = next((NUMBER.sub("N", found[0]) for found in errors if found), "")
    if OF_A_PEER.search(error):
        return ""
    return hashlib.sha256(f"{status} {error}".encode()).hexdigest()[:12]


def tells_of_a_full_disk(output: bytes) -> bool:
    return any(map(DISK_FULL.search, last_lines(output)))
