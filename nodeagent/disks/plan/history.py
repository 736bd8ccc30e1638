"""Judges each disk by its past as well as by its looks, and brings its record up to date."""

from collections.abc import Collection

from msgspec.structs import replace

from nodeagent.disks.facts import EMPTY, DiskRecord, Fill, Findings, Seen


def was_restarted(disks: Collection[Findings]) -> bool:
    """Whether the cloud has given the machine new disks, as after a stop and start.

    They come under new serials, or under the old names with no trace of what they held.
    """
    if known := [it for it in disks if it.record.seen or it.record.raw_uuid or it.record.erasing]:
        lost = [it for it in known if _has_lost_its_data(it)]
        # Noise that changed while its disk waited for others may be ciphertext.
        unchanged = all(it.record.fingerprint in (None, it.contents.fingerprint) for it in lost)
        return bool(lost) and unchanged and all(map(_looks_new, known))
    return bool(disks) and not any(disk.shows_our_work for disk in disks)


def sign_of_lost_records(disks: Collection[Findings]) -> str | None:
    if any(disk.shows_our_work and not disk.record.seen for disk in disks):
        return "a disk beside it was set up in a run of which there is no record"
    return None


def with_history(
    disk: Findings, *, restarted: bool = False, missed_boot: str | None = None
) -> Findings:
    """Return the findings with an updated record, and with noise ruled out where it is in doubt."""
    record = disk.record
    if disk.error or disk.conflict:
        return disk
    if record.raw_uuid:
        return replace(disk, record=replace(record, erasing=record.erasing and not restarted))
    # Noise in the place of our data is as likely to be ciphertext, unless all disks are new.
    emptied = _has_lost_its_data(disk) and disk.contents.whole in EMPTY
    if emptied or (restarted and _looks_new(disk)):
        record = DiskRecord(record.index, wiped=record.wiped)
    doubt = _doubt_about_noise(replace(disk, record=record), missed_boot)
    if disk.signatures or disk.contents.whole == Fill.DATA:
        seen = Seen.DATA
    elif disk.contents.whole == Fill.NOISE and (doubt or Fill.NOISE not in disk.blank_fills):
        seen = Seen.NOISE
    else:
        seen = Seen.BLANK
    fingerprint = disk.contents.fingerprint if seen == Seen.BLANK else None
    record = replace(
        record, seen=seen, fingerprint=fingerprint, used=record.used or bool(disk.uses)
    )
    fills = disk.blank_fills - {Fill.NOISE} if doubt else disk.blank_fills
    return replace(disk, record=record, doubt=doubt, blank_fills=fills)


def record_while_waiting(before: DiskRecord, disk: Findings) -> DiskRecord:
    """The record while other disks are missing. They might tell otherwise, so it clears nothing."""
    if before.seen == Seen.DATA and before.fingerprint is None:
        return replace(before, fingerprint=disk.contents.fingerprint)
    return before if before.seen or before.erasing or disk.record.raw_uuid else disk.record


def _doubt_about_noise(disk: Findings, missed_boot: str | None) -> str | None:
    record, contents = disk.record, disk.contents
    if contents.whole != Fill.NOISE or Fill.NOISE not in disk.blank_fills:
        return None
    if record.seen == Seen.BLANK and contents.fingerprint == record.fingerprint:
        # A killed run's own writes are counted too.
        begun = contents.stamp and contents.stamp.uuid == record.format_intent
        return None if begun else disk.doubt or missed_boot
    if record.seen == Seen.BLANK:
        return "it has been written to since it was last blank"
    if record.seen:
        return "it has held data before"
    return disk.doubt or missed_boot


def _has_lost_its_data(disk: Findings) -> bool:
    record = disk.record
    held_data = record.seen in (Seen.DATA, Seen.NOISE) and not (record.raw_uuid or record.erasing)
    still_noise = record.seen == Seen.NOISE and disk.contents.whole == Fill.NOISE
    return held_data and _looks_new(disk) and not still_noise


def _looks_new(disk: Findings) -> bool:
    if disk.error or disk.signatures or disk.contents.stamp:
        return False
    unwritten = disk.contents.whole == Fill.NOISE and Fill.NOISE in disk.blank_fills
    return disk.contents.whole in EMPTY or (unwritten and not disk.doubt)
