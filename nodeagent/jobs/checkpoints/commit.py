"""During an attempt: pins each save at once, and commits the newest as fast as the disks allow."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.checkpoints import backup, orders, plan
from nodeagent.jobs.checkpoints.lead import AttemptOverError, Lead
from nodeagent.jobs.checkpoints.manifest import CheckpointError, Manifest, find_clash
from nodeagent.jobs.checkpoints.plan import BACKUP
from nodeagent.jobs.checkpoints.transfer import Transfer
from nodeagent.jobs.checkpoints.work_folder import Pinned
from nodeagent.model.checkpoint import Checkpoint, check_name, to_ranges


class Marker(NamedTuple):
    name: str
    time: float
    node: str


class Committer:
    """One thread pins, one commits, and one backs up. A save waits for the next stage alone."""

    def __init__(self, lead: Lead) -> None:
        self._lead = lead
        self._changed = threading.Condition()
        self._markers: deque[Marker] = deque()
        self._pinned: Checkpoint | None = None
        self._to_back_up: Checkpoint | None = None
        self._backing_up: Checkpoint | None = None
        self._busy = 0
        self._last_pins: dict[str, dict[str, Pinned]] = {}
        self._pinned_at: dict[str, float] = {}
        self._in_work_folder: dict[str, float] = {}
        self._copies = lead.settings.copies
        self._last_serial = 0
        self._last_warning = ""

    def start(self, resumed: Checkpoint | None, damaged: Collection[str]) -> None:
        lead = self._lead
        self._last_serial = max((*lead.stock.holders, *lead.stock.checkpoints), default=0)
        self._in_work_folder = {resumed.name: time.time()} if resumed else {}
        self._busy += 1
        for work in self._pin_all, lambda: self._commit_all(damaged), self._back_up_all:
            threading.Thread(
                target=self._until_over, args=(work,), name="commit", daemon=True
            ).start()

    def marked(self, marker: Marker) -> None:
        with self._changed:
            self._markers.append(marker)
            self._changed.notify_all()

    def wait_until_idle(self) -> None:
        """Return once every save so far is committed and backed up, or has been given up."""
        with self._changed:
            self._wait_for(
                lambda: not (self._markers or self._pinned or self._to_back_up or self._busy)
            )

    def _until_over(self, work: Callable[[], None]) -> None:
        with suppress(AttemptOverError):
            work()

    def _wait_for(self, condition: Callable[[], object]) -> None:
        while not self._changed.wait_for(condition, 1):
            if self._lead.ended.is_set():
                raise AttemptOverError

    @contextmanager
    def _working(self, what: str) -> Iterator[None]:
        """For work that has counted itself as busy. A failure costs only that work."""
        try:
            yield
        except (NodeAgentError, OSError) as error:
            # One save may be marked by several ranks, or by both the steps of a `touch`.
            if (text := f"{what}: {error}") != self._last_warning:
                self._lead.say("warning", text)
            self._last_warning = text
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    def _pin_all(self) -> None:
        while True:
            with self._changed:
                self._wait_for(lambda: self._markers)
                marker = self._markers.popleft()
                self._busy += 1
            self._last_serial = serial = plan.next_serial([self._last_serial], time.time())
            with self._working(f"checkpoint {marker.name[:100]!r} is not kept"):
                try:
                    self._pin(marker, serial)
                except CheckpointError:
                    self._drop(serial)
                    raise

    def _pin(self, marker: Marker, serial: int) -> None:
        lead, nodes = self._lead, self._lead.team.nodes
        try:
            check_name(marker.name)
        except ValueError as error:
            raise CheckpointError(str(error)) from None
        if marker.time < self._pinned_at.get(marker.name, 0):  # Another rank's marker has served.
            return
        began = time.time()
        replies = lead.order(orders.Pin(serial, marker.name, marker.node), nodes, marker.time)
        answers = {node: it for node, it in replies.items() if isinstance(it, orders.PinnedFiles)}
        pins = {node: it.pinned for node, it in answers.items()}
        if all(it.as_restored for it in answers.values()):
            self._drop(serial)
            return
        if not any(pin.files for pin in pins.values()):
            raise CheckpointError(f"{marker.name}.done was made, but no node has any file of it")
        self._pinned_at[marker.name] = began
        if pins == self._last_pins.get(marker.name):  # Several ranks have marked one save.
            self._drop(serial)
            return
        if marker.name in self._last_pins:
            lead.say("info", f"checkpoint {marker.name} was saved again, and counts as a new one")
        self._last_pins[marker.name] = pins
        writers = to_ranges(
            rank for rank, node in enumerate(nodes) if pins[node].files or pins[node].folders
        )
        size = sum(pin.bytes for pin in pins.values())
        save = Checkpoint(
            serial,
            marker.name,
            lead.lineage,
            lead.settings.layout,
            len(nodes),
            writers,
            size,
            marker.time,
        )
        with self._changed:
            skipped, self._pinned = self._pinned, save
            self._in_work_folder.pop(marker.name, None)
            self._in_work_folder[marker.name] = time.time()
            self._changed.notify_all()
        if skipped:
            lead.say(
                "info",
                f"saves outrun the copying, so {skipped.name} gives way to {save.name}",
            )
            self._drop(skipped.serial)

    def _commit_all(self, damaged: Collection[str]) -> None:
        lead = self._lead
        with self._working("lost copies of checkpoints cannot be made again"):
            self._keepers()
            for serial in lead.stock.holders.keys() - lead.stock.checkpoints.keys():
                self._drop(serial)
            for checkpoint in plan.kept(lead.stock, lead.lineage, lead.settings.keep):
                self._replicate(checkpoint, damaged)
            lead.update_catalog()
        while True:
            with self._changed:
                self._wait_for(lambda: self._pinned)
                save, self._pinned = self._pinned, None
                self._busy += 1
            assert save
            with self._working(f"checkpoint {save.name} is not kept"):
                try:
                    self._prune(self._commit(save))
                except CheckpointError:
                    self._last_pins.pop(save.name, None)  # So that it can be marked again.
                    self._drop(save.serial)
                    raise
                finally:
                    lead.update_catalog()

    def _commit(self, save: Checkpoint) -> Checkpoint:
        lead, began = self._lead, time.monotonic()
        writers = {rank: lead.team.nodes[rank] for rank in save.parts}
        lead.update_catalog(copying=save)
        lead.order(orders.Seal(save.serial), writers.values())
        lead.stock.holders[save.serial] = {rank: [node] for rank, node in writers.items()}
        if save.layout == "all" and (clash := find_clash(self._manifests(save))):
            save = replace(save, clash=clash)
            remedy = 'If each rank is to get its own files back, set checkpoints.layout = "own"'
            lead.say("warning", f"checkpoint {save.name} cannot be restored, as {clash}. {remedy}")
        self._replicate(save, ())
        lead.stock.checkpoints = lead.stock.checkpoints | {save.serial: save}
        lead.say("info", f"committed checkpoint {save.name} in {time.monotonic() - began:.1f} s")
        with self._changed:
            self._to_back_up = save if lead.site.backup else None
            self._changed.notify_all()
        return save

    def _manifests(self, save: Checkpoint) -> Iterator[tuple[int, Manifest]]:
        for rank, holders in self._lead.stock.holders_of(save).items():
            copies = self._lead.site.copies(save.serial, rank, holders)
            if not (found := Transfer(int, keeping=False).manifest(copies, save.name)):
                raise CheckpointError(f"the list of rank {rank}'s files cannot be read")
            yield rank, found

    def _replicate(self, checkpoint: Checkpoint, damaged: Collection[str]) -> None:
        """Bring each part to its number of copies, and then record the checkpoint everywhere."""
        lead, keepers = self._lead, self._keepers()
        holders = lead.stock.holders_of(checkpoint)
        wanted = plan.place(holders, lead.team, keepers, lead.settings.copies)
        for rank, nodes in holders.items():
            for node in keepers.keys() & damaged & {*nodes}:
                wanted.setdefault(node, []).append(rank)
        self._hold(orders.Hold(checkpoint, holders, wanted))
        for node, ranks in wanted.items():
            for rank in ranks:
                holders[rank] = list(dict.fromkeys([*holders[rank], node]))
        lead.stock.holders[checkpoint.serial] = holders
        lead.order(orders.Commit(checkpoint), keepers)

    def _keepers(self) -> dict[str, str]:
        keepers, wanted = self._lead.keepers(), self._lead.settings.copies
        if (count := min(len(keepers), wanted)) < self._copies:
            nodes = f"{count} node{'s' * (count > 1)}"
            self._lead.say(
                "warning", f"checkpoints.copies is {wanted}, but the run has only {nodes}"
            )
        self._copies = count
        return keepers

    def _hold(self, order: orders.Hold) -> None:
        for reply in self._lead.order(order, order.wanted).values():
            if isinstance(reply, orders.Copied) and reply.lost:
                raise CheckpointError(f"no copy of what rank {reply.lost[0]} wrote could be read")

    def _prune(self, newest: Checkpoint) -> None:
        lead = self._lead
        kept = plan.kept(lead.stock, lead.lineage, lead.settings.keep)
        spared = {each.serial for each in (*kept, *filter(None, [self._backing_up]))}
        lead.offer(orders.Prune(newest, tuple(spared), lead.fresh), lead.everyone)
        lead.stock.checkpoints = {each.serial: each for each in kept}
        lead.stock.holders = {k: v for k, v in lead.stock.holders.items() if k in spared}
        with self._changed:
            names = list(self._in_work_folder)
            older = names[: names.index(newest.name)] if newest.name in names else []
            stale = {
                it: self._in_work_folder.pop(it) for it in older if it not in (k.name for k in kept)
            }
        for name, marked in stale.items():
            self._last_pins.pop(name, None)
            self._pinned_at.pop(name, None)
            lead.offer(orders.Tidy(name), lead.team.nodes, marked)

    def _back_up_all(self) -> None:
        lead = self._lead
        while store := lead.site.backup:
            with self._changed:
                self._wait_for(lambda: self._to_back_up)
                save = self._backing_up = self._to_back_up
                self._to_back_up = None
                self._busy += 1
            assert save
            with self._working(f"checkpoint {save.name} is not backed up"):
                holders = lead.stock.holders_of(save)
                self._hold(
                    orders.BackUp(
                        save, holders, {lead.team.nodes[rank]: [rank] for rank in save.parts}
                    )
                )
                backup.commit(store, save, lead.settings.keep, fresh=lead.fresh)
                for nodes in lead.stock.holders.get(save.serial, {}).values():
                    nodes.append(BACKUP)
                lead.update_catalog()
            self._backing_up = None

    def _drop(self, serial: int) -> None:
        self._lead.offer(orders.Drop(serial), self._lead.everyone)
