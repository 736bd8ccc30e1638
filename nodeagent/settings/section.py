"""The parts that settings are declared with."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Any, NamedTuple

import msgspec


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of settings. A rule that spans several raises ValueError in `__post_init__`."""


class Clean(NamedTuple):
    """Annotates a setting with a function that returns its value tidied, or raises ValueError."""

    function: Callable[[Any], Any]


def absolute_path(text: str) -> str:
    path = PurePosixPath(text.strip())
    if not path.is_absolute() or ".." in path.parts or not text.isprintable():
        raise ValueError("a path must be absolute, without '..' or control characters")
    return "/" + str(path).lstrip("/")


AbsolutePath = Annotated[str, Clean(absolute_path)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=7 * 24 * 3600)]
