"""What is remembered of the accelerators until the next boot, and the file that holds it."""

from collections.abc import Collection, Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from nodeagent import state
from nodeagent.accelerators.checks.results import BEST, Mark
from nodeagent.model.accelerator import Accelerator
from nodeagent.model.condition import Condition, Health

FILE = state.RUNTIME_DIR / "accelerator-faults.json"
FORMAT_VERSION = 1
MOST_MILD_FAULTS = 48


class KnownAccelerator(Struct, frozen=True, kw_only=True):
    """Enough of an accelerator to list it once it has left the bus."""

    pci_address: str
    type: str
    vendor: str
    model: str | None = None
    uuid: str | None = None

    @classmethod
    def of(cls, it: Accelerator) -> "KnownAccelerator":
        return cls(
            pci_address=it.pci_address, type=it.type, vendor=it.vendor, model=it.model, uuid=it.uuid
        )


class AcceleratorFault(KnownAccelerator, frozen=True, kw_only=True):
    """An accelerator's condition that outlasts its evidence."""

    condition: Condition = field(name="finding")
    check: str | None = None
    confirmed: bool = False
    """A scan has seen the device down, so a later one that finds it well ends the fault."""
    from_backlog: bool = False
    """It was logged while nobody watched, and no scan has yet shown whether a reset followed."""

    @property
    def key(self) -> tuple[str, str]:
        return self.pci_address, self.condition.code


class NodeFault(Struct, frozen=True):
    """The fault of a part that is no accelerator, or is not yet known to be one."""

    condition: Condition
    check: str

    @property
    def key(self) -> tuple[str | None, str]:
        return self.condition.subject, self.condition.code


class Memory(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    faults: tuple[AcceleratorFault, ...] = ()
    kernel_sequence: int = -1
    """The last kernel message that gave a fault. Reading it again must not revive that fault."""
    node_faults: tuple[NodeFault, ...] = ()
    seen: tuple[KnownAccelerator, ...] = ()
    """What the last scan found usable."""
    marks: dict[str, dict[str, int]] = {}
    """By PCI address, and then by name."""
    started: float | None = None
    """When this boot's first scan was remembered, which tells it from other boots."""

    def adding(self, new: Iterable[AcceleratorFault | NodeFault]) -> "Memory":
        faults = {each.key: each for each in self.faults}
        node_faults = {each.key: each for each in self.node_faults}
        for each in new:
            if isinstance(each, NodeFault):
                node_faults.setdefault(each.key, each)
            else:
                faults[each.key] = _repeated(faults[each.key], each) if each.key in faults else each
        # A flood of different mild ones must neither slow the next fatal one, nor push one out.
        mild = [key for key, it in faults.items() if it.condition.health != Health.UNHEALTHY]
        for key in mild[:-MOST_MILD_FAULTS]:
            del faults[key]
        return replace(self, faults=(*faults.values(),), node_faults=(*node_faults.values(),))

    def marking(self, new: Iterable[tuple[str, Mark]]) -> "Memory":
        marks = {address: dict(known) for address, known in self.marks.items()}
        for address, (name, value) in new:
            marks.setdefault(address, {})[name] = value
        return replace(self, marks=marks)

    def forgetting(self, addresses: Collection[str]) -> "Memory":
        """Without the faults of these parts, or of all if none is named, and their best so far."""

        def stays(address: str | None) -> bool:
            return bool(addresses) and address not in addresses

        return replace(
            self,
            faults=tuple(each for each in self.faults if stays(each.pci_address)),
            node_faults=tuple(each for each in self.node_faults if stays(each.condition.subject)),
            marks={
                at: {name: n for name, n in marks.items() if stays(at) or not name.startswith(BEST)}
                for at, marks in self.marks.items()
            },
        )


def _repeated(old: AcceleratorFault, new: AcceleratorFault) -> AcceleratorFault:
    """A fault that comes again keeps its start, and gets no milder."""
    milder = old.condition.health == Health.UNHEALTHY != new.condition.health
    if milder or new.from_backlog:
        return old
    return replace(new, condition=replace(new.condition, since=old.condition.since))


class MemoryFile(state.SharedFile[Memory]):
    def __init__(self, root: str = "") -> None:
        super().__init__(f"{root}{FILE}", Memory(), FORMAT_VERSION)

    def merged(self, base: Memory, ours: Memory, theirs: Memory) -> Memory:
        known = {*base.faults, *base.node_faults}
        held: tuple[AcceleratorFault | NodeFault, ...] = (*ours.faults, *ours.node_faults)
        return theirs.adding(each for each in held if each not in known)
