"""Matches disks against the rules of disks.match and disks.exclude."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePath

from nodeagent.disks.discover.devices import BY_ID
from nodeagent.disks.facts import BlockDevice
from nodeagent.settings.disks import MatchRule


def fits(device: BlockDevice, rule: MatchRule) -> bool:
    """Whether the disk meets all of the rule's conditions."""
    return (
        (not rule.by_id or bool(fitting_links(device, rule)))
        and (not rule.model or _matches(device.model or "", rule.model))
        and (not rule.serial or _has_serial(device, rule.serial))
        and device.size_bytes in rule.sizes
    )


def fitting_links(device: BlockDevice, rule: MatchRule) -> list[str]:
    pattern = (rule.by_id or "*").strip().removeprefix(f"{BY_ID}/")
    return [link for link in device.links if _matches(PurePath(link).name, pattern)]


def _has_serial(device: BlockDevice, pattern: str) -> bool:
    """A drive's serial fits all its namespaces. Without one in sight, udev's links end in it."""
    if device.serial:
        drive = device.serial.removesuffix(f"_{device.namespace}")
        return _matches(device.serial, pattern) or _matches(drive, pattern)
    names = [PurePath(link).name for link in device.links]
    drives = [re.sub(r"(_\d{1,3}|-ns-\d+)$", "", name) for name in names]
    endings = (pattern, f"*_{pattern.strip()}")
    return any(_matches(name, ending) for name in names + drives for ending in endings)


def _matches(text: str, pattern: str) -> bool:
    """A glob that ignores letter case, and udev's habit of writing spaces as underscores."""
    text, pattern = ("_".join(words.lower().split()) for words in (text, pattern))
    return fnmatchcase(text, pattern)
