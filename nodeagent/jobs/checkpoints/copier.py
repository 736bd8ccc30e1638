"""The process that moves checkpoints, apart from the heartbeats. It ends with its supervisor."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from nodeagent import log
from nodeagent.errors import NodeAgentError
from nodeagent.jobs.checkpoints import notes, orders
from nodeagent.jobs.checkpoints.commit import Committer, Marker
from nodeagent.jobs.checkpoints.lead import AttemptOverError, Lead
from nodeagent.jobs.checkpoints.markers import Markers
from nodeagent.jobs.checkpoints.mesh import Mesh, RemoteCopy, with_signs_of_life
from nodeagent.jobs.checkpoints.notes import Channel
from nodeagent.jobs.checkpoints.restore import restore
from nodeagent.jobs.checkpoints.store import CheckpointStore, make_private
from nodeagent.jobs.checkpoints.work_folder import WorkFolder
from nodeagent.jobs.checkpoints.worker import CopyWorker, Site
from nodeagent.jobs.peers.errors import PeerError
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.link import PeerLink
from nodeagent.jobs.peers.server import Server
from nodeagent.model.run import Cause, Fault

TRIES_TO_TELL_RANK_0 = 5
# Made again at once, the folder would fail the `rm -r` that is removing it.
SECONDS_TO_FINISH_REMOVING = 1


class Marked(Struct, frozen=True):
    """Tells rank 0 of a node's new markers, each with its age."""

    team: str
    node: str
    ages: dict[str, float]
    wait: bool
    """The answer is to come once every save is dealt with."""


class Copier:
    def __init__(self, setup: notes.Setup, channel: Channel) -> None:
        self._setup, self._channel = setup, channel
        self._worker: CopyWorker | None = None
        self._leading: tuple[Lead, Committer] | None = None
        self._reporting = threading.Lock()
        self._trusted: set[str] = set()
        store, identity = CheckpointStore(Path(setup.folder)), Identity(setup.secret)
        work = WorkFolder(store).path
        work.mkdir(0o700, exist_ok=True)
        self._mesh = Mesh(setup.node, identity, store, self._obey)
        backup = CheckpointStore(Path(setup.backup_folder)) if setup.backup_folder else None
        self._site = Site(setup.node, store, backup, Markers(work), partial(RemoteCopy, self._mesh))
        server = Server(identity, lambda key: key in self._trusted, setup.ports)
        self._mesh.serve(server.handlers)
        server.handlers.add(Marked, self._on_marked)
        server.start()
        channel.send(notes.Listening(server.port))

    def run(self) -> None:
        self._in_thread(self._watch_markers)
        for note in self._channel:
            if isinstance(note, notes.Contacts):
                self._mesh.contacts = {each.node: each for each in note.contacts}
                self._trusted = {each.session for each in note.contacts}
            elif isinstance(note, notes.Begin):
                self._begin(note)
            elif isinstance(note, notes.Flush) and self._worker:
                self._in_thread(partial(self._flush, self._worker))

    def _begin(self, note: notes.Begin) -> None:
        team, store = note.team, self._site.store
        if self._leading:
            self._leading[0].ended.set()
        if self._worker:
            self._worker.end()
        with suppress(OSError):
            store.discard_unfinished()
        worker = CopyWorker(
            self._site, team, lambda order: self._channel.send(notes.Started(team.id, order))
        )
        worker.started, self._leading = note.started, None
        if note.catalog:
            lead = Lead(
                *(self._site, team, self._setup.settings, note.fresh, note.catalog),
                ask=partial(self._mesh.ask, team.id),
                standbys=lambda: [node for node in self._mesh.contacts if node not in team.nodes],
                say=self._say,
                publish=lambda catalog: self._channel.send(notes.Publish(catalog)),
            )
            self._leading = lead, Committer(lead)
        self._worker = worker
        if self._leading:
            self._in_thread(partial(self._lead, note, *self._leading))
        self._in_thread(store.empty_trash)

    def _lead(self, note: notes.Begin, lead: Lead, committer: Committer) -> None:
        start, damaged = note.started, set[str]()
        try:
            if start:
                lead.take_stock()
            else:
                start, damaged = restore(lead, note.stopped_at)
        except NodeAgentError as error:
            fault = Fault(Cause.CHECKPOINT_LOST, f"cannot start the ranks: {error.message}")
            self._channel.send(notes.Started(lead.team.id, orders.Start(fault=fault)))
            lead.ended.set()
            raise
        if start.fault:
            lead.ended.set()
        else:
            committer.start(start.checkpoint, damaged)

    def _obey(self, team: str, order: orders.Order, dated: float) -> orders.Reply:
        worker = self._worker
        if not worker or worker.team.id != team:
            return orders.Failed("it is in another attempt", passing=True)
        return worker.obey(order, dated)

    def _watch_markers(self) -> None:
        while True:
            if self._site.markers.wait():
                self._report(self._worker, wait=False)
            if not self._site.markers.is_watching:
                self._remake_folder()

    def _remake_folder(self) -> None:
        time.sleep(SECONDS_TO_FINISH_REMOVING)
        store, markers = self._site.store, self._site.markers
        with suppress(NodeAgentError, OSError):  # The disk may be away, so it is tried again.
            make_private(store.folder)
            WorkFolder(store).path.mkdir(0o700, exist_ok=True)
            markers.watch()
            markers.rescan()
            self._say("warning", f"{store.folder} was removed, with this node's checkpoints")

    def _flush(self, worker: CopyWorker) -> None:
        try:
            self._report(worker, wait=False)
            self._report(worker, wait=True)
        finally:
            self._channel.send(notes.Flushed(worker.team.id))

    def _report(self, worker: CopyWorker | None, *, wait: bool) -> None:
        """Tell rank 0 of the new markers here or, with `wait`, wait until it has dealt with all."""
        with nullcontext() if wait else self._reporting:
            marked = {} if wait else self._site.markers.take()
            if not (worker and worker.started and (marked or wait)):
                return
            worker.own_markers |= marked
            for tries_left in reversed(range(1 if wait else TRIES_TO_TELL_RANK_0)):
                ages = {
                    name: time.time() - marked[name]
                    for name in sorted(marked, key=marked.__getitem__)
                }
                try:
                    self._mesh.call(
                        worker.team.nodes[0],
                        Marked(worker.team.id, self._site.node, ages, wait),
                        orders.Done,
                    )
                except PeerError as error:
                    if marked and not tries_left:
                        self._say(
                            "warning",
                            f"checkpoint {[*ages][-1]!r:.100} is not kept: {error.message}",
                        )
                    time.sleep(tries_left and 1)
                else:
                    return

    def _on_marked(self, marked: Marked, link: PeerLink) -> orders.Done:
        if not self._leading or self._leading[0].team.id != marked.team:
            raise NodeAgentError("rank 0 is in another attempt")
        committer = self._leading[1]
        for name, age in marked.ages.items():
            committer.marked(Marker(name, time.time() - age, marked.node))
        with suppress(AttemptOverError):
            if marked.wait:
                with_signs_of_life(link, committer.wait_until_idle)
        return orders.Done()

    def _say(self, level: str, text: str) -> None:
        self._channel.send(notes.Say(level, text))

    def _in_thread(self, work: Callable[[], None]) -> None:
        def contained() -> None:
            try:
                work()
            except AttemptOverError:
                pass
            except (NodeAgentError, OSError) as error:
                self._say("warning", f"checkpoints: {error}")

        threading.Thread(target=contained, daemon=True).start()


def main(descriptor: int) -> None:
    # A scheduler may signal every process of a job, and the last save is still to be copied.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)
    log.configure("error")
    os.umask(0o077)
    channel = Channel(socket.socket(fileno=descriptor))
    setup = next(iter(channel), None)
    try:
        if isinstance(setup, notes.Setup):
            Copier(setup, channel).run()
    except (NodeAgentError, OSError) as error:
        channel.send(notes.Say("error", str(error)))
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
