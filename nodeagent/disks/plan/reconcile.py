"""Compares what all the disks hold with what was remembered of them, before any is planned."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.disks.codes import Code
from nodeagent.disks.facts import DiskRecord, Findings, Seen, Ssd, Survey
from nodeagent.disks.plan.history import sign_of_lost_records, was_restarted, with_history
from nodeagent.model.condition import Condition


class Conflict(Struct, frozen=True):
    ssd: Ssd
    message: str
    partner: str | None = None
    """The identity whose record fits what this disk holds."""


class Reconciled(Struct, frozen=True):
    surveys: list[Survey]
    restarted: bool
    """Whether all the disks are new, as after a stop and start."""
    missed_boot: str | None


def reconcile(
    surveys: Sequence[Survey],
    absent: Mapping[str, DiskRecord],
    *,
    missed_boot: str | None = None,
    first_run: bool = True,
    partial: bool = False,
) -> Reconciled:
    """Add each disk's conflict and history. `partial` says that some disks were not surveyed."""
    disks = _disks_in(surveys)
    conflicts = {it.ssd: it.message for it in _conflicts(disks, absent)}
    all_seen = not partial and not any(survey.failure for survey in surveys)
    restarted = all_seen and not conflicts and was_restarted(disks.values())
    if restarted and not first_run:
        missed_boot = None  # That was about the disks before these.
    missed_boot = missed_boot or sign_of_lost_records(disks.values())

    def reconciled(survey: Survey, ssd: Ssd) -> Findings:
        if message := conflicts.get(ssd):
            return replace(disks[ssd], conflict=Condition(Code.MISPLACED, message))
        disk = with_history(
            _apart_from_array(disks[ssd]), restarted=restarted, missed_boot=missed_boot
        )
        disk = replace(disk, uses=disks[ssd].uses)
        holds_data = not disk.error and not disk.is_empty
        # Google's serials do not change, so the other disks are often the only sign of a stop.
        lost_data = (
            restarted and not survey.point.in_place and any(map(_had_filesystem, disks.values()))
        )
        if survey.volume.by_uuid_folder and disk.record.raw_uuid and (holds_data or lost_data):
            return replace(disk, record=replace(disk.record, raw_held_data=True))
        return disk

    judged = [replace(it, disks={ssd: reconciled(it, ssd) for ssd in it.disks}) for it in surveys]
    return Reconciled(judged, restarted, missed_boot)


def records_by_contents(
    surveys: Sequence[Survey], absent: Mapping[str, DiskRecord]
) -> dict[str, DiskRecord]:
    """The records if the disks' present names are right: each history follows its contents."""
    disks = _disks_in(surveys)
    records = {ssd.identity: disk.record for ssd, disk in disks.items()} | dict(absent)
    for _ in disks:
        disks = {ssd: replace(disk, record=records[ssd.identity]) for ssd, disk in disks.items()}
        conflicts = list(_conflicts(disks, {key: records[key] for key in absent}))
        if not conflicts:
            break
        first = next((it for it in conflicts if it.partner), conflicts[0])
        key, own = first.ssd.identity, records[first.ssd.identity]
        if first.partner:
            other = records[first.partner]
            records[key] = replace(other, index=own.index)
            records[first.partner] = replace(own, index=other.index)
        else:
            records[key] = DiskRecord(own.index, seen=Seen.DATA)
    return records


def _disks_in(surveys: Sequence[Survey]) -> dict[Ssd, Findings]:
    return {ssd: disk for survey in surveys for ssd, disk in survey.disks.items()}


def _apart_from_array(disk: Findings) -> Findings:
    """Being held by our own array is no use that must be remembered."""
    return replace(disk, uses=()) if disk.array_uuid else disk


def _had_filesystem(disk: Findings) -> bool:
    return disk.record.had_filesystem and not disk.record.raw_uuid


def _conflicts(
    disks: Mapping[Ssd, Findings], absent: Mapping[str, DiskRecord]
) -> Iterator[Conflict]:
    for ssd, disk in disks.items():
        held = disk.content_uuid
        if not held or held == _expected(disk.record):
            continue
        found = f"expected {_describe(disk.record)} on {ssd.device}, but found {held}"
        others = {other: it for other, it in disks.items() if other != ssd}
        homes = {other: it for other, it in others.items() if _expected(it.record) == held}
        # The members of an array share one UUID, so one that is in place vouches for no other.
        owners = [other for other, it in homes.items() if it.content_uuid != held]
        if homes and not owners and held not in map(_expected, absent.values()):
            continue  # It is a copy, and the original is in its place.
        if not owners and disk.record.raw_uuid:
            owners = [other for other, it in others.items() if _may_have_lost(it, disk)]
            if _is_our_work(disk):
                found += ", which nodeagent made"
                yield Conflict(ssd, found)
        for owner in owners:
            yield Conflict(ssd, f"{found}, which belongs on {owner.name}", owner.identity)
            expected = _describe(others[owner].record)
            message = f"expected {expected} on {owner.device}, but {ssd.name} holds it"
            yield Conflict(owner, message, ssd.identity)
        for key, record in absent.items():
            if doubt := _doubt_about_absent(disk, record):
                yield Conflict(ssd, f"{found}, {doubt}", key)
                break


def _doubt_about_absent(disk: Findings, absent: DiskRecord) -> str | None:
    """A disk with a record of its own may have taken the name of one that seems to be missing."""
    known = disk.record.raw_uuid or _expected(disk.record)
    if known and _expected(absent) == disk.content_uuid:
        return f"which belongs on the missing ssd{absent.index}"
    if absent.raw_uuid and _expected(disk.record):
        return f"while the raw disk ssd{absent.index} is missing"
    return None


def _expected(record: DiskRecord) -> str | None:
    return None if record.raw_uuid else record.content_uuid


def _describe(record: DiskRecord) -> str:
    if record.raw_uuid:
        return "raw data"
    return _expected(record) or ("a filesystem" if record.had_filesystem else "nothing")


def _is_our_work(disk: Findings) -> bool:
    """A filesystem that fills up overwrites its stamp, so the record counts too."""
    return disk.shows_our_work or disk.content_uuid == disk.record.content_uuid


def _may_have_lost(disk: Findings, holder: Findings) -> bool:
    """The records of release 0.1.0 say that a disk had a filesystem, but not which."""
    record = disk.record
    unnamed = record.had_filesystem and not record.content_uuid and not record.raw_uuid
    still_its_own = disk.contents.stamp or disk.array_uuid
    if not unnamed or still_its_own or disk.error:
        return False
    # A raw disk's user may have made a filesystem on it.
    return not disk.filesystem or _is_our_work(holder)
