"""Looks at this machine once, through the same observers that the daemon keeps running."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from nodeagent.accelerators.watch import FaultWatch
from nodeagent.agent.describe import Description, describe
from nodeagent.agent.observers import AcceleratorObserver, ChecksObserver, Observer, StorageObserver
from nodeagent.health import history
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.health.evaluate import Observations
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings


@contextlib.contextmanager
def observing(settings: Settings, *, once: bool = False) -> Iterator[list[Observer]]:
    """Yield an observer for each part of the machine. They share one reader of the kernel log."""
    checks = MachineChecks(settings)
    with FaultWatch(settings, also=checks.kernel_log.subscriber) as faults:
        yield [
            AcceleratorObserver(settings, faults, once=once),
            StorageObserver(settings),
            ChecksObserver(settings, checks),
        ]


def first_look(observers: list[Observer]) -> Observations:
    observed = Observations()
    for observer in observers:
        observed = observer.look(observed)(observed)
    return observed


def observe(settings: Settings, environ: Mapping[str, str] = os.environ) -> Description:
    """Return what the machine has and how fit it is. A mask in `environ` narrows its devices.

    Only root can read the kernel log, and only what root sees is remembered.
    """
    with observing(settings, once=True) as observers:
        observed = first_look(observers)
    node = node_name(settings)
    found = describe(observed, settings, history.recall(node), environ)
    history.remember(node, found.advertisement.conditions)
    return found
