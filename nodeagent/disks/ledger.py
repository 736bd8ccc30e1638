"""The ledger, which keeps each disk's history across boots, and the lock that lets one run write.

A raw disk carries no mark of ours, so only a record protects it. Those records are therefore also
kept in a spare file outside the state folder, and a disk is raw if either file says so.
"""

import contextlib
import os
import threading
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import structlog
from msgspec import Struct
from msgspec.structs import replace

from nodeagent import state
from nodeagent.disks import migration
from nodeagent.disks.deadline import flock_within
from nodeagent.disks.facts import DiskRecord, Seen, layer_identity
from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.hardware.machine import Machine, this_machine

log = structlog.get_logger()

FORMAT_VERSION = 2
LEDGER_FILE = "disks.json"
SPARE_ENDING = "-raw-disks.json"
# Each stop and start leaves the records of the disks that went with it.
MOST_RETIRED = 1024


class _Header(Struct, frozen=True):
    format_version: int


class _LedgerFile(Struct, frozen=True):
    format_version: int
    disks: dict[str, DiskRecord]
    machine: Machine | None = None
    mount_roots: tuple[str, ...] = ()
    missed_boot: str | None = None
    began_without_disks: bool = False


def indices_in(records: Mapping[str, DiskRecord]) -> dict[str, int]:
    return {key: record.index for key, record in records.items() if record.index is not None}


@contextlib.contextmanager
def one_run_at_a_time(state_dir: str, timeout: float) -> Iterator[None]:
    state.make_folder(Path(state_dir))
    # Opened for reading, so that disks can be unmounted when the root filesystem is read-only.
    descriptor = os.open(Path(state_dir, "disks.lock"), os.O_CREAT | os.O_RDONLY, 0o600)
    try:
        if not flock_within(descriptor, timeout):
            raise UnavailableError(
                f"another nodeagent has been working on the disks for {timeout:g} s",
                hint="Try again when it has finished.",
            )
        yield
    finally:
        os.close(descriptor)


class Ledger:
    """The records of disks, arrays and encrypted volumes, by identity.

    Under `locked`, a change is durable when it returns, and threads share the writes. Otherwise
    it stays in memory, which is what a dry run needs.
    """

    def __init__(self, state_dir: str, *, durable: bool = False) -> None:
        self._durable = durable
        self._path = Path(state_dir, LEDGER_FILE)
        self._spare_path = Path(f"{Path(state_dir)}{SPARE_ENDING}")
        self._saved = _load(self._path)
        stored = self._saved or _LedgerFile(FORMAT_VERSION, *migration.read_format_1(self._path))
        self._saved_spare = spare = _load(self._spare_path)
        machine = this_machine()
        if spare and spare.machine and spare.machine.differs_from(machine):
            spare = None
        self.is_foreign = bool(stored.machine and stored.machine.differs_from(machine))
        """Whether another machine wrote it, as when it came with an image."""
        self.missed_boot = None if self.is_foreign else stored.missed_boot
        """The sign that the present disks went through a boot of which there is no record."""
        self.began_without_disks = stored.began_without_disks and not self.is_foreign
        """The machine's first boot was seen, and had no local SSD."""
        self.records = _with_raw_disks(stored.disks, spare.disks if spare else {})
        self.mount_roots = stored.mount_roots
        """Each disks.mount_root that a run has used."""
        # A wipe says nothing of the other disks, and gives no index.
        looks = (it.seen and (it.index is not None or not it.wiped) for it in self.records.values())
        self.is_new = self.is_foreign or not any(looks)
        """Whether it knows of no earlier look at this machine's disks."""
        self._machine = stored.machine
        self._stored_records = stored.disks
        self._changing = threading.Lock()
        self._saving = threading.Lock()

    @classmethod
    @contextlib.contextmanager
    def locked(cls, state_dir: str, timeout: float) -> Iterator[Self]:
        """Wait for any other run to end, then read the ledger."""
        with one_run_at_a_time(state_dir, timeout):
            yield cls(state_dir, durable=True)

    def __getitem__(self, identity: str) -> DiskRecord:
        return self.records.get(identity, DiskRecord())

    def update(self, *identities: str, **changes: Any) -> None:
        """Set these fields in the record of each identity."""
        self.put({key: replace(self[key], **changes) for key in identities})

    def put(self, records: Mapping[str, DiskRecord]) -> None:
        """Replace these records in one write."""
        with self._changing:
            self.records = self.records | dict(records)
        with self._saving:
            # Whoever wrote while we waited has probably saved our change too.
            stored = self._stored_records
            if any(stored.get(key, DiskRecord()) != it for key, it in records.items()):
                self.save()

    def begin_run(self, indices: Mapping[str, int], mount_root: str) -> None:
        """Give out these indices, and take them from the disks that had them. `save` keeps it."""
        if self.is_foreign:
            log.warning(
                f"the disk records in {self._path.parent} were written by another machine",
                hint="Raw disks stay raw. Empty that folder before you make an image.",
            )
            # If such a raw disk is blank it is a new one, and must not share the other's name.
            raw = {key: it for key, it in self.records.items() if it.raw_uuid}
            self.records |= {key: replace(it, raw_held_data=True) for key, it in raw.items()}
        self.retire(
            [
                key
                for key, index in indices_in(self.records).items()
                if key not in indices and (self.is_foreign or index in indices.values())
            ]
        )
        indexed = {key: replace(self[key], index=index) for key, index in indices.items()}
        self.records = _pruned(self.records | indexed)
        self._machine = this_machine()
        self.mount_roots = tuple(dict.fromkeys((*self.mount_roots, mount_root)))

    def retire(self, identities: Collection[str]) -> None:
        """Stop expecting these disks. Their history stays, in case one returns. `save` keeps it."""
        self.drop_directories(identities)
        self.records = self.records | {key: replace(self[key], index=None) for key in identities}

    def note_restart(self, absent: Collection[str]) -> None:
        """Note that the machine has come back with new disks, and so has lost none of these."""
        self.retire(absent)
        # One that is only late may come back new as well. If not, its data will show.
        late = (key for key in absent if self[key].seen == Seen.DATA)
        self.records = self.records | {key: replace(self[key], seen=None) for key in late}

    def note_no_disks(self) -> None:
        """On a first boot, so that disks which come with a larger machine type count as new."""
        if not self.records:
            self._machine, self.began_without_disks = this_machine(), True
            self.save()

    def begin_wipe(self, *identities: str) -> None:
        """Mark these disks as being erased, which has them refused until `end_wipe`."""
        self.update(*identities, erasing=True)

    def end_wipe(self, identity: str) -> None:
        """Clear the history of a disk whose samples now read as zeros."""
        self.drop_directories([identity])
        self.put({identity: DiskRecord(self[identity].index, seen=Seen.BLANK, wiped=True)})

    def directories(self) -> dict[str, tuple[int, ...]]:
        """Each bound directory, and the indices of the disks that hold its live copy."""
        holders: dict[str, tuple[int, ...]] = {}
        for key, index in sorted(indices_in(self.records).items(), key=lambda it: it[1]):
            for path in self[key].directories:
                holders[path] = (*holders.get(path, ()), index)
        return holders

    def move_directory(self, path: str, identities: Collection[str]) -> None:
        """Note that these disks, and no others, hold the live copy of a bound directory."""
        moved = {}
        for key in (*self.records, *identities):
            others = {*self[key].directories} - {path}
            paths = others | {path} if key in identities else others
            moved[key] = replace(self[key], directories=tuple(sorted(paths)))
        self.put(moved)

    def drop_directories(self, identities: Collection[str]) -> None:
        """Note that the copies on these disks are gone. One on an array goes with any member."""
        with self._changing:
            lost = {path for key in identities for path in self[key].directories}
            self.records = {
                key: replace(it, directories=tuple(sorted({*it.directories} - lost)))
                for key, it in self.records.items()
            }

    def save(self) -> None:
        """Write whatever has changed. This also completes a migration from format 1."""
        if not self._durable:
            return
        records = {key: it for key, it in self.records.items() if it != DiskRecord()}
        ledger = _LedgerFile(
            FORMAT_VERSION,
            records,
            self._machine,
            self.mount_roots,
            self.missed_boot,
            self.began_without_disks,
        )
        if ledger != self._saved:
            state.save(self._path, ledger)
            self._saved, self._stored_records = ledger, records
        migration.remove_leftovers(self._path)
        self._save_spare(records)

    def _save_spare(self, records: Mapping[str, DiskRecord]) -> None:
        raw = {
            key: DiskRecord(it.index, raw_uuid=it.raw_uuid, links=it.links)
            for key, it in records.items()
            if it.raw_uuid
        }
        spare = _LedgerFile(FORMAT_VERSION, raw, self._machine)
        if spare == self._saved_spare or not (raw or self._saved_spare):
            return
        try:
            state.save(self._spare_path, spare)
        except NodeAgentError as error:
            # A container may be able to write to the state folder alone.
            if self._saved_spare:
                raise
            log.warning(f"{error.message}, so only the ledger says which disks are raw")
        else:
            self._saved_spare = spare


def _load(path: Path) -> _LedgerFile | None:
    """Read a file of the present format. Returns None if it is missing, or of format 1."""
    remedy = migration.if_damaged(path)
    header = state.load(path, _Header, format_version=FORMAT_VERSION, remedy=remedy)
    if not header or header.format_version < FORMAT_VERSION:
        return None
    return state.load(path, _LedgerFile, format_version=FORMAT_VERSION, remedy=remedy)


def _with_raw_disks(
    records: Mapping[str, DiskRecord], spare: Mapping[str, DiskRecord]
) -> dict[str, DiskRecord]:
    """Add the raw disks that a lost or older ledger lacks."""
    joined, taken = dict(records), indices_in(records).values()
    for key, raw in spare.items():
        record = records.get(key) or DiskRecord(None if raw.index in taken else raw.index)
        if not record.raw_uuid:
            joined[key] = replace(record, raw_uuid=raw.raw_uuid, links=raw.links)
    return joined


def _pruned(records: Mapping[str, DiskRecord]) -> dict[str, DiskRecord]:
    """Drop the oldest retired records past the limit, and those of raw disks last."""
    live = set(indices_in(records))
    for _layer in ("array", "encryption"):
        live |= {layer_identity(it.content_uuid) for key, it in records.items() if key in live}
    retired = sorted(
        (key for key in records if key not in live), key=lambda key: bool(records[key].raw_uuid)
    )
    dropped = set(retired[:-MOST_RETIRED])
    return {key: record for key, record in records.items() if key not in dropped}
