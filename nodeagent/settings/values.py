"""Turns what was typed into the value of a setting, within limits that hold for all of them."""

import re
import tomllib
import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from nodeagent.settings.section import Clean

MAX_TEXT_LENGTH = 4096
MAX_ENTRIES = 4096
MAX_DEPTH = 32
MAX_NUMBER_BITS = 64

KINDS = {
    "array": "a list",
    "bool": "true or false",
    "float": "a number",
    "int": "a whole number",
    "object": "a table",
    "str": "text",
}
BOOLEAN_WORDS = {"yes": True, "on": True, "no": False, "off": False}


class UnquotableError(ValueError):
    """The value is too large or too broken to be shown in a message."""


def fold(key: str) -> str:
    """Return a key in its one spelling: lower case, with underscores."""
    return key.strip().lower().replace("-", "_")


def convert(value: object, annotation: Any) -> object:
    """Convert a value to its setting's type. Raises ValueError if it does not fit."""
    if get_origin(annotation) in (Union, types.UnionType):
        annotation = get_args(annotation)[0]  # Nobody can write the None of `X | None`.
    annotated = get_origin(annotation) is Annotated
    kind, *notes = get_args(annotation) if annotated else (annotation,)
    value = _unpacked(value, kind)
    _check_limits(value)
    try:
        value = msgspec.convert(_normalized(value, kind), annotation, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(_in_plain_words(str(error))) from error
    for note in notes:
        if isinstance(note, Clean):
            value = note.function(value)
    return value


def _unpacked(value: object, kind: Any) -> object:
    """Read a list or table that was typed as one string."""
    origin = get_origin(kind)
    if isinstance(value, str) and origin in (tuple, dict):
        if value.lstrip().startswith(("[", "{")):
            return tomllib.loads(f"value = {value.strip()}")["value"]
        if origin is tuple:
            return [item for item in value.split(",") if item.strip()]
    return value


def _check_limits(value: object, depth: int = 0) -> None:
    match value:
        case str() if len(value) > MAX_TEXT_LENGTH:
            raise UnquotableError(f"it is longer than the limit of {MAX_TEXT_LENGTH} characters")
        # Python keeps each byte that it could not decode as a surrogate.
        case str() if byte := re.search("[\udc80-\udcff]", value):
            raise UnquotableError(f"it is not UTF-8 text: it has the byte {ord(byte[0]) % 256:#x}")
        case str() if "\0" in value:
            raise UnquotableError("it holds a NUL character")
        case int() if value.bit_length() > MAX_NUMBER_BITS:
            raise UnquotableError(f"it is a number of more than {MAX_NUMBER_BITS} bits")
        case list() | dict() if len(value) > MAX_ENTRIES:
            raise UnquotableError(f"it has {len(value)} entries, and the limit is {MAX_ENTRIES}")
        case list() | dict() if depth == MAX_DEPTH:
            raise UnquotableError(f"it is nested more than {MAX_DEPTH} levels deep")
        case list() | dict():
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                _check_limits(item, depth + 1)


def _normalized(value: object, kind: Any) -> object:
    """Forgive spaces and letter case."""
    origin = get_origin(kind)
    if isinstance(value, str):
        value = value.strip()
        if kind is bool:
            value = BOOLEAN_WORDS.get(value.lower(), value.lower())
    if origin is Literal:
        value = str(value).lower()
        if value not in get_args(kind):
            raise ValueError(f"the choices are {', '.join(get_args(kind))}")
    if origin is tuple and isinstance(value, list):
        return [_normalized(item, get_args(kind)[0]) for item in value]
    if isinstance(value, dict) and origin is None:
        return {fold(name): item for name, item in value.items()}
    return value


def _in_plain_words(complaint: str) -> str:
    plain = re.sub(r"`(\w+)`", lambda kind: KINDS.get(kind[1], kind[1]), complaint)
    plain = plain.replace(" - at `$", ", at ")
    return plain.replace("`", "").replace("Expected", "it must be").replace(", got", ", not")
