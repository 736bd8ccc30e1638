"""Binds each directory of disks.bind to its copy on an SSD, and accounts for every other copy."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import structlog
from msgspec.structs import replace

from nodeagent import state
from nodeagent.disks.binds import scratch
from nodeagent.disks.binds.copies import CopyStore, name_of, open_private_folder
from nodeagent.disks.binds.plan import (
    BindPlan,
    Copy,
    Directory,
    Keep,
    choose_storage,
    needs_standing,
    plan_directory,
)
from nodeagent.disks.binds.unseen import MountSource
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.deadline import within
from nodeagent.disks.facts import PRIVATE_FOLDER, Ssd, Step
from nodeagent.disks.ledger import Ledger
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.mounts import Mount, MountTable, read_mounts
from nodeagent.disks.probe.openers import (
    mounts_using_folder,
    namespaces,
    process_names,
    processes_using_folder,
)
from nodeagent.disks.report import DISK_ERRORS, DiskResult, PathResult, outcome_of, reason_for
from nodeagent.model.condition import Condition
from nodeagent.settings.disks import DiskSettings

log = structlog.get_logger()

T = TypeVar("T")

# A directory takes fewer programs than this, each with its own deadline.
MOST_PROGRAMS = 16


@dataclass
class Binder:
    """The bound directories' part of one run, which follows that of the disks."""

    settings: DiskSettings
    ledger: Ledger
    dry_run: bool
    progress: Callable[[str, Step | None], None]
    first_index: int
    """That of the disk on which a new directory belongs."""
    _stores: dict[str, CopyStore] = field(default_factory=dict)
    """By the mount point of their filesystem."""
    _opened: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def bind_all(
        self,
        listed: Collection[str],
        choices: Mapping[str, Keep],
        results: Sequence[DiskResult],
        ssds: Sequence[Ssd],
    ) -> tuple[PathResult, ...]:
        mounted = [disk for disk in results if disk.role != "block" and not disk.reasons]
        with self._opened:
            usable = set(filter(self._look_at, {disk.target for disk in mounted}))
            disks = [disk for disk in mounted if disk.target in usable]
            found = (path for store in self._stores.values() for path in store.paths())
            dropped = sorted({*self.ledger.directories(), *found} - {*listed})
            done: list[PathResult] = []
            for path in (*dropped, *listed):
                directory = Directory(
                    path, path in listed, self._holders(path), {}, choices.get(path)
                )
                result = _blocked_by(done, path) or self._settle(directory, disks, ssds)
                self.progress(path, None)
                if directory.listed or result.steps or result.reasons:
                    done.append(result)
            return tuple(done)

    def _holders(self, path: str) -> Collection[int]:
        return self.ledger.directories().get(path, ())

    def _look_at(self, target: str) -> bool:
        """Open a filesystem's copies, if it has any. Returns whether it could be read."""

        def look() -> None:
            mount = read_mounts().at(target)
            if not mount:  # A dry run has only planned it.
                return
            if mount.root == "/" and scratch.sharing_of(Path(target)) == scratch.Sharing.JOBS_ONLY:
                return
            self._open_store(target)

        try:
            within(3 * self.settings.command_timeout, "disks.command_timeout", look)
        except DISK_ERRORS as error:
            log.warning(f"cannot look for bound directories on {target}: {error}")
            return False
        return True

    def _open_store(self, target: str) -> None:
        with self._source(target).top() as top:
            if scratch.holds_copies(top, self.settings, may_write=not self.dry_run):
                self._stores[target] = self._opened.enter_context(
                    CopyStore.opened(top, self.settings)
                )

    def _source(self, target: str, *, for_jobs: bool = False) -> MountSource:
        mount = _mount_at(target)
        number = f"{os.major(mount.number)}:{os.minor(mount.number)}"
        node = f"/dev/{Path('/sys/dev/block', number).resolve().name}"
        make = scratch.for_jobs if for_jobs else scratch.for_the_system
        return make(node, mount.fs_type, DeviceLocks(self.settings))

    def _settle(
        self, directory: Directory, disks: Sequence[DiskResult], ssds: Sequence[Ssd]
    ) -> PathResult:
        path = directory.path
        try:
            directory = replace(directory, copies=self._within(lambda: self._copies(path, disks)))
            storage = choose_storage(directory, disks, self.first_index)
            if isinstance(storage, Condition):
                return _result(path, (), storage)
            plan = self._within(lambda: self._plan(directory, storage))
            indices = {disk.index for disk in disks if disk.target == storage}
            holders = [ssd.identity for ssd in ssds if ssd.index in indices]
            steps = plan.steps if self.dry_run else self._take(plan, directory, storage, holders)
        except DISK_ERRORS as error:
            return _result(path, (), reason_for(error))
        return _result(path, steps, plan.refusal)

    def _copies(self, path: str, disks: Sequence[DiskResult]) -> dict[str, Copy]:
        stores = {target: store for target, store in self._stores.items() if store.has(path)}
        table = read_mounts()
        copies = {
            target: Copy(
                bound=_is_bound(path, target, table),
                written=len(stores) > 1 and store.is_written(path),
                made=store.made(path),
            )
            for target, store in stores.items()
        }
        # What a dry run has not mounted cannot be seen, so there the record is believed.
        unseen = (it for it in disks if self.dry_run and Step.CHECK in it.steps)
        return {it.target: Copy() for it in unseen if it.index in self._holders(path)} | copies

    def _plan(self, directory: Directory, storage: str) -> BindPlan:
        standing = None
        if needs_standing(directory, storage):
            _require_nothing_there(directory.path, read_mounts())
            if store := self._stores.get(storage):
                standing = store.standing(directory.path, thorough=not directory.listed)
        plan = plan_directory(directory, storage, standing)
        if Step.UNMOUNT not in plan.steps and {Step.BIND, Step.MOVE_BACK} & {*plan.steps}:
            _require_free(directory.path)
        mount = read_mounts().at(storage)
        exposed = mount and mount.root == "/" and (directory.listed or plan.refusal)
        return replace(plan, steps=(Step.HIDE, *plan.steps)) if exposed else plan

    def _take(
        self, plan: BindPlan, directory: Directory, storage: str, holders: Collection[str]
    ) -> list[Step]:
        """Carry out a plan, and return the steps that were taken."""
        path, taken = directory.path, []
        still_free = partial(_require_free, path)

        def copy() -> None:
            state.make_folder(Path(path))
            self._stores[storage].copy_in(path, still_free)

        def bind() -> None:
            if directory.keep == Keep.COPY and Step.COPY not in plan.steps:
                self._within(lambda: self._stores[storage].prefer_copy(path))
            self.ledger.move_directory(path, holders)
            self._bind(path, storage)

        # What mounts is not left to a thread, which might come to it after we have given up.
        actions: dict[Step, Callable[[], object]] = {
            Step.HIDE: lambda: self._hide(storage),
            Step.UNMOUNT: lambda: self._unbind(path),
            Step.SET_ASIDE: lambda: self._within(lambda: self._set_aside(path, plan.retired)),
            Step.COPY: lambda: self._within(copy),
            Step.MOVE_BACK: lambda: self._within(
                lambda: self._stores[storage].copy_out(path, still_free)
            ),
            Step.BIND: bind,
        }
        for step in plan.steps:
            self.progress(path, step)
            try:
                actions[step]()
                taken.append(step)
            except DISK_ERRORS as error:
                if step == Step.HIDE and Step.COPY not in plan.steps and read_mounts().at(storage):
                    scratch.warn_exposed(storage, error)
                    continue
                if Step.UNMOUNT in plan.steps and Step.SET_ASIDE not in taken:
                    self._bind(path, storage)
                raise
        if _is_bound(path, storage, read_mounts()):
            self.ledger.move_directory(path, holders)
        elif not plan.refusal:
            self.ledger.move_directory(path, ())
        return taken

    def _hide(self, storage: str) -> None:
        scratch.hide_copies(self._source(storage, for_jobs=True), storage)
        if storage not in self._stores:
            self._open_store(storage)

    def _bind(self, path: str, storage: str) -> None:
        if not _is_bound(path, storage, read_mounts()):
            state.make_folder(Path(path))
            self._source(storage).mount_folder(open_private_folder, name_of(path), path)

    def _unbind(self, path: str) -> None:
        bound, table = _mount_at(path), read_mounts()
        if users := processes_using_folder(path, table):
            raise RefusalError(Code.IN_USE, f"it is in use by {users}")
        DeviceLocks(self.settings).run(["umount", "--no-canonicalize", path])
        keepers = (
            pids[0]
            for seen, pids in namespaces()
            if any(Path(it.root).is_relative_to(bound.root) for it in seen.of(bound.number))
        )
        if users := process_names(keepers):
            raise RefusalError(Code.IN_USE, f"it is also mounted in the namespace of {users}")
        _require_free(path)

    def _set_aside(self, path: str, targets: Collection[str]) -> None:
        for target in targets:
            place, node = self._stores[target].set_aside(path), self._source(target).node
            log.warning(
                f"an old copy of {path} was set aside as {place} on {node}",
                hint=f"To read or remove it, mount {node} on a folder of your own.",
            )

    def _within(self, work: Callable[[], T]) -> T:
        """Give work a deadline for the case that the disk is dead."""
        longest = MOST_PROGRAMS * max(self.settings.copy_timeout, self.settings.command_timeout)
        return within(longest, "disks.copy_timeout", work)


def _result(path: str, steps: Sequence[Step], refusal: Condition | None) -> PathResult:
    reasons = (refusal,) if refusal else ()
    return PathResult(path, outcome_of(steps, reasons), reasons, tuple(steps))


def _blocked_by(earlier: Sequence[PathResult], path: str) -> PathResult | None:
    """The original of a directory is not to be trusted while one around or in it is unsettled."""
    for other in earlier:
        if other.reasons and os.path.commonpath([path, other.path]) in (path, other.path):
            message = f"it overlaps {other.path}, which was refused"
            return _result(path, (), replace(other.reasons[0], message=message))
    return None


def _mount_at(target: str) -> Mount:
    if not (mount := read_mounts().at(target)):
        raise RefusalError(Code.NO_STORAGE, f"{target} is no longer mounted")
    return mount


def _is_bound(path: str, storage: str, table: MountTable) -> bool:
    ssd, mount = table.at(storage), table.at(path)
    copy = f"/{PRIVATE_FOLDER}/{name_of(path)}"
    return bool(ssd and mount and (mount.number, mount.root) == (ssd.number, copy))


def _require_nothing_there(path: str, table: MountTable) -> None:
    if covered := table.under(path):
        message = f"{covered[0].target} already has {covered[0].source} mounted on it"
        raise RefusalError(Code.TARGET_OCCUPIED, message)
    if Path(path).is_symlink() or (Path(path).exists() and not Path(path).is_dir()):
        raise RefusalError(Code.TARGET_OCCUPIED, "it is not a directory")


def _require_free(path: str) -> None:
    table = read_mounts()
    _require_nothing_there(path, table)
    if users := processes_using_folder(path, table) or mounts_using_folder(path, table):
        raise RefusalError(Code.IN_USE, f"it is in use by {users}")
