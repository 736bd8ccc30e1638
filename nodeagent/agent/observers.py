"""The parts of the machine that the daemon watches: when to look at each, and how."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from nodeagent.accelerators.watch import FaultWatch
from nodeagent.agent.event_loop import Callback, EventLoop
from nodeagent.disks.placements import PLACEMENTS_FILE
from nodeagent.disks.status import storage_status
from nodeagent.hardware import facts
from nodeagent.hardware.source import LiveSource
from nodeagent.health import notices
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.health.evaluate import CHECKS, Observations
from nodeagent.model.condition import Health
from nodeagent.settings import Settings
from nodeagent.state import make_folder

ACCELERATOR_SUBSYSTEMS = ("accel", "drm", "kfd", "module", "pci", "vfio")
# A filesystem that turns read-only after an error raises no event.
STORAGE_PERIOD_SECONDS = 5
# Nor does a port that goes down.
CHECKS_PERIOD_SECONDS = 3
# An adapter whose firmware has hung takes a minute to fail each read.
CHECKS_TIMEOUT_SECONDS = 300
# For work that has no deadline of its own, such as reading sysfs.
SLACK_SECONDS = 5
FIRST_RECHECK_SECONDS = 3
RECHECK_GROWTH = 1.5

ObservationUpdate = Callable[[Observations], Observations]


class Observer(Protocol):
    name: str
    period: float
    """Seconds until the next look, if no event calls for one. A look may change it."""
    timeout: float
    """A look that takes longer has hung."""

    def listen(self, loop: EventLoop, trigger: Callback) -> None:
        """Arrange for `trigger` to be called whenever this part may have changed."""

    def configure(self, settings: Settings) -> None:
        """Go by these settings from the next look on."""

    def look(self, known: Observations) -> ObservationUpdate:
        """Runs on the observer's own thread. What it returns runs on the loop's."""


class AcceleratorObserver:
    name = "accelerators"

    def __init__(self, settings: Settings, faults: FaultWatch, *, once: bool = False) -> None:
        self._faults = faults
        self._once = once
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.period: float = settings.service.rescan_interval
        self.timeout: float = settings.accelerators.timeout + SLACK_SECONDS
        self._settings = settings
        self._faults.configure(settings)

    def listen(self, loop: EventLoop, trigger: Callback) -> None:
        loop.on_devices(ACCELERATOR_SUBSYSTEMS, trigger)
        loop.on_readable(self._faults.fileno(), lambda: self._faults.read() and trigger())

    def look(self, known: Observations) -> ObservationUpdate:
        inventory = self._faults.scan()
        period = self._settings.service.rescan_interval
        # No event says that a device has recovered, as when its NVLink fabric comes up.
        if any(each.health != Health.HEALTHY for each in inventory.accelerators):
            changed = inventory != known.inventory
            period = min(FIRST_RECHECK_SECONDS if changed else self.period * RECHECK_GROWTH, period)
        self.period = period
        found = facts.gather(LiveSource(), inventory)

        def update(observed: Observations) -> Observations:
            if not self._once:
                self._faults.follow(inventory)
            return replace(observed, inventory=inventory, facts=found)

        return update


class StorageObserver:
    name = "storage"

    def __init__(self, settings: Settings) -> None:
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.period: float = min(STORAGE_PERIOD_SECONDS, settings.service.rescan_interval)
        self.timeout: float = SLACK_SECONDS
        self._settings = settings

    def listen(self, loop: EventLoop, trigger: Callback) -> None:
        loop.on_devices(("block",), trigger)
        loop.on_mounts(trigger)
        with suppress(OSError):  # For a user other than root, the regular look has to do.
            make_folder(PLACEMENTS_FILE.parent)
        loop.on_file_replaced(PLACEMENTS_FILE.parent, trigger)

    def look(self, known: Observations) -> ObservationUpdate:
        storage = storage_status(self._settings)
        return lambda observed: replace(observed, storage=storage)


class ChecksObserver:
    name = CHECKS

    def __init__(self, settings: Settings, checks: MachineChecks) -> None:
        self._checks = checks
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.period: float = min(CHECKS_PERIOD_SECONDS, settings.service.rescan_interval)
        self.timeout: float = CHECKS_TIMEOUT_SECONDS
        self._checks.configure(settings)

    def listen(self, loop: EventLoop, trigger: Callback) -> None:
        """The regular look is frequent enough, and a flood of messages cannot make it more so."""

    def look(self, known: Observations) -> ObservationUpdate:
        checked = self._checks.look(known.storage, known.inventory)
        noticed = notices.recall()
        return lambda observed: replace(observed, checked=checked, notices=noticed)
