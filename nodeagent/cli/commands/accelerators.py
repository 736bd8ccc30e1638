"""`nodeagent clear-faults`."""

from typing import Annotated

from typer import Argument, Option

from nodeagent.accelerators.faults import shown
from nodeagent.accelerators.scan import scan_accelerators
from nodeagent.accelerators.watch import forget
from nodeagent.cli import output
from nodeagent.cli.options import JsonOption
from nodeagent.disks.status import storage_status
from nodeagent.errors import UsageError
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.settings import Settings
from nodeagent.settings.accelerators import pci_address


def clear_faults(
    settings: Settings,
    addresses: Annotated[
        list[str] | None,
        Argument(
            metavar="PCI_ADDRESS",
            help="The accelerators or NVSwitches. Default: the whole machine.",
        ),
    ] = None,
    with_history: Annotated[
        bool, Option("--history", help="Also forget the faults of earlier boots.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Forget remembered faults, after a repair, and accept the loss of missing parts."""
    named = [_address(text) for text in addresses or ()]
    checks = MachineChecks(settings)
    faults = forget(settings, named, with_history=with_history, also=checks.kernel_log.subscriber)
    cleared = [(each.key[0], shown(each)) for each in faults]
    others = checks.forget(storage_status(settings), scan_accelerators(settings), named)
    if as_json:
        rows = [{"pci_address": at, "reason": reason} for at, reason in cleared]
        output.print_json(cleared=rows, conditions=others)
    elif cleared or others:
        output.show(*(f"Cleared {at}: {reason.message}" for at, reason in cleared))
        output.show(*(f"Cleared {each}" for each in others))
        output.show("The daemon notices at its next scan, or at once on SIGHUP.")
    else:
        output.show("The history is cleared." if with_history else "No faults to clear.")


def _address(text: str) -> str:
    if address := pci_address(text):
        return address
    raise UsageError(
        f"{text!r:.80} is not a PCI address such as 0000:9b:00.0",
        hint="`nodeagent scan` lists them.",
    )
