"""What the agent remembers of disks across boots, and the lock that lets one run change it."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta, Struct, structs

from nodeagent import state
from nodeagent.disks.deadline import flock_within
from nodeagent.errors import UnavailableError

FORMAT_VERSION = 1
IF_DAMAGED = (
    "Restore it. It is all that marks a raw disk as someone's across boots, "
    "so before you move it away, make sure that disks.block or disks.spec covers each raw disk."
)

# A UUID goes into paths and commands.
Uuid = Annotated[str, Meta(pattern=r"^[0-9a-fA-F-]{36}$")]


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    index: Annotated[int, Meta(ge=0)] | None = None
    raw_uuid: Uuid | None = None
    """Set once the disk has been handed out raw. It names the disk in the by-uuid layout."""
    raw_held_data: bool = False
    """Finding the raw disk blank would mean that it was wiped."""
    had_filesystem: bool = False
    bare_array: bool = False
    """It was the only disk for RAID 0, so it holds the array's filesystem by itself."""
    wiped: bool = False
    """Voids the disk's line in the Kubernetes script's map."""
    format_intent: Uuid | None = None
    array_intent: Uuid | None = None


class _File(Struct, frozen=True):
    format_version: int
    disks: dict[str, Record]


class Ledger:
    """Records by identity.

    Under `locked`, an update is durable when it returns, and threads share the writes. Otherwise
    it stays in memory, which is what a dry run needs.
    """

    def __init__(self, state_dir: str, *, durable: bool = False) -> None:
        self._durable = durable
        self._path = Path(state_dir, "disks.json")
        stored = state.load(self._path, _File, format_version=FORMAT_VERSION, remedy=IF_DAMAGED)
        self._saved = self._records = stored.disks if stored else {}
        self._changing = threading.Lock()
        self._saving = threading.Lock()

    @classmethod
    @contextlib.contextmanager
    def locked(cls, state_dir: str, timeout: float) -> Iterator[Self]:
        """Wait for any other run to end, then read the ledger."""
        state.make_folder(Path(state_dir))
        descriptor = os.open(Path(state_dir, "disks.lock"), os.O_CREAT | os.O_RDWR, 0o600)
        try:
            if not flock_within(descriptor, timeout):
                raise UnavailableError(
                    f"another nodeagent has been working on the disks for {timeout:g} s",
                    hint="Try again when it has finished.",
                )
            yield cls(state_dir, durable=True)
        finally:
            os.close(descriptor)

    def __getitem__(self, identity: str) -> Record:
        return self._records.get(identity, Record())

    @property
    def indices(self) -> dict[str, int]:
        records = self._records.items()
        return {identity: record.index for identity, record in records if record.index is not None}

    def update(self, *identities: str, **changes: Any) -> None:
        self._apply(dict.fromkeys(identities, changes))

    def forget_contents(self, identity: str) -> None:
        self.update(identity, **structs.asdict(Record(self[identity].index, wiped=True)))

    def remember_indices(self, indices: Mapping[str, int]) -> None:
        """Record these, and take them from the disks that had them before."""
        taken = set(indices.values())
        displaced = {identity: None for identity, index in self.indices.items() if index in taken}
        self._apply({key: {"index": index} for key, index in {**displaced, **indices}.items()})

    def _apply(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        with self._changing:
            changed = {key: structs.replace(self[key], **changes[key]) for key in changes}
            merged = self._records | changed
            self._records = {key: record for key, record in merged.items() if record != Record()}
        if not self._durable:
            return
        with self._saving:
            # Whoever wrote while we waited has probably saved our change too.
            if any(self._saved.get(key, Record()) != record for key, record in changed.items()):
                records = self._records
                state.save(self._path, _File(FORMAT_VERSION, records))
                self._saved = records
