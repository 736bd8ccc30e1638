"""Reads lists of nodes on the command line: names, wildcards, and Slurm's ranges."""

import itertools
import math
import re
from collections.abc import Iterable
from fnmatch import translate

from nodeagent.errors import UsageError
from nodeagent.settings.cluster import simple_name

MOST_NAMES = 100_000
ITEM = re.compile(r"(?:\[[^][]*\]|[^\s,])+")
# Without a dash or a comma, brackets are a wildcard: [12] is 1 or 2.
RANGES = re.compile(r"\[([0-9]{1,9}(?:[-,][0-9]{1,9})+)\]")


def split_names(arguments: list[str] | None) -> list[str]:
    """Split arguments at spaces and commas, as pdsh and `$(...)` in quotes give them."""
    names = ["".join(each.split()) for each in ITEM.findall(" ".join(arguments or ()).lower())]
    # An empty variable in a script must not come to mean this node, or every node.
    if arguments and not names:
        raise UsageError("the list of nodes is empty")
    return list(dict.fromkeys(names))


def checked_name(name: str) -> str:
    try:
        return simple_name(name)
    except ValueError as error:
        raise UsageError(f"{name!r:.100} cannot name a node: {error}") from error


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def matching(patterns: Iterable[str], known: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the known names that match, pattern by pattern, and the patterns that match none."""
    names, matched, unmatched = dict.fromkeys(known), [], []
    for pattern in patterns:
        found = [name for each in expanded(pattern) for name in _matches(each, names)]
        matched += found
        if not found:
            unmatched.append(pattern)
    return list(dict.fromkeys(matched)), unmatched


def expanded(pattern: str) -> list[str]:
    """Spell out Slurm's ranges: gpu-[08-10,15] is gpu-08, gpu-09, gpu-10 and gpu-15."""
    parts = RANGES.split(pattern)
    ranges = [[_span(each, pattern) for each in part.split(",")] for part in parts[1::2]]
    if math.prod(sum(len(numbers) for numbers, _ in each) for each in ranges) > MOST_NAMES:
        raise UsageError(f"{pattern!r:.100} stands for more than the limit of {MOST_NAMES} names")
    choices = [[part] for part in parts]
    choices[1::2] = [[f"{n:0{width}}" for span, width in each for n in span] for each in ranges]
    return ["".join(each) for each in itertools.product(*choices)]


def _span(text: str, pattern: str) -> tuple[range, int]:
    """Return the numbers of 08-10, and the width to which they are padded."""
    ends = text.split("-")
    if len(ends) > 2 or int(ends[0]) > int(ends[-1]):
        raise UsageError(f"{text} in {pattern!r:.100} is not a range from low to high")
    return range(int(ends[0]), int(ends[-1]) + 1), len(ends[0])


def _matches(wildcard: str, names: dict[str, None]) -> Iterable[str]:
    if is_pattern(wildcard):
        return filter(re.compile(translate(wildcard)).match, names)
    return [wildcard] if wildcard in names else []
