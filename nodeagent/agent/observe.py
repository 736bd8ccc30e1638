"""Looks at this machine once, as the daemon does all the time."""

import os
from collections.abc import Mapping

from nodeagent.accelerators.watch import scan_and_remember
from nodeagent.agent.describe import Description, describe_and_remember
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.settings import Settings


def observe(settings: Settings, environ: Mapping[str, str] = os.environ) -> Description:
    """Return what the machine has and how fit it is. A mask in `environ` narrows its devices."""
    checks = MachineChecks(settings)
    inventory = scan_and_remember(settings, also=checks.kernel_log.subscriber)
    return describe_and_remember(settings, inventory, checks, environ)
