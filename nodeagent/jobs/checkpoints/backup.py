"""Work in the backup folder, which is shared and so may hang or be away."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from nodeagent.jobs.checkpoints import plan
from nodeagent.jobs.checkpoints.manifest import CheckpointError
from nodeagent.jobs.checkpoints.store import CheckpointStore, Holdings
from nodeagent.model.checkpoint import Checkpoint

T = TypeVar("T")

# Every restart waits for the list. A sync of a large file shows no progress until it ends.
SECONDS_TO_LIST = 10.0
SECONDS_WITHOUT_PROGRESS = 600.0


def inventory(backup: CheckpointStore) -> Holdings:
    """Raise CheckpointError for a share that is not there, which is not an empty one."""

    def look(_: object) -> Holdings:
        try:
            backup.folder.parents[2].stat()
            return backup.inventory()
        except OSError as error:
            raise CheckpointError(f"{error.filename}: {error.strerror}") from error

    return unless_stalled(look, SECONDS_TO_LIST)


def commit(backup: CheckpointStore, save: Checkpoint, keep: int, *, fresh: bool) -> None:
    """Record a checkpoint whose parts are all there, and prune the older ones."""

    def record_and_prune(_: object) -> None:
        backup.record(save, None)
        found = backup.inventory().checkpoints
        holders = {it.serial: {rank: [plan.BACKUP] for rank in it.parts} for it in found}
        kept = plan.kept(plan.Stock({it.serial: it for it in found}, holders), save.lineage, keep)
        backup.prune(save, [it.serial for it in kept], fresh=fresh)

    unless_stalled(record_and_prune)


def unless_stalled(work: Callable[[Callable[[int], None]], T], seconds: float = 0) -> T:
    """Do work that calls its argument as it goes on, and abandon it if it stops doing so."""
    seconds = seconds or SECONDS_WITHOUT_PROGRESS
    result: Future[T] = Future()
    moved, abandoned = threading.Event(), threading.Event()
    stalled = CheckpointError(f"{plan.BACKUP} has not answered for {seconds:g} s")

    def on_progress(_: int) -> None:
        if abandoned.is_set():
            raise stalled
        moved.set()

    def run() -> None:
        try:
            result.set_result(work(on_progress))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="backup", daemon=True).start()
    while not wait([result], seconds).done:
        if not moved.is_set():
            abandoned.set()
            raise stalled
        moved.clear()
    return result.result()
