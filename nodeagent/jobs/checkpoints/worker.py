"""Carries out the orders of one attempt on one node."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, assert_never

from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.jobs.checkpoints import backup, orders, plan
from nodeagent.jobs.checkpoints.manifest import CheckpointError, File, Manifest, find_clash
from nodeagent.jobs.checkpoints.markers import Markers
from nodeagent.jobs.checkpoints.orders import Copied, Done, Failed, Order, Reply
from nodeagent.jobs.checkpoints.plan import BACKUP, Holders, Team
from nodeagent.jobs.checkpoints.store import FILES, MANIFEST, CheckpointStore, make_private, remove
from nodeagent.jobs.checkpoints.transfer import (
    LocalCopy,
    PartCopy,
    Transfer,
    make_folders,
    read_files,
)
from nodeagent.jobs.checkpoints.work_folder import Pinned, WorkFolder, copy_pinned, summarize
from nodeagent.model.checkpoint import Checkpoint

MIB = 2**20
MOST_NAMES_TOLD = 20


class Site(NamedTuple):
    """What a node has to work with."""

    node: str
    store: CheckpointStore
    backup: CheckpointStore | None
    markers: Markers
    remote_copy: Callable[[str, int, int], PartCopy]
    """Gives another node's copy, by serial number and rank."""

    def copies(
        self, serial: int, rank: int, holders: Sequence[str], spread: int = 0
    ) -> list[PartCopy]:
        """Return the copies of a part, in the order in which to try them."""
        stores = {self.node: self.store, BACKUP: self.backup}
        return [
            LocalCopy(holder, store.part(serial, rank))
            if (store := stores.get(holder))
            else self.remote_copy(holder, serial, rank)
            for holder in plan.nearest_first(holders, self.node, spread)
        ]


class _Save(NamedTuple):
    name: str
    marked: float
    pinned: Pinned


class CopyWorker:
    """Orders come on several threads. `on_start` is called once, with the `Start`."""

    def __init__(self, site: Site, team: Team, on_start: Callable[[orders.Start], None]) -> None:
        self.team = team
        self.started: orders.Start | None = None
        self.own_markers: dict[str, float] = {}
        """When each name was last marked on this node."""
        self._site, self._store, self._on_start = site, site.store, on_start
        self._work = WorkFolder(site.store)
        self._rank = team.rank_of(site.node)
        self._saves: dict[int, _Save] = {}
        self._last_save_bytes = 0
        self._set_aside: list[str] = []
        self._copying = threading.Lock()
        """An order whose answer was lost is given again, and may still be under way."""
        self._busy = threading.Condition()
        self._orders_under_way = 0
        self._ended = False

    def obey(self, order: Order, dated: float) -> Reply:
        try:
            if isinstance(order, orders.BackUp):  # A shared folder may hang, so none waits for it.
                return self._back_up(order)
            copies = isinstance(order, orders.Fetch | orders.Seal | orders.Hold)
            with self._under_way(), self._copying if copies else nullcontext():
                return self._carry_out(order, dated) or Done()
        except NodeAgentError as error:
            return Failed(error.message, passing=isinstance(error, UnavailableError))
        except OSError as error:
            return Failed(f"{error.filename or self._store.folder}: {error.strerror}")

    def end(self) -> None:
        """Cancel what is under way, wait for it to stop, and refuse all later orders."""
        with self._busy:
            self._ended = True
            self._busy.wait_for(lambda: not self._orders_under_way)

    def _carry_out(self, order: Order, dated: float) -> Reply | None:  # noqa: C901
        match order:
            case orders.ListHoldings():
                return orders.Surveyed(self._store.inventory(), str(self._store.folder))
            case orders.Fetch():
                return self._fetch(order)
            case orders.Start():
                return self._start(order)
            case orders.Pin():
                return self._pin(order, dated)
            case orders.Seal():
                self._seal(order.serial)
            case orders.Hold():
                return self._hold(order, self._store, self._transfer(keeping=True))
            case orders.Commit():
                self._store.record(order.checkpoint, self._rank)
            case orders.Prune():
                self._store.record(order.newest, self._rank)
                self._store.prune(order.newest, order.spared, fresh=order.fresh)
            case orders.Drop():
                self._saves.pop(order.serial, None)
                self._store.drop_uncommitted([order.serial])
            case orders.Tidy():
                self.own_markers.pop(order.name, None)
                self._work.discard_unless_changed(order.name, dated + orders.TICK_SECONDS)
                self._store.empty_trash()
            case _:
                assert_never(order)
        return None

    def _fetch(self, order: orders.Fetch) -> Copied:
        checkpoint, transfer = order.checkpoint, self._transfer(keeping=False)
        if self.started:
            raise CheckpointError("the program has started already")
        ranks = [rank for rank in order.holders if order.layout == "all" or rank == self._rank]
        # Each node begins with its own part, and so with another holder than the rest.
        ranks.sort(key=lambda rank: (rank < (self._rank or 0), rank))
        parts: dict[int, Manifest] = {}
        files: dict[str, File] = {}
        for rank in ranks:
            copies = self._copies(checkpoint, rank, order.holders)
            if not (found := transfer.manifest(copies, checkpoint.name)):
                return _outcome(transfer, [rank])
            # Files that are in an earlier part need no memory, and no second fetch.
            new = tuple(file for file in found.files if files.setdefault(file.path, file) is file)
            others = tuple(file for file in found.files if files[file.path].xxh128 != file.xxh128)
            parts[rank] = Manifest(new + others, found.folders)
        if clash := find_clash(sorted(parts.items())):
            return Copied(clash=clash)
        folders = {folder for part in parts.values() for folder in part.folders}
        self._work.prepare(checkpoint.name, files, folders)
        for rank, part in parts.items():
            lacking = transfer.lacking(self._work.path, part.files)
            if (size := sum(file.size for file in lacking)) > self._store.free_bytes():
                self._set_aside += self._work.clear(checkpoint.name)
                self._work.make_room(size)
            make_folders(self._work.path, part)
            copies = self._copies(checkpoint, rank, order.holders)
            if transfer.fetch(self._work.path, lacking, copies):
                return _outcome(transfer, [rank])
            stamp = _borrowed(checkpoint) + (rank == self._rank)
            for file in part.files:
                os.utime(f"{self._work.path}/{file.path}", (stamp, stamp))
        return _outcome(transfer, [])

    def _start(self, order: orders.Start) -> orders.SetAside:
        if not self.started:
            if not order.fault:
                self._ready_folder(order.checkpoint)
            self.started = order
            self._on_start(order)
        return orders.SetAside(tuple(self._set_aside[:MOST_NAMES_TOLD]))

    def _ready_folder(self, resumed: Checkpoint | None) -> None:
        self._set_aside += self._work.clear(resumed.name if resumed else None)
        if resumed:
            self._work.make_room(resumed.bytes // len(resumed.parts))  # For the next save.
            self._work.mark(resumed.name)
        self._site.markers.take()

    def _pin(self, order: orders.Pin, dated: float) -> orders.PinnedFiles:
        name, marked = order.name, dated + orders.TICK_SECONDS
        if order.marked_on == self._site.node:
            marked = min(self.own_markers.get(name, marked), marked)
        resumed = self.started.checkpoint if self.started else None
        borrowed = _borrowed(resumed) if resumed and resumed.name == name else None
        if not self._work.has(name):
            if self._site.markers.may_have_lost(name, marked):
                raise CheckpointError("it was removed too soon")
            return orders.PinnedFiles(Pinned(), as_restored=borrowed is not None)
        remove(links := self._store.pinned(order.serial))
        pinned = self._work.pin(name, marked, links, borrowed)
        self._saves[order.serial] = _Save(name, marked, pinned)
        self._last_save_bytes = pinned.bytes
        untouched = borrowed is not None and self._work.has_only_times(
            name, (borrowed, borrowed + 1)
        )
        return orders.PinnedFiles(pinned, as_restored=untouched)

    def _seal(self, serial: int) -> None:
        if self._rank is not None and (self._store.part(serial, self._rank) / MANIFEST).exists():
            return
        if self._rank is None or not (save := self._saves.pop(serial, None)):
            raise CheckpointError("nothing of it is pinned")
        links, files = self._store.pinned(serial), self._store.part(serial, self._rank) / FILES
        self._make_room(save.pinned.bytes, serial)
        manifest = copy_pinned(links, save.name, files, self._transfer(keeping=True))
        if summarize(links, save.name, save.marked) != save.pinned:
            raise CheckpointError("a file changed after its marker")
        self._store.seal(serial, self._rank, manifest)
        remove(links)

    def _back_up(self, order: orders.BackUp) -> Copied:
        if not (store := self._site.backup):
            raise CheckpointError("checkpoints.backup_dir is not set")

        def copy(on_progress: Callable[[int], None]) -> Copied:
            def on_bytes(count: int) -> None:
                self._check_not_ended()
                on_progress(count)

            make_private(store.folder)
            return self._hold(order, store, Transfer(on_bytes, keeping=True))

        return backup.unless_stalled(copy)

    def _hold(self, order: orders.Hold, store: CheckpointStore, transfer: Transfer) -> Copied:
        lost = []
        for rank in order.wanted.get(self._site.node, ()):
            part = store.part(order.checkpoint.serial, rank)
            try:
                if not self._hold_part(order, rank, store, transfer):
                    lost.append(rank)
            finally:
                if not (part / MANIFEST).exists():
                    remove(part)
        return _outcome(transfer, lost)

    def _hold_part(
        self, order: orders.Hold, rank: int, store: CheckpointStore, transfer: Transfer
    ) -> bool:
        checkpoint = order.checkpoint
        files = store.part(checkpoint.serial, rank) / FILES
        copies = self._copies(checkpoint, rank, order.holders)
        if not (manifest := transfer.manifest(copies, checkpoint.name)):
            return False
        lacking = transfer.lacking(files, manifest.files)
        if store is self._store and lacking:
            self._make_room(sum(file.size for file in lacking), checkpoint.serial)
        make_folders(files, manifest)
        restored: set[str] = set()
        if self.started and self.started.checkpoint == checkpoint:
            transfer.take(files, read_files(self._work.path, lacking), restored)
        if transfer.fetch(files, [file for file in lacking if file.path not in restored], copies):
            return False
        store.seal(checkpoint.serial, rank, manifest)
        return True

    def _make_room(self, size: int, serial: int) -> None:
        """Raise unless a copy of this size leaves room for the program's next save."""
        store, needed = self._store, size + self._last_save_bytes
        if store.free_bytes() < needed:
            store.drop_uncommitted([each for each in store.serials() if each < serial])
        self._work.make_room(needed)
        if (free := store.free_bytes()) < needed:
            raise CheckpointError(
                f"the disk is too full: a copy and the program's next save need "
                f"{-(-needed // MIB)} MiB, and {store.folder} has {free // MIB} MiB free"
            )

    def _copies(self, checkpoint: Checkpoint, rank: int, holders: Holders) -> list[PartCopy]:
        return self._site.copies(checkpoint.serial, rank, holders.get(rank, ()), self._rank or 0)

    def _transfer(self, *, keeping: bool) -> Transfer:
        return Transfer(lambda _: self._check_not_ended(), keeping=keeping)

    def _check_not_ended(self) -> None:
        if self._ended:
            raise CheckpointError("the next attempt has begun")

    @contextmanager
    def _under_way(self) -> Iterator[None]:
        with self._busy:
            self._check_not_ended()
            self._orders_under_way += 1
        try:
            yield
        finally:
            with self._busy:
                self._orders_under_way -= 1
                self._busy.notify_all()


def _borrowed(checkpoint: Checkpoint) -> int:
    """Return the time that restored files are given if another rank wrote them.

    If the program saves under the same name again, they are no part of what this rank wrote.
    """
    return max(int(checkpoint.time) - 2, 0)


def _outcome(transfer: Transfer, lost: Sequence[int]) -> Copied:
    """A part is lost only if every holder has answered."""
    for holder, why in transfer.unreachable.items() if lost else ():
        raise UnavailableError(f"{holder} cannot be reached: {why}")
    return Copied(tuple(lost), transfer.damaged)
