"""A bounded queue in front of something that may block, such as a pipe or a network filesystem."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

MAX_QUEUED_BYTES = 2 * 2**20
# A reader gets this long to catch up. One that does not is not waited for again for a while.
SECONDS_TO_CATCH_UP = 1
SECONDS_TO_FORGIVE = 60
SECONDS_TO_DRAIN = 3


class Outlet:
    """Passes bytes to `write` on a thread of its own, and skips the oldest if that falls behind.

    What `write` refuses with an `OSError` is dropped. `on_close` is called on the same thread.
    """

    def __init__(
        self, write: Callable[[bytes], None], on_close: Callable[[], None] = lambda: None
    ) -> None:
        self._write, self._on_close = write, on_close
        self._changed = threading.Condition()
        self._chunks: deque[bytes] = deque()
        self._queued = self._skipped = 0
        self._skipped_at = -math.inf
        self._writing_since: float | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="outlet", daemon=True)
        self._thread.start()

    def wait_for_room(self) -> None:
        """Hold back a writer that is faster than the reader, unless that has proved too slow."""
        with self._changed:
            patient = time.monotonic() >= self._skipped_at + SECONDS_TO_FORGIVE
            if not patient or self._queued <= MAX_QUEUED_BYTES // 2:
                return
            if not self._changed.wait_for(lambda: not self._queued, SECONDS_TO_CATCH_UP):
                self._skipped_at = time.monotonic()

    def put(self, chunk: bytes) -> None:
        """Queue a chunk, and return at once."""
        with self._changed:
            self._chunks.append(chunk)
            self._queued += len(chunk)
            while self._queued > MAX_QUEUED_BYTES:
                size = len(self._chunks.popleft())
                self._queued -= size
                self._skipped += size
                self._skipped_at = time.monotonic()
            self._changed.notify_all()

    def close(self) -> None:
        """End the thread once the queue is written, and return at once."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def join(self) -> bool:
        """Close, and wait for as long as the reader makes progress. Return whether it took all."""
        self.close()
        while self._thread.is_alive():
            since = self._writing_since
            if since is not None and time.monotonic() >= since + SECONDS_TO_DRAIN:
                return False
            self._thread.join(0.1)
        return True

    def _run(self) -> None:
        while (chunk := self._next()) is not None:
            with suppress(OSError):
                self._write(chunk)
        self._writing_since = time.monotonic()
        with suppress(OSError):
            self._on_close()

    def _next(self) -> bytes | None:
        with self._changed:
            self._writing_since = None
            self._changed.wait_for(lambda: self._chunks or self._closing)
            if not self._chunks:
                return None
            self._writing_since = time.monotonic()
            if skipped := self._skipped:
                self._skipped = 0
                return f"\n[nodeagent: {skipped} bytes came too fast, and are skipped]\n".encode()
            chunk = self._chunks.popleft()
            self._queued -= len(chunk)
            self._changed.notify_all()
            return chunk
