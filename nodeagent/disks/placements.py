"""What this boot's runs of `mount-ssds` did, kept in /run for the daemon and `status`."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from nodeagent import state
from nodeagent.disks import layout
from nodeagent.disks.codes import StorageCode, remedy_for
from nodeagent.disks.discover.devices import device_at, number_at, numbers_above
from nodeagent.disks.mounts import MountTable, read_mounts
from nodeagent.disks.ownership import Places
from nodeagent.disks.report import DiskResult, Outcome, Report
from nodeagent.errors import NodeAgentError
from nodeagent.model.condition import Condition
from nodeagent.model.disk import DiskState
from nodeagent.settings.disks import DiskSettings

PLACEMENTS_FILE = state.RUNTIME_DIR / "disks.json"
# Empty, so that it can be made even when there is no room left for the file above.
UNRECORDED_FILE = state.RUNTIME_DIR / "disks.unrecorded"
FORMAT_VERSION = 1
RUN_AGAIN = "Fix that, then run `nodeagent mount-ssds`."


class BoundDirectory(Struct, frozen=True):
    path: str


class Placements(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    disks: tuple[DiskResult, ...] = ()
    reasons: tuple[Condition, ...] = ()
    directories: tuple[BoundDirectory, ...] = ()
    found: int | None = None
    """How many local SSDs there were, whether or not the layout uses them all."""
    failure: Condition | None = None
    """Set if the last run failed as a whole."""
    missing: tuple[int, ...] = ()
    """The indices of the disks that an earlier run found, and the last one did not."""
    released: tuple[int, ...] = ()
    """The indices of the disks that were unmounted or wiped by hand, and not set up since."""

    @property
    def roots(self) -> list[str]:
        return [str(Path(disk.target).parent) for disk in self.disks if disk.role != "block"]


def load() -> Placements | None:
    return state.load(PLACEMENTS_FILE, Placements, format_version=FORMAT_VERSION)


def load_or_empty() -> Placements:
    with contextlib.suppress(NodeAgentError):  # It only describes, so a new one loses nothing.
        return load() or Placements()
    return Placements()


def record(report: Report, found: int, settings: DiskSettings) -> None:
    before = load_or_empty()
    disks = _disks_after(report, before, layout.places(settings, before.roots))
    after = Placements(
        FORMAT_VERSION,
        disks,
        tuple(_reasons(report)),
        tuple(map(BoundDirectory, layout.directories_to_bind(settings))),
        found,
        missing=report.missing,
        released=tuple(sorted({*before.released} - {disk.index for disk in report.disks})),
    )
    if after != before:
        state.save(PLACEMENTS_FILE, after)
    UNRECORDED_FILE.unlink(missing_ok=True)


def note_released(indices: Collection[int]) -> None:
    """Keep the arrival of another disk from setting these up again."""
    with contextlib.suppress(NodeAgentError):
        if before := load():
            released = tuple(sorted({*before.released, *indices}))
            state.save(PLACEMENTS_FILE, replace(before, released=released))


def forget(indices: Collection[int]) -> None:
    """Take retired disks out of what this boot's runs reported."""
    before = load_or_empty()
    disks = tuple(disk for disk in before.disks if disk.index not in indices)
    missing = tuple(index for index in before.missing if index not in indices)
    if (after := replace(before, disks=disks, missing=missing)) != before:
        state.save(PLACEMENTS_FILE, after)


def _disks_after(report: Report, before: Placements, places: Places) -> tuple[DiskResult, ...]:
    """A disk that has vanished since an earlier run stays on the list."""
    earlier = {disk.index: disk for disk in before.disks}
    kept = {*report.missing, *before.released}
    disks = {it.index: it for it in before.disks if report.shortfall or it.index in kept}
    for disk in report.disks:
        old = earlier.get(disk.index, disk)
        moved = disk.reasons and old.target != disk.target
        if moved and state_of(old, read_mounts(), places) == "ready":
            disks[disk.index] = old  # Asking for another layout broke nothing.
        else:
            # How it got there is left out, so that a run with nothing to do writes nothing.
            disks[disk.index] = replace(disk, outcome=Outcome.UNCHANGED, steps=())
    return tuple(disks[index] for index in sorted(disks))


def _reasons(report: Report) -> Iterator[Condition]:
    if report.shortfall:
        yield replace(report.shortfall, remedy=remedy_for(report.shortfall))
    for directory in report.directories:
        for why in directory.reasons[:1]:
            path, message = directory.path, f"{directory.path}: {why.message}"
            yield Condition(
                StorageCode.DIRECTORY_REFUSED, message, subject=path, remedy=remedy_for(why)
            )


@contextlib.contextmanager
def noting_failure() -> Iterator[None]:
    """A run that fails as a whole must not leave the node looking as if it had no disks."""
    try:
        yield
    except Exception as error:
        hint = error.hint if isinstance(error, NodeAgentError) else None
        failure = Condition(
            StorageCode.FAILED, f"mount-ssds failed: {error}", remedy=hint or RUN_AGAIN
        )
        try:
            state.save(PLACEMENTS_FILE, replace(load_or_empty(), failure=failure))
        except NodeAgentError:
            with contextlib.suppress(OSError):
                state.make_folder(UNRECORDED_FILE.parent)
                UNRECORDED_FILE.touch()
        raise


def state_of(disk: DiskResult, table: MountTable, places: Places) -> DiskState:
    if disk.reasons:
        return "refused"
    if not (device := device_at(disk.path)):
        return "missing"
    if disk.role == "block":
        return "ready" if number_at(disk.target) == device.number else "unmounted"
    mount = table.at(disk.target)
    if not mount or not (
        places.owns(mount, [device.number]) or places.owns(mount, numbers_above(device))
    ):
        return "unmounted"
    try:
        if mount.is_covered():
            return "unmounted"
    except OSError:  # XFS shuts down after an error, and the mount table does not show it.
        return "read-only"
    return "read-only" if mount.read_only else "ready"
