"""Keeps what a scan read in one file, so that it can be scanned again on another machine."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodeagent.accelerators.inventory import Inventory
from nodeagent.accelerators.scan import scan_accelerators
from nodeagent.accelerators.source import Readings, Source
from nodeagent.accelerators.topology import Ssd, survey
from nodeagent.errors import NodeAgentError
from nodeagent.settings.accelerators import AcceleratorSettings

FORMAT_VERSION = 1
MAX_BYTES = 64 * 2**20
SERIAL_LINE = re.compile(r"^.*serial.*\n?", re.IGNORECASE | re.MULTILINE)
HINT = "`nodeagent snapshot FILE` writes one."


class Header(Struct, frozen=True):
    format_version: int


class Snapshot(Header, frozen=True):
    readings: Readings
    ssds: tuple[Ssd, ...] = ()
    types: dict[str, str] = {}
    """That machine's `accelerators.types`, without which its own devices would not be found."""

    @property
    def source(self) -> Source:
        return Source(self.readings)

    def inventory(self, settings: AcceleratorSettings) -> Inventory:
        return scan_accelerators(replace(settings, types=self.types | settings.types), self.source)


def take(source: Source, ssds: tuple[Ssd, ...], settings: AcceleratorSettings) -> bytes:
    """Read all that `scan` and `topology` need, and return it as the content of a file."""
    survey(source, scan_accelerators(settings, source), ssds)
    readings = source.readings
    nvidia = replace(readings.nvidia, information=_without_serials(readings.nvidia.information))
    readings = replace(readings, files=_without_serials(readings.files), nvidia=nvidia)
    snapshot = Snapshot(FORMAT_VERSION, readings, ssds, settings.types)
    return msgspec.json.format(msgspec.json.encode(snapshot), indent=1) + b"\n"


def load(file: Path) -> Snapshot:
    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = opened.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise NodeAgentError(f"{file} is larger than the limit of 64 MiB", hint=HINT)
        if (found := msgspec.json.decode(text, type=Header).format_version) > FORMAT_VERSION:
            raise NodeAgentError(
                f"{file} has format {found}, and this release reads up to {FORMAT_VERSION}",
                hint="Upgrade nodeagent.",
            )
        return msgspec.json.decode(text, type=Snapshot)
    except OSError as error:
        raise NodeAgentError(f"cannot read the snapshot {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise NodeAgentError(f"{file} is not a snapshot: it is not UTF-8", hint=HINT) from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise NodeAgentError(f"{file} is not a snapshot: {error}", hint=HINT) from error


def _without_serials(texts: Mapping[str, str]) -> dict[str, str]:
    """No file that a scan reads has a serial number today, but a later driver may add one."""
    return {path: SERIAL_LINE.sub("", text) for path, text in sorted(texts.items())}
