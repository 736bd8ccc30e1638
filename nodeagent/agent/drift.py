"""Compares each node's facts with those of the other nodes of its kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodeagent.hardware.facts import ACCELERATOR_COUNT, MACHINE, MAIN_ACCELERATOR, MIXED
from nodeagent.model.node import Member, Spare

# Agents of that release do not say which they are.
FIRST_VERSION = "0.1.0"

Facts = Mapping[str, str]


class MachineType(NamedTuple):
    machine: str | None
    """None for an agent that reports no facts."""
    accelerator: str | None

    def __str__(self) -> str:
        return ", ".join(filter(None, self)) or "unknown"


class Difference(NamedTuple):
    fact: str
    usual: str
    node: str
    value: str
    kind: str


class Drift(NamedTuple):
    kinds: dict[str, int]
    """How many nodes there are of each."""
    differences: list[Difference]


def find_drift(nodes: Sequence[Member | Spare]) -> Drift:
    groups: dict[MachineType, dict[str, Facts]] = defaultdict(dict)
    for node in nodes:
        facts = _facts_of(node)
        kind = MachineType(facts.pop(MACHINE, None), facts.pop(MAIN_ACCELERATOR, None))
        groups[kind][node.node] = facts
    for unsure in [kind for kind in groups if kind.machine is None]:
        like = [kind for kind in groups if kind.machine and kind.accelerator == unsure.accelerator]
        if like:
            groups[max(like, key=lambda kind: len(groups[kind]))] |= groups.pop(unsure)
    differences = (each for kind, group in groups.items() for each in _compare(str(kind), group))
    return Drift({str(kind): len(group) for kind, group in groups.items()}, sorted(differences))


def _facts_of(node: Member | Spare) -> dict[str, str]:
    offered = node.advertisement
    return {
        **(offered.facts or _facts_from_devices(node)),
        "agent.version": node.version or FIRST_VERSION,
        "ssd.count": str(sum(disk.state != "missing" for disk in offered.disks)),
    }


def _facts_from_devices(node: Member | Spare) -> Facts:
    """Return what the record of an agent that reports no facts still tells."""
    models = {it.pci_address: it.model for it in node.advertisement.devices if it.pci_address}
    facts = {ACCELERATOR_COUNT: str(len({*models, *node.advertisement.withdrawn}))}
    model = next(filter(None, models.values()), None)
    return facts | {MAIN_ACCELERATOR: model} if model else facts


def _compare(kind: str, group: Mapping[str, Facts]) -> Iterator[Difference]:
    """Yield each value but the commonest. A fact that a node does not report is no difference."""
    nodes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, facts in group.items():
        for fact, value in facts.items():
            nodes[fact][value].append(name)
    for fact, by_value in nodes.items():
        usual = _usual(Counter({value: len(names) for value, names in by_value.items()}))
        for value in by_value.keys() - {usual}:
            yield from (Difference(fact, usual, name, value, kind) for name in by_value[value])


def _usual(counts: Counter[str]) -> str:
    """Return the commonest value. A tie goes to one that is not mixed, then to the highest."""

    def rank(value: str) -> tuple[object, ...]:
        numbers = [int(each) for each in re.findall("[0-9]{1,20}", value)]
        return counts[value], MIXED not in value, numbers, value

    return max(counts, key=rank)
