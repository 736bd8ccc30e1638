"""The supervisor's side of checkpoints. Keeps a copier alive, and uses the registry for it."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

import structlog
from msgspec.structs import replace

from nodeagent import command
from nodeagent.errors import NodeAgentError
from nodeagent.jobs.checkpoints import notes
from nodeagent.jobs.checkpoints.notes import Channel
from nodeagent.jobs.checkpoints.orders import Start
from nodeagent.jobs.checkpoints.plan import Team
from nodeagent.jobs.checkpoints.store import CheckpointStore, make_private, run_folder
from nodeagent.jobs.checkpoints.work_folder import WorkFolder
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.run.preflight import user_name
from nodeagent.model.checkpoint import Catalog
from nodeagent.model.event import Event
from nodeagent.model.node import Member, Spare
from nodeagent.model.run import Cause, Fault, Run, RunState
from nodeagent.registry.base import Registry
from nodeagent.registry.checkpoints import read_catalog, write_catalog
from nodeagent.registry.connect import open_registry
from nodeagent.registry.runs import BadRunError
from nodeagent.settings import Settings

log = structlog.get_logger()

RETRY_SECONDS = 1
SECONDS_TO_CLOSE = 3

Restored = Callable[[str | Fault | None], None]
"""Is given the path to resume from, why the program cannot start, or None for a first start."""


class CheckpointService:
    """No method waits for the copier or the registry, and callbacks come from a thread."""

    def __init__(self, settings: Settings, node: Member | Spare, identity: Identity) -> None:
        self._settings, self._node, self._user = settings, node.node, user_name()
        store = _open_store(settings, node)
        self.folder = str(WorkFolder(store).path)
        self.saved = store.last_rank()
        backup = settings.checkpoints.backup_dir
        where = settings.registry.cluster, self._user, settings.supervisor.name
        self._setup = notes.Setup(
            node.node,
            identity.secret,
            tuple(settings.supervisor.peer_ports),
            str(store.folder),
            backup and str(run_folder(backup, *where)),
            settings.checkpoints,
        )
        self._contacts = notes.Contacts(())
        self._team: Team | None = None
        self._begin: notes.Begin | None = None
        self._catalog: Catalog | None = None
        self._restored: Restored | None = None
        self._flushed: Callable[[], None] | None = None
        self._closed = False
        self._outbox: SimpleQueue[notes.Note] = SimpleQueue()
        self._for_registry: SimpleQueue[Callable[[Registry], None] | None] = SimpleQueue()
        self._channel, self._process, self.port = self._start_copier()
        self._setup = replace(self._setup, ports=(self.port,))
        self._registrar = threading.Thread(target=self._use_registry, daemon=True)
        self._registrar.start()
        for work in self._listen, self._send_all:
            threading.Thread(target=work, name="copier", daemon=True).start()

    def follow(self, run: Run) -> None:
        """Tell the copier who is in the run, and of each attempt. Standbys hold copies too."""
        if (contacts := notes.Contacts(run.contacts)) != self._contacts:
            self._contacts = contacts
            self._outbox.put(contacts)
        if run.state != RunState.RUNNING:
            return
        places = tuple(seat.place.location for seat in run.seats)
        team = Team(run.id, run.attempt, run.began, tuple(seat.node for seat in run.seats), places)
        if team != self._team:
            self._team = team
            begin = notes.Begin(
                team, run.spec.fresh, run.incidents[-1].time if run.incidents else None
            )
            if team.nodes[0] == self._node:
                self._for_registry.put(partial(self._begin_as_lead, begin))
            else:
                self._tell_of(begin)

    def restore(self, run: Run, then: Restored) -> None:
        self._restored = then
        self.follow(run)

    def flush(self, then: Callable[[], None]) -> None:
        self._flushed = then
        self._outbox.put(notes.Flush())

    def close(self) -> None:
        self._closed = True
        self._channel.close()
        self._for_registry.put(None)
        self._registrar.join(SECONDS_TO_CLOSE)
        command.stop(self._process)

    def _begin_as_lead(self, begin: notes.Begin, registry: Registry) -> None:
        name = self._settings.supervisor.name
        try:
            catalog = read_catalog(registry, name, self._user) or Catalog(name, self._user)
        except BadRunError as error:
            log.warning(f"run {name}: {error.message}; going by the disks alone")
            catalog = Catalog(name, self._user)
        if begin.team == self._team:
            self._tell_of(replace(begin, catalog=catalog))

    def _tell_of(self, begin: notes.Begin) -> None:
        self._begin = begin
        self._outbox.put(begin)

    def _start_copier(self) -> tuple[Channel, subprocess.Popen[bytes], int]:
        ours, theirs = socket.socketpair()
        python = sys.executable, "-I" if sys.flags.isolated else "-P"
        with theirs:
            argv = [*python, "-m", "nodeagent.jobs.checkpoints.copier", str(theirs.fileno())]
            process = command.start_apart(
                argv, b"", pass_fds=[theirs.fileno()], output=subprocess.DEVNULL
            )
        channel = Channel(ours)
        channel.send(self._setup)
        if not isinstance(first := next(iter(channel), None), notes.Listening):
            command.stop(process)
            why = first.text if isinstance(first, notes.Say) else "it ended at once"
            raise NodeAgentError(f"cannot start the copier of checkpoints: {why}")
        return channel, process, first.port

    def _send_all(self) -> None:
        while True:
            note = self._outbox.get()
            self._channel.send(note)

    def _listen(self) -> None:
        while not self._closed:
            for note in self._channel:
                self._take(note)
            time.sleep(RETRY_SECONDS)
            if not self._closed:
                self._replace_copier()

    def _replace_copier(self) -> None:
        self._say("warning", "the copier of checkpoints has died, and is started again")
        command.stop(self._process)
        try:
            self._channel, self._process, _ = self._start_copier()
        except NodeAgentError as error:
            self._say("warning", error.message)
        self._outbox.put(self._contacts)
        if begin := self._begin:
            self._outbox.put(
                replace(begin, catalog=begin.catalog and (self._catalog or begin.catalog))
            )
            self._take(notes.Flushed(begin.team.id))
            if not begin.started:  # The other ranks may have started, and would wait for this one.
                self._take(
                    notes.Started(
                        begin.team.id,
                        Start(fault=Fault(Cause.RESTARTED, "lost its copier of checkpoints")),
                    )
                )

    def _take(self, note: notes.Note) -> None:
        begin = self._begin
        match note:
            case notes.Started(team, order) if begin and self._team and team == self._team.id:
                self._begin = replace(begin, started=order)
                resume_from = order.checkpoint and f"{self.folder}/{order.checkpoint.name}"
                if then := self._restored:
                    then(order.fault or resume_from or None)
            case notes.Flushed(team) if self._team and team == self._team.id and self._flushed:
                self._flushed()
            case notes.Say(level, text):
                self._say(level, text)
            case notes.Publish(catalog):
                self._catalog = catalog
                self._for_registry.put(partial(self._publish, catalog))

    def _publish(self, catalog: Catalog, registry: Registry) -> None:
        if catalog is self._catalog:
            write_catalog(registry, catalog)

    def _say(self, level: str, text: str) -> None:
        name = self._settings.supervisor.name
        getattr(log, level)(f"run {name}: {text}")
        if level == "warning":
            event = Event(time.time(), self._node, "run_checkpoint", f"run {name}: {text}", name)
            self._for_registry.put(lambda registry: registry.add_event(event))

    def _use_registry(self) -> None:
        with open_registry(self._settings) as registry:
            while work := self._for_registry.get():
                while True:
                    try:
                        work(registry)
                        break
                    except NodeAgentError as error:
                        log.debug("a call to the registry failed", error=error.message)
                        time.sleep(RETRY_SECONDS)


def _open_store(settings: Settings, node: Member | Spare) -> CheckpointStore:
    if not (base := settings.checkpoints.dir or next(iter(node.advertisement.scratch_dirs), None)):
        raise NodeAgentError(
            f"--checkpoints needs a local SSD, and {node.node} has none mounted",
            hint="Run `nodeagent up` there, or set checkpoints.dir to a local folder.",
        )
    folder = run_folder(base, settings.registry.cluster, user_name(), settings.supervisor.name)
    try:
        make_private(folder)
    except OSError as error:
        hint = "Let this user write there, or set checkpoints.dir to another folder."
        raise NodeAgentError(
            f"cannot keep checkpoints in {base}: {error.strerror}", hint=hint
        ) from error
    store = CheckpointStore(folder)
    store.check_format()
    return store
