"""Bounds on waits that the kernel would let last for ever."""

import fcntl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

LOCK_POLL_SECONDS = 0.02


def within(timeout: float, work: Callable[[], T]) -> T:
    """Run work that may hang on a dead disk. Past the timeout, leave it and raise TimeoutError."""
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(timeout)
    except TimeoutError:
        raise TimeoutError(f"no answer in {timeout:g} s") from None


def flock_within(descriptor: int, timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(LOCK_POLL_SECONDS)
        else:
            return True
