"""Why a disk was left alone, or a node is not ready."""

from msgspec import Struct


class Reason(Struct, frozen=True):
    code: str
    """For programs, so it never changes."""
    message: str
