"""All that one supervisor prints and keeps: its own messages, and each attempt's output."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from nodeagent import log
from nodeagent.jobs.logs import store
from nodeagent.jobs.logs.console import Console
from nodeagent.jobs.logs.outlet import Outlet
from nodeagent.jobs.logs.relay import Relay
from nodeagent.model.run import Run
from nodeagent.settings import Settings


class _AttemptLog(NamedTuple):
    attempt: int
    name: str
    outlet: Outlet
    relay: Relay


class SupervisorLogs:
    """Takes over the process's log lines until `close`. No call waits for a reader or a disk."""

    def __init__(self, settings: Settings) -> None:
        self.run_name = settings.supervisor.name
        self.console = Console()
        self._store = store.LogStore(settings, self.run_name)
        self._own = self._open(store.new_supervisor_log())
        self._attempt: _AttemptLog | None = None
        log.divert(self._say)

    def for_preparing(self) -> Relay:
        return Relay(self.console, self._own)

    def for_attempt(self, run: Run, rank: int) -> tuple[Relay, Callable[[], None]]:
        """Return a relay into a new log, and what to call when the attempt's output has ended."""
        name = store.attempt_log(run.id, run.attempt, rank)
        outlet = self._open(name)
        relay = Relay(self.console, outlet)
        self._attempt = _AttemptLog(run.attempt, name, outlet, relay)
        return relay, outlet.close

    def keep_stacks(self, text: str) -> None:
        """Put them beside the output of the last attempt."""

        def save(name: str) -> None:
            with suppress(OSError):
                store.save_stacks(self._store.folder / name, text)

        if self._attempt:
            threading.Thread(target=save, args=(self._attempt.name,), daemon=True).start()

    def end_of(self, attempt: int) -> bytes | None:
        """Return the end of this node's output in an attempt, if that was its last."""
        last = self._attempt
        return last.relay.tail if last and last.attempt == attempt else None

    def show(self, text: str) -> None:
        self._say(text.encode(errors="replace"))

    def close(self, last_words: str = "") -> None:
        """Write what is left, for as long as that makes progress."""
        if last_words:
            self._own.put(f"error: {last_words}\n".encode(errors="replace"))
        if self._attempt:
            self._attempt.outlet.join()
        self._own.join()
        # Behind a reader that has stalled, a later message must not block the exit either.
        if self.console.close():
            log.divert(None)

    def _say(self, line: bytes) -> None:
        self.console.errors.put(line)
        self._own.put(line)

    def _open(self, name: str) -> Outlet:
        writer = store.LogWriter(self._store, name)
        outlet = Outlet(writer.write, writer.close)
        outlet.put(b"")  # The log of a program that prints nothing exists too.
        return outlet
