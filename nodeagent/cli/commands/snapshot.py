"""`nodeagent snapshot`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from nodeagent.accelerators.scan import record
from nodeagent.cli import output
from nodeagent.disks.discover.scan import scan_disks
from nodeagent.hardware.source import LiveSource
from nodeagent.hardware.topology import AttachedSsd
from nodeagent.settings import Settings


def snapshot(
    settings: Settings,
    file: Annotated[
        Path | None, Argument(help="Where to write it. Default: standard output.")
    ] = None,
) -> None:
    """Record what a scan reads, without serial numbers or host names, for `scan --from`."""
    content = record(LiveSource(), local_ssds(settings), settings).encode()
    if file is None or str(file) == "-":
        sys.stdout.buffer.write(content)
    else:
        file.write_bytes(content)
        output.show(f"Wrote {file}. `nodeagent scan --from FILE` replays it.")


def local_ssds(settings: Settings) -> tuple[AttachedSsd, ...]:
    found = scan_disks(settings).ssds
    return tuple(AttachedSsd(ssd.index, ssd.device, ssd.size_bytes, ssd.sys_path) for ssd in found)
