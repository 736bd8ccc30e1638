"""All that a node's state machine can do to the world. No call waits for its outcome."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from nodeagent.model.run import Contact, Participant, Run


class Proposal(NamedTuple):
    run: Run
    revision: str
    before: Run | None = None
    """What it was decided from, if it is a decision."""
    absent: frozenset[str] = frozenset()
    """It stands only if a fresh look still finds these nodes missing."""


class Effects(Protocol):
    def beat(self, me: Participant) -> None:
        """Answered by `beat_worked`, if it does."""

    def propose(self, proposal: Proposal) -> None:
        """Answered by `saw_run`, if the registry can be read, and then by `proposal_settled`."""

    def follow(self, node: str | None) -> None:
        """From now on, `saw_participants` tells of this node only, or of all."""

    def say(self, level: str, text: str) -> None: ...

    def reserve_port(self) -> int: ...

    def watch(self, peers: Collection[Contact]) -> None:
        """From now on, `saw_reach` tells of these."""

    def reserve_machine(self, wanted: bool) -> bool:
        """Keep other runs from giving this machine a rank, or stop. Returns whether it does."""

    def take_stacks(self) -> None:
        """Answered by `took_stacks`."""

    def start(self, run: Run, rank: int) -> None:
        """Answered by `program_ended`, if it does, and at last by `processes_gone`."""

    def terminate(self) -> None: ...

    def abort(self) -> None:
        """Terminate, and kill once it is clear that nothing is being saved."""

    def kill(self) -> None: ...
