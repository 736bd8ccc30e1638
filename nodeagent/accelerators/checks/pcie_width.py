"""A link that has trained to fewer lanes than its like, or than earlier in this boot.

A card's own maximum proves nothing, as many machines give a card half of its lanes by design.
An idle card lowers its speed, and may lower its width, so a link at the lowest speed is not judged.
"""

from collections.abc import Iterator

from nodeagent.accelerators.checks.results import Finding, Marks, best
from nodeagent.hardware.pcie import Width
from nodeagent.model.condition import Condition, Health

RESEAT = "Reboot. If it stays narrow, have the card reseated or its riser replaced."


def check(width: Width, widest_alike: int, marks: Marks, *, idle: bool) -> Iterator[Finding]:
    if width.current is None:
        return
    yield (so_far := best(marks, "PCIe width", width.current))
    expected = max(so_far.value, min(widest_alike, width.possible or widest_alike))
    if width.current < expected and not idle:
        message = f"its PCIe link has {width.current} lanes, and should have {expected}"
        yield Condition("pcie_link_narrow", message, Health.DEGRADED, remedy=RESEAT)
