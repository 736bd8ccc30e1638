"""Aligned columns for lists that can run to thousands of rows, where rich's tables take seconds."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from typing import NamedTuple

from rich.console import Console, ConsoleOptions
from rich.segment import Segment

from nodeagent.cli import output

GAP = "  "
NARROWEST_LAST_COLUMN = 30
MOST_NAMED = 4


class Row(NamedTuple):
    cells: Sequence[object]
    style: str = ""


class Listing:
    """Rows in columns. The last wraps or, where little room is left, goes below the others."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = [([output.plain(cell) for cell in cells], style) for cells, style in rows]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        columns = zip(*(cells[:-1] for cells, _ in self._rows), strict=True)
        widths = [max(map(len, column)) for column in columns]
        start = sum(widths) + len(GAP) * len(widths)
        room = options.max_width - start
        below = room < NARROWEST_LAST_COLUMN and any(len(row[-1]) > room for row, _ in self._rows)
        indent = 2 * GAP if below else " " * start
        for cells, style in self._rows:
            first, last = GAP.join([*map(str.ljust, cells, widths), ""]), cells[-1]
            for line in (first.rstrip(), indent + last) if below and first else (first + last,):
                text = _wrapped(line, options.max_width, indent)
                yield Segment(f"{text}\n", console.get_style(style) if style else None)


def _wrapped(line: str, width: int, indent: str) -> str:
    return line if len(line) <= width else textwrap.fill(line, width, subsequent_indent=indent)


def some_of(items: Sequence[str], separator: str = ", ") -> str:
    """Join the first few items, and count the others."""
    others = len(items) - MOST_NAMED
    return separator.join(items[:MOST_NAMED]) + (f" and {others} more" if others > 0 else "")


def moment(timestamp: float | None) -> str | None:
    """Format a moment in local time, with the date unless it is today's."""
    if timestamp is None:
        return None
    then = datetime.fromtimestamp(timestamp)
    return f"{then:%H:%M:%S}" if then.date() == date.today() else f"{then:%Y-%m-%d %H:%M}"
