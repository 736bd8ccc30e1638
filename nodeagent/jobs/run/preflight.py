"""The checks before a node takes part in a run. None of them disturbs a run in progress."""

import errno
import hashlib
import os
import pwd
import shutil
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import structlog

from nodeagent.command import CannotRunError, NoSuchCommandError
from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.model.node import Member, Spare
from nodeagent.model.run import Participant
from nodeagent.registry.connect import open_registry, registry_url
from nodeagent.registry.errors import CloneError, NotMemberError
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings

RETRY_SECONDS = 0.25

T = TypeVar("T")


def check_command(program: str) -> None:
    """Found out later, it would be a failure that restarts every node's job."""
    if shutil.which(program):
        return
    if os.sep in program and Path(program).exists():
        raise CannotRunError(f"cannot run {program}: it is not an executable file")
    raise NoSuchCommandError(f"cannot run {program or 'an empty name'}: there is no such command")


def lock_run(settings: Settings) -> socket.socket:
    """Held until the last process of this supervisor has gone, so its successor can vouch for that.

    An abstract socket needs no folder that every user can write to, and cannot be left behind.
    """
    name, node = settings.supervisor.name, node_name(settings)
    what = registry_url(settings), settings.registry.prefix, settings.registry.cluster, name, node
    address = f"\0nodeagent-run-{hashlib.sha256(repr(what).encode()).hexdigest()[:32]}"
    lock = socket.socket(socket.AF_UNIX)

    def take() -> None:
        try:
            lock.bind(address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise CloneError(
                f"{node} is in run {name} already, or its last processes are still dying",
                hint="`ss -xap | grep nodeagent-run` shows by which process. "
                "For a second job, pass another --name.",
            ) from error

    _retry(take, CloneError, settings.supervisor.ttl)
    return lock


class MachineLock:
    """Held while this machine has a rank, so that no other run gives it one."""

    def __init__(self, settings: Settings) -> None:
        self._address = (
            f"\0nodeagent-rank-{hashlib.sha256(node_name(settings).encode()).hexdigest()[:32]}"
        )
        self._shared = settings.supervisor.share
        self._held: socket.socket | None = None

    def hold(self, wanted: bool) -> bool:
        if self._held and not wanted:
            self._held.close()
            self._held = None
        elif wanted and not (self._held or self._shared):
            lock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            try:
                lock.bind(self._address)
                self._held = lock
            except OSError:
                lock.close()
        return wanted and (self._shared or bool(self._held))

    @property
    def is_anothers(self) -> bool:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            return not (self._held or self._shared or probe.connect_ex(self._address))


def user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # A container may run as a user that it has no name for.
        return str(os.geteuid())


def digest_of(argv: Sequence[str]) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, ("nodeagent", *argv)))).hexdigest()[:16]


def find_node(settings: Settings) -> Member | Spare:
    """A daemon that has just started, or has waited for the same registry, gets time to join."""
    with open_registry(settings) as registry:
        name = node_name(settings)
        waits = settings.supervisor.ttl, settings.registry.ttl
        return _retry(lambda: registry.node(name), NotMemberError, *waits)


def register(me: Participant, settings: Settings) -> None:
    """The first write, which shows whether this user may. A dead predecessor's record lapses."""
    name, ttl = settings.supervisor.name, settings.supervisor.ttl
    with open_registry(settings) as registry:
        runs = registry.runs()
        _retry(lambda: runs.read(name), CloneError, 0)
        _retry(lambda: runs.beat(name, me, ttl), CloneError, 2 * ttl + 1)


def _retry(
    call: Callable[[], T], retryable: type[NodeAgentError], seconds: float, after_outage: float = 0
) -> T:
    """Retry through an outage of any length, and through `retryable` for `seconds`."""
    deadline, warned = time.monotonic() + seconds, False
    while True:
        try:
            return call()
        except UnavailableError as error:
            deadline = time.monotonic() + max(seconds, after_outage)
            if not warned:
                structlog.get_logger().warning(f"{error.message}; still trying", hint=error.hint)
            warned = True
        except retryable:
            if time.monotonic() >= deadline:
                raise
        time.sleep(RETRY_SECONDS)
