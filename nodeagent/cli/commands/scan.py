"""`nodeagent scan`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from nodeagent.accelerators.offer import offer
from nodeagent.accelerators.scan import replay, scan_accelerators
from nodeagent.cli import output
from nodeagent.cli.options import JsonOption
from nodeagent.cli.views.accelerators import accelerator_view
from nodeagent.cli.views.scan import ScanRow, ignored_view, ssd_view
from nodeagent.disks.discover.scan import Ignored, scan_disks, warn_about
from nodeagent.disks.facts import Ssd
from nodeagent.hardware import snapshot
from nodeagent.hardware.locality import Locality, locality
from nodeagent.settings import Settings


def scan(
    settings: Settings,
    show_all: Annotated[
        bool, Option("--all", help="Say for every disk why it was or was not chosen.")
    ] = False,
    recording: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Replay what `snapshot` recorded.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the local SSDs and accelerators. Changes nothing and needs no root."""
    if recording:
        recorded = snapshot.load(Path("/dev/stdin") if str(recording) == "-" else recording)
        inventory, ignored = replay(recorded, settings), []
        disks = [
            _disk(ssd.index, ssd.device, ssd.size_bytes, locality(ssd.sys_path, recorded.source))
            for ssd in recorded.ssds
        ]
    else:
        found = scan_disks(settings)
        warn_about(found)
        inventory = scan_accelerators(settings)
        disks, ignored = list(map(_ssd, found.ssds)), list(map(_ignored, found.ignored))

    if as_json:
        others = {"ignored_disks": ignored} if show_all else {}
        output.print_json(
            disks=disks,
            **others,
            accelerators=inventory.accelerators,
            conditions=inventory.conditions,
        )
        return
    # This shell's masks say nothing about the machine that a snapshot came from.
    offered = offer(inventory, settings.accelerators, {} if recording else os.environ)
    output.show(ssd_view(disks, show_all), "")
    if show_all and ignored:
        output.show(ignored_view(ignored), "")
    output.show(accelerator_view(inventory, offered))


def _disk(
    index: int, device: str, size_bytes: int | None, near: Locality, ssd: Ssd | None = None
) -> ScanRow:
    return {
        "index": index,
        "path": ssd and ssd.path,
        "device": device,
        "size_bytes": size_bytes,
        "platform": ssd and ssd.platform,
        "interface": ssd and ssd.interface,
        "model": ssd and ssd.block.model,
        "serial": ssd and ssd.block.serial,
        "reason": ssd and ssd.evidence,
        "numa_node": near.numa_node,
        "cpus": near.cpus,
    }


def _ssd(ssd: Ssd) -> ScanRow:
    return _disk(ssd.index, ssd.device, ssd.size_bytes, locality(ssd.sys_path), ssd)


def _ignored(disk: Ignored) -> ScanRow:
    return {
        "device": disk.block.node,
        "links": disk.block.links,
        "size_bytes": disk.block.size_bytes,
        "model": disk.block.model,
        "serial": disk.block.serial,
        "reason": disk.reason,
    }
