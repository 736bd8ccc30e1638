"""How results look: tables for people, JSON for programs, errors on standard error."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from nodeagent.errors import UsageError
from nodeagent.log import printable

SCHEMA_VERSION = 1
# Piped output is read by grep, so its lines are never wrapped.
PIPED_WIDTH = 10_000
# JSON lets these stand unescaped, and a terminal obeys them.
C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")


def print_json(**document: object) -> None:
    write_raw(msgspec.json.format(_encoded(document)) + b"\n")


def print_json_line(**document: object) -> None:
    write_raw(_encoded(document) + b"\n")


def _encoded(document: dict[str, object]) -> bytes:
    document = {"schema_version": SCHEMA_VERSION, **document}
    try:
        encoded = msgspec.json.encode(document, enc_hook=str)
    except UnicodeEncodeError:  # File names and variables need not be UTF-8, but JSON must be.
        text = json.dumps(msgspec.to_builtins(document, enc_hook=str), ensure_ascii=False)
        encoded = text.encode(errors="replace")
    return C1_CONTROL.sub(lambda control: rb"\u00%x" % control[1][0], encoded)


def write_raw(data: bytes, *, binary: bool = False) -> None:
    """Write output for programs, which is the same in every locale."""
    if binary and sys.stdout.isatty():
        raise UsageError("binary output would garble a terminal", hint="Send it to a file or pipe.")
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def plain(value: object) -> str:
    """Return a value as text that cannot steer a terminal. What is unknown shows as a dash."""
    return "-" if value is None else printable(value)


def styled(value: object, style: str = "") -> Text:
    return Text(plain(value), style=style)


def table(title: str | None, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(
        *(Column(header, overflow="fold") for header in headers),
        title=title,
        title_justify="left",
        title_style="bold",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else styled(cell) for cell in row))
    return result


def show(*parts: RenderableType) -> None:
    """Print each part on its own lines. Strings are plain text, never markup."""
    width = None if sys.stdout.isatty() else PIPED_WIDTH
    console = Console(width=width, markup=False, highlight=False, emoji=False)
    for part in parts:
        console.print(styled(part) if isinstance(part, str) else part)


def size(size_bytes: int | None) -> str | None:
    if size_bytes is None:
        return None
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, 4)
    return f"{round(size_bytes / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
