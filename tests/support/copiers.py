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
from nodeagent.jobs.checkpoints.store import Store, make_private, run_folder
from nodeagent.jobs.checkpoints.transfer import LocalCopy
from nodeagent.jobs.checkpoints.work_folder import WorkFolder
from nodeagent.jobs.checkpoints.worker import Site, Worker
from nodeagent.model.checkpoint import Catalog
from nodeagent.settings.checkpoints import CheckpointSettings

NODES = "abcd"
CHANGES = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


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
        stores = {node: self._store(node) for node in NODES}
        team = Team("run", 0, time.time(), tuple(ranks), ("",) * len(ranks))

        def remote_copy(holder, serial, rank):
            return LocalCopy(holder, stores[holder].part(serial, rank))

        sites = {
            node: Site(node, store, None, Markers(WorkFolder(store).path), remote_copy)
            for node, store in stores.items()
        }
        workers = {node: Worker(site, team, lambda _: None) for node, site in sites.items()}
        lead = Lead(
            *(sites[ranks[0]], team, self.settings, False, Catalog("run", "user")),
            ask=lambda order, nodes, dated: {it: workers[it].obey(order, dated) for it in nodes},
            standbys=lambda: [node for node in NODES if node not in ranks],
            say=lambda level, text: tell(f"{level} {text}"),
            publish=lambda _: None,
        )
        changes = itertools.count(1)

        def watch(event, arguments):
            creates = event == "open" and arguments[2] & os.O_CREAT
            if (creates or event in CHANGES) and next(changes) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(watch)
        for store in stores.values():
            store.discard_unfinished()
        start, damaged = restore(lead, None)
        assert not start.fault, start.fault
        done = int(start.checkpoint.name) if start.checkpoint else 0
        assert done >= self.committed, "a committed checkpoint is lost"
        folders = [WorkFolder(stores[node]).path for node in ranks]
        for rank, folder in enumerate(folders):
            writers = range(len(ranks)) if self.settings.layout == "all" else [rank]
            found = sorted(path.read_text() for path in folder.glob("*/*"))
            assert found == [f"step {done} of {each}" for each in writers if done]

        committer = Committer(lead)
        committer.start(start.checkpoint, damaged)
        committer.wait_until_idle()
        for step in range(done + 1, done + 1 + saves):
            for rank, folder in enumerate(folders):
                (folder / str(step)).mkdir()
                (folder / f"{step}/{rank}").write_text(f"step {step} of {rank}")
            committer.marked(Marker(str(step), time.time(), ranks[0]))
            committer.wait_until_idle()

    def _store(self, node):
        (self.folder / node).mkdir(parents=True, exist_ok=True)
        make_private(folder := run_folder(str(self.folder / node), "cluster", "user", "run"))
        WorkFolder(store := Store(folder)).path.mkdir(exist_ok=True)
        return store
