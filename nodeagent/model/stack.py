"""What the nodes of a run tell each other of their stacks after a hang."""

from typing import Annotated

from msgspec import Meta, Struct


class StackSummary(Struct, frozen=True):
    """Where a node's program stands. It names no file or function, so the registry may hold it."""

    digest: Annotated[str, Meta(max_length=64)]
    """Equal on two nodes whose processes are in the same places."""
    waiting: bool = False
    """Every process of the program is in a call that waits for other ranks."""
