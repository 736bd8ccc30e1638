"""Turns what was observed on a node into what it advertises."""

import os
import time
from collections.abc import Mapping, Sequence

from msgspec import Struct

from nodeagent.accelerators.offer import Offer, offer
from nodeagent.health import history
from nodeagent.health.evaluate import Observations, evaluate
from nodeagent.jobs.devices import with_xla_devices
from nodeagent.model.condition import Condition, Health
from nodeagent.model.device import Device
from nodeagent.model.fitness import Fitness
from nodeagent.model.node import Advertisement
from nodeagent.settings import Settings

CPU = Device("CPU", 0)


class Description(Struct, frozen=True):
    """An advertisement, with the scans behind it. Those also hold what is not advertised."""

    observed: Observations
    offer: Offer
    advertisement: Advertisement

    @property
    def fitness(self) -> Fitness:
        """By the machine alone. A drain is the registry's to know."""
        return self.advertisement.fitness


def describe(
    observed: Observations,
    settings: Settings,
    earlier: Sequence[Condition],
    environ: Mapping[str, str] = os.environ,
) -> Description:
    offered = offer(observed.inventory, settings.accelerators, environ)
    fitness = evaluate(observed, offered, settings.accelerators)
    withdrawn = (
        each for each in observed.inventory.accelerators if each.health == Health.UNHEALTHY
    )
    advertisement = Advertisement(
        devices=with_xla_devices([CPU, *offered.devices], settings.frameworks),
        disks=observed.storage.disks,
        scratch_dirs=observed.storage.scratch_dirs,
        mask=offered.mask,
        reasons=fitness.lacking,
        conditions=history.dated(fitness.conditions, earlier, round(time.time(), 3)),
        location=settings.node.location or observed.location,
        withdrawn=tuple(each.pci_address for each in withdrawn),
        facts=dict(observed.facts),
    )
    return Description(observed, offered, advertisement)
