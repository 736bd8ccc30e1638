"""The copiers of a run's nodes in one process, on real folders, with no network between them."""

import itertools
import os
import signal
import sys
import time
import traceback

from nodeagent.jobs.checkpoints.commit import Committer, Marker
from nodeagent.jobs.checkpoints.lead import Lead
from nodeagent.jobs.checkpoints.markers import Markers
from nodeagent.jobs.checkpoints.plan import Team
from nodeagent.jobs.checkpoints.restore import restore
from nodeagent.jobs.checkpoints.store import CheckpointStore, make_private, run_folder
from nodeagent.jobs.checkpoints.transfer import LocalCopy
from nodeagent.jobs.checkpoints.work_folder import WorkFolder
from nodeagent.jobs.checkpoints.worker import CopyWorker, Site
from nodeagent.model.checkpoint import Catalog
from nodeagent.settings.checkpoints import CheckpointSettings

NODES = "abcd"
CHANGES = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


class Attempt:
    """`interfere` is given a node and an order, and may return a reply in that node's place."""

    def __init__(
        self,
        folder,
        ranks,
        standbys="",
        backup=None,
        run="run",
        fresh=False,
        settings=None,
        tell=len,
    ):
        self.ranks, self.said, self.interfere = ranks, "", lambda *_: None
        self.stores = {node: _store(folder / node) for node in (*ranks, *standbys)}
        team = Team(run, 0, time.time(), tuple(ranks), ("",) * len(ranks))

        def remote_copy(holder, serial, rank):
            return LocalCopy(holder, self.stores[holder].part(serial, rank))

        def ask(order, nodes, dated):
            return {
                it: self.interfere(it, order) or self.workers[it].obey(order, dated) for it in nodes
            }

        def say(level, text):
            self.said += f"{level} {text}\n"
            tell(f"{level} {text}")

        sites = {
            node: Site(node, store, backup, Markers(self.work(node)), remote_copy)
            for node, store in self.stores.items()
        }
        self.workers = {
            node: CopyWorker(site, team, lambda _: None) for node, site in sites.items()
        }
        settings = settings or CheckpointSettings(wait=0)
        self._lead = Lead(
            *(sites[ranks[0]], team, settings, fresh, Catalog("run", "user")),
            ask=ask,
            standbys=lambda: list(standbys),
            say=say,
            publish=lambda _: None,
        )
        self._committer = Committer(self._lead)

    def begin(self, commit=True):
        for store in self.stores.values():
            store.discard_unfinished()
        self.start, self._damaged = restore(self._lead, None)
        if commit and not self.start.fault:
            self.commit()
        return self

    def commit(self):
        self._committer.start(self.start.checkpoint, self._damaged)
        self._committer.wait_until_idle()

    def work(self, node):
        return WorkFolder(self.stores[node]).path

    def save(self, name, marked_on=""):
        for rank, node in enumerate(self.ranks):
            (self.work(node) / name).mkdir()
            (self.work(node) / name / str(rank)).write_text(f"step {name} of {rank}")
        return self.mark(name, marked_on)

    def mark(self, name, marked_on=""):
        now = time.time()
        for node in marked_on or self.ranks[0]:
            self._committer.marked(Marker(name, now, node))
        self._committer.wait_until_idle()
        return self


def _store(disk):
    disk.mkdir(parents=True, exist_ok=True)
    make_private(folder := run_folder(str(disk), "cluster", "user", "run"))
    WorkFolder(store := CheckpointStore(folder)).path.mkdir(exist_ok=True)
    return store


class Copiers:
    """Each attempt is a process, which resumes, saves the next steps, and may be killed."""

    def __init__(self, folder, layout="all"):
        self.folder = folder
        self.settings = CheckpointSettings(layout=layout, keep=1, wait=0)
        self.committed = 0

    def attempt(self, ranks, saves, kill_at=0):
        """Return whether it ran to its end. `kill_at` counts its changes to the disks."""
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                self._run(
                    ranks, saves, kill_at, lambda text: os.write(writer, f"{text}\n".encode())
                )
            except BaseException:
                os.write(writer, traceback.format_exc().encode())
                os._exit(1)
            os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            said = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), said
        for line in said.splitlines():
            assert not line.startswith("warning") or "folders differ" in line, said
            if line.startswith("info committed checkpoint"):
                self.committed = int(line.split()[3])
        return status == 0

    def _run(self, ranks, saves, kill_at, tell):
        standbys = [node for node in NODES if node not in ranks]
        attempt = Attempt(self.folder, ranks, standbys, settings=self.settings, tell=tell)
        changes = itertools.count(1)

        def watch(event, arguments):
            creates = event == "open" and arguments[2] & os.O_CREAT
            if (creates or event in CHANGES) and next(changes) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)
        start = attempt.begin(commit=False).start
        assert not start.fault, start.fault
        done = int(start.checkpoint.name) if start.checkpoint else 0
        assert done >= self.committed, "a committed checkpoint is lost"
        for rank, node in enumerate(ranks):
            writers = range(len(ranks)) if self.settings.layout == "all" else [rank]
            found = sorted(path.read_text() for path in attempt.work(node).glob("*/*"))
            assert found == [f"step {done} of {each}" for each in writers if done]
        attempt.commit()
        for step in range(done + 1, done + 1 + saves):
            attempt.save(str(step))
