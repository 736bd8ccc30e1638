"""What must outlast a reboot: a machine's failed checks, and the parts that it had."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from nodeagent import state
from nodeagent.accelerators.memory import KnownAccelerator
from nodeagent.hardware.facts import machine_type
from nodeagent.hardware.machine import Machine, this_machine
from nodeagent.hardware.source import LiveSource
from nodeagent.health.checks.baselines import KnownPort
from nodeagent.health.checks.results import CheckResult

FORMAT_VERSION = 1


class LastingHealth(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    machine: Machine | None = None
    machine_type: str | None = None
    failures: dict[str, CheckResult] = {}
    """The last failure of each slow check that has not passed since."""
    accelerators: tuple[KnownAccelerator, ...] = ()
    ports: dict[str, KnownPort] = {}


class LastingFile(state.SharedFile[LastingHealth]):
    """Reads as empty on a clone, and as if it knew of no parts on an instance that was resized."""

    def __init__(self, state_dir: str, root: str = "") -> None:
        self._here = LastingHealth(
            machine=this_machine(root), machine_type=machine_type(LiveSource(root))
        )
        super().__init__(str(Path(f"{root}{state_dir}", "health.json")), self._here, FORMAT_VERSION)

    def _load(self) -> LastingHealth:
        found, here = super()._load(), self._here
        if found.machine and here.machine and found.machine.differs_from(here.machine):
            return here
        if found.machine_type != here.machine_type:
            return replace(here, failures=found.failures)
        return found
