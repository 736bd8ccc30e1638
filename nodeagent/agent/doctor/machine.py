"""The checks of this machine: its drivers and files."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from nodeagent import config, state
from nodeagent.agent.describe import Description
from nodeagent.agent.doctor.results import ok, problem, warning
from nodeagent.health.evaluate import DELIBERATE
from nodeagent.model.condition import Condition, Health
from nodeagent.registry.connect import registry_url
from nodeagent.registry.credentials import credential_file
from nodeagent.settings import Settings


def driver(description: Description) -> Iterator[Condition]:
    found = description.observed.inventory.accelerators
    affected: defaultdict[Condition, list[str]] = defaultdict(list)
    for each in found:
        for reason in each.reasons:
            if reason.remedy:
                affected[replace(reason, subject=None, since=None)].append(each.pci_address)
    for reason, addresses in affected.items():
        grave = (
            reason.health in (Health.UNAVAILABLE, Health.UNHEALTHY)
            and reason.code not in DELIBERATE
        )
        report = problem if grave else warning
        yield report(f"{', '.join(addresses)}: {reason.message}", reason.remedy)
    lacking = [it for it in description.advertisement.conditions if it.subject == "accelerators"]
    yield from (problem(each.message, each.remedy) for each in lacking)
    if not affected and not lacking:
        yield ok(f"accelerators with a driver: {len(found)}" if found else "no accelerators")


def permissions(settings: Settings) -> Iterator[Condition]:
    """Whoever can write the settings or the state decides which disks root formats."""
    state_dir = Path(settings.node.state_dir)
    guarded = [config.MAIN_FILE.parent, config.MAIN_FILE, config.DROP_IN_FOLDER, state.RUNTIME_DIR]
    guarded += [*config.DROP_IN_FOLDER.glob("*.toml"), state_dir, *state_dir.glob("*")]
    if registry_file := registry_url(settings).path:
        guarded.append(Path(registry_file))
    secrets = [credential_file(settings.registry, name) for name in ("key_file", "password_file")]
    faults = [
        problem(f"other users can change {path}", f"Run `chmod go-w {path}`.")
        for path in dict.fromkeys([*guarded, *filter(None, secrets)])
        if _open_to_others(path, stat.S_IWGRP | stat.S_IWOTH)
    ]
    faults += [
        warning(f"every user can read {path}", f"Run `chmod o-r {path}`.")
        for path in filter(None, secrets)
        if _open_to_others(path, stat.S_IROTH)
    ]
    yield from faults or [ok("no other user can change the settings, state or secrets")]


def _open_to_others(path: Path, bits: int) -> bool:
    return os.access(path, os.F_OK) and bool(path.stat().st_mode & bits)
