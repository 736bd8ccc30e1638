"""What the checks remember during a boot, so that every process reaches the same verdict.

Times are those of `time.monotonic`, which all processes share and no one can set.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from nodeagent import state

FILE = state.RUNTIME_DIR / "checks/baselines.json"
FORMAT_VERSION = 1
MINUTE, HOUR = 60, 3600
# What a device gives for a counter that it cannot read.
ALL_ONES = (2**32 - 1, 2**64 - 1)

LinkState = Literal["up", "starting", "off", "down", "gone"]


class Limit(NamedTuple):
    """So many errors at once, and as many again in each span of so many seconds."""

    errors: int = 0
    seconds: float = HOUR


class Counter(Struct, frozen=True, omit_defaults=True):
    """A counter of errors, followed with a leaky bucket."""

    value: int
    level: float = 0
    exceeded_at: float | None = None

    def after(self, value: int | None, limit: Limit, elapsed: float, now: float) -> "Counter":
        """A counter that falls was reset or has wrapped, and is followed from where it is."""
        if value is None or value in ALL_ONES:
            value = self.value
        rise = max(value - self.value, 0)
        level = max(self.level + rise - limit.errors * elapsed / limit.seconds, 0)
        if level > limit.errors:
            return Counter(value, exceeded_at=now)
        return Counter(value, level, self.exceeded_at)


class KnownPort(Struct, frozen=True, omit_defaults=True):
    """A port that has been up in this boot."""

    name: str
    pci_address: str | None
    model: str
    """The same for ports that can be compared."""
    state: LinkState
    changed_at: float
    gbps: float | None = None
    best_gbps: float | None = None
    drops_seen: tuple[float, ...] = ()
    drops_counted: tuple[float, ...] = ()
    link_downed: int | None = None
    counters: dict[str, Counter] = {}
    ethernet: bool = False
    has_interface: bool = False
    for_management: bool = False
    """It carries the default route, or only speeds up a virtual interface, as on Azure."""


class Baselines(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    ports: dict[str, KnownPort] = {}
    """By the adapter's place in sysfs and the port's number, since udev may rename it."""
    memory_controllers: dict[str, Counter] = {}
    counted_at: float = 0
    """When the ports' counters were last read."""
    reports: dict[str, dict[str, int]] = {}
    """For each rule on the kernel log and each subject, the sequence number of its last record."""
    cleared_through: int = -1
    """The last record that `clear-faults` has answered."""
    low_on_space: tuple[str, ...] = ()
    awaited_ports: dict[str, KnownPort] | None = None
    """Those that were up in an earlier boot, and not yet in this one. None until the first look."""
