"""What all the volumes of one run share, and the one way from a plan to its execution."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from nodeagent.disks.facts import Plan, Step
from nodeagent.disks.ledger import Ledger
from nodeagent.disks.report import DISK_ERRORS, reason_for
from nodeagent.settings.disks import DiskSettings

OnStep = Callable[[str, Step | None], None]
"""Told which step starts on which target, and None when that target is done."""
Actions = Mapping[Step, Callable[[], object]]


@dataclass(frozen=True)
class DiskRun:
    settings: DiskSettings
    ledger: Ledger
    dry_run: bool
    progress: OnStep

    def take(self, plan: Plan, actions: Actions, target: str) -> Plan:
        """Take the steps until one fails, and return what became of them. A dry run stops here."""
        if self.dry_run:
            return plan
        for count, step in enumerate(plan.steps, start=1):
            self.progress(target, step)
            try:
                actions[step]()
            except DISK_ERRORS as error:
                return replace(plan, steps=plan.steps[:count], refusals=(reason_for(error),))
        return plan
