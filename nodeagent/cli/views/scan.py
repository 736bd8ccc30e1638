"""The tables of disks that `scan` shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import RenderableType

from nodeagent.cli import output

ScanRow = Mapping[str, Any]
"""A disk as the JSON of `scan` has it."""


def ssd_view(disks: Sequence[ScanRow], with_reasons: bool) -> RenderableType:
    if not disks:
        return "No local SSDs found."
    rows = [
        (
            *(disk["index"], disk["device"], output.size(disk["size_bytes"]), disk["numa_node"]),
            disk["reason"].message if with_reasons and disk["reason"] else disk["path"],
        )
        for disk in disks
    ]
    last = "Chosen because" if with_reasons else "Path"
    return output.table("Local SSDs", ("Index", "Device", "Size", "NUMA", last), rows)


def ignored_view(disks: Sequence[ScanRow]) -> RenderableType:
    rows = [
        (
            *(disk["device"], output.size(disk["size_bytes"]), disk["model"], disk["serial"]),
            disk["reason"].message,
        )
        for disk in disks
    ]
    headers = ("Device", "Size", "Model", "Serial", "Passed over because")
    return output.table("Other disks", headers, rows)
