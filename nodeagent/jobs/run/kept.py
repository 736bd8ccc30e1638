"""The supervisor's side of a keeper: one command's processes, from their start to their end."""

import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from nodeagent import command
from nodeagent.jobs.logs.relay import Relay
from nodeagent.jobs.process_tree import Process
from nodeagent.jobs.run import keeper
from nodeagent.jobs.run.stopping import Stopping


class Exit(NamedTuple):
    """How the first process failed, or that all succeeded."""

    status: int
    """Negative for a signal."""
    local_rank: int | None
    """None for the keeper itself."""


class KeptCommand:
    """Starts `argv` once for each of `processes`. The callbacks come from a thread.

    The keeper holds `locks` open for as long as any process lives.
    """

    def __init__(
        self,
        argv: Sequence[str],
        processes: list[keeper.ProcessSpec],
        relay: Relay,
        *,
        locks: Sequence[int],
        own_handler: bool,
        on_exit: Callable[[Exit], None],
        on_gone: Callable[[], None],
    ) -> None:
        self.relay = relay
        self._on_exit, self._on_gone = on_exit, on_gone
        # Such as the `tee` that a shell left us, or the copier of checkpoints.
        self._other_children = frozenset(keeper.children_by_parent().get(os.getpid(), ()))
        self._channel, theirs = socket.socketpair()
        shared = theirs.fileno(), relay.stdout, relay.stderr, *locks
        try:
            self._keeper = command.start_apart(
                [sys.executable, "-I", "-S", keeper.__file__, *map(str, shared)],
                marshal.dumps((list(argv), processes)),
                pass_fds=shared,
                output=subprocess.DEVNULL,
            )
        finally:
            theirs.close()
            relay.start()
        self.stopping = Stopping(
            self.roots, lambda: relay.bytes_read, self.kill, own_handler=own_handler
        )
        self._waiter = threading.Thread(target=self._wait, name="keeper", daemon=True)
        self._waiter.start()

    def roots(self) -> list[Process] | None:
        return roots_below(self._keeper)

    def kill(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def join(self, timeout: float) -> None:
        self._waiter.join(timeout)

    def _wait(self) -> None:
        with suppress(ConnectionError), self._channel.makefile() as reports:
            for line in reports:
                index, status = map(int, line.split())
                self.relay.catch_up()
                self._on_exit(Exit(status, index))
        if status := self._keeper.wait():
            keeper.kill_children(self._other_children)
            self._on_exit(Exit(status, None))
        self._channel.close()
        self.relay.join()
        self._on_gone()


def roots_below(parent: subprocess.Popen[bytes]) -> list[Process] | None:
    """Return the processes that a keeper has started or adopted, or None once it has gone."""
    if parent.returncode is not None:
        return None
    children = keeper.children_by_parent()
    return list(filter(None, (Process.read(pid, children) for pid in children.get(parent.pid, ()))))
