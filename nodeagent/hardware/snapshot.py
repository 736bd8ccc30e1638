"""Keeps what a scan read in one file, so that it can be scanned again on another machine."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from nodeagent.errors import NodeAgentError
from nodeagent.hardware.source import Readings, Source
from nodeagent.hardware.topology import AttachedSsd

FORMAT_VERSION = 1
MAX_BYTES = 64 * 2**20
SERIAL_LINE = re.compile(r"^.*serial.*\n?", re.IGNORECASE | re.MULTILINE)
HINT = "`nodeagent snapshot FILE` writes one."


class Header(Struct, frozen=True):
    format_version: int


class _Stored(Header, frozen=True):
    readings: dict[str, Raw]
    """The fields of `Readings`, and beside them each of the source's answers."""
    ssds: tuple[AttachedSsd, ...] = ()
    types: dict[str, str] = {}


class _Files(Struct):
    readings: Readings


class Snapshot(NamedTuple):
    source: Source
    ssds: tuple[AttachedSsd, ...]
    types: dict[str, str]
    """That machine's `accelerators.types`, without which its own devices would not be found."""

    def encode(self) -> bytes:
        readings = replace(self.source.readings, files=without_serials(self.source.readings.files))
        files = {name: Raw(msgspec.json.encode(each)) for name, each in asdict(readings).items()}
        stored = _Stored(FORMAT_VERSION, files | self.source.answers, self.ssds, self.types)
        return msgspec.json.format(msgspec.json.encode(stored), indent=1) + b"\n"


def without_serials(texts: Mapping[str, str]) -> dict[str, str]:
    """No file that a scan reads has a serial number today, but a later driver may add one."""
    return {path: SERIAL_LINE.sub("", text) for path, text in sorted(texts.items())}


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
        stored = msgspec.json.decode(text, type=_Stored)
        source = Source(msgspec.json.decode(text, type=_Files).readings, stored.readings)
        return Snapshot(source, stored.ssds, stored.types)
    except OSError as error:
        raise NodeAgentError(f"cannot read the snapshot {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise NodeAgentError(f"{file} is not a snapshot: it is not UTF-8", hint=HINT) from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise NodeAgentError(f"{file} is not a snapshot: {error}", hint=HINT) from error
