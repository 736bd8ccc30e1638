"""What the benchmarks share."""

import time
from collections.abc import Callable
from typing import NamedTuple

BARE_START_UP = ("python", "-c", "import typer, structlog, psutil, pyudev")


class Result(NamedTuple):
    work: str
    measured: str
    target: str | None = None
    met: bool | None = None


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
