"""Reads and changes Slurm's nodes, with scontrol."""

import os
import re
import socket
from collections.abc import Collection
from typing import NamedTuple

from nodeagent import command
from nodeagent.errors import NodeAgentError

# A health check makes up to three calls, and slurmd kills it after 60 seconds.
TIMEOUT_SECONDS = 12
# What scontrol says on a machine that has Slurm's programs, and belongs to no cluster.
NO_CLUSTER = "Could not establish a configuration source"


class SlurmNode(NamedTuple):
    state: str
    """With its flags, such as IDLE+DRAIN."""
    reason: str = ""
    next_state: str = ""
    """What a reboot that was asked for is to end in."""
    name: str = ""
    host: str = ""

    @property
    def drained(self) -> bool:
        return self._is("DRAIN", "FAIL")

    @property
    def out_of_service(self) -> bool:
        return self.drained or self._is("DOWN")

    @property
    def busy(self) -> bool:
        return self._is("ALLOCATED", "MIXED", "COMPLETING")

    @property
    def rebooting(self) -> bool:
        return "REBOOT" in self.state

    @property
    def returns_to_service(self) -> bool:
        """Whether it is in a reboot at the end of which Slurm will give it jobs."""
        if not self._is("REBOOT_ISSUED") or self.next_state.startswith("DOWN"):
            return False
        return bool(self.next_state) or not self.drained

    def _is(self, *states: str) -> bool:
        return not set(re.findall(r"\w+", self.state)).isdisjoint(states)


def is_installed() -> bool:
    return command.find("scontrol") is not None


def this_node() -> SlurmNode:
    # slurmd names the node to its health check. Otherwise slurm.conf has it, by the host's name.
    host = socket.gethostname().partition(".")[0]
    name = os.environ.get("SLURMD_NODENAME") or _scontrol("show", "aliases", host).strip() or host
    try:
        found = _show(name)
    except command.CommandError as error:
        if not error.message.endswith(f"Node {name} not found"):
            raise
        found = []
    if [node.name for node in found] != [name]:
        raise NodeAgentError(
            f"Slurm has no single node called {name!r:.80}",
            hint="Set SLURMD_NODENAME to this machine's name in slurm.conf.",
        )
    return found[0]


def find_nodes(names: Collection[str]) -> dict[str, SlurmNode]:
    """Return Slurm's node for each of our names that is its name, or that of its host."""
    try:
        nodes = _show() if is_installed() else []
    except command.CommandError as error:
        if NO_CLUSTER not in error.message:
            raise
        nodes = []
    known = {it.lower(): node for node in nodes for it in (node.host, node.name)}
    found = ((name, known.get(name) or known.get(name.partition(".")[0])) for name in names)
    return {name: node for name, node in found if node}


def update_node(name: str, *changes: str) -> None:
    _scontrol("update", f"NodeName={name}", *changes)


def _show(*names: str) -> list[SlurmNode]:
    records = re.split(r"^(?=NodeName=)", _scontrol("show", "node", *names), flags=re.MULTILINE)
    return [_parse(record) for record in records if record.startswith("NodeName=")]


def _parse(record: str) -> SlurmNode:
    def field(pattern: str) -> str:
        found = re.search(pattern, record, re.MULTILINE)
        return found[1] if found else ""

    return SlurmNode(
        state=field(r"^\s*State=(\S+)"),
        reason=field(r"^\s*Reason=(.*?)(?: \[\S+@[^]]*\])?\s*$"),
        next_state=field(r"^\s*NextState=(\S+)"),
        name=field(r"^NodeName=(\S+)"),
        host=field(r"\bNodeHostName=(\S+)"),
    )


def _scontrol(*arguments: str) -> str:
    return command.run(["scontrol", *arguments], timeout=TIMEOUT_SECONDS).stdout
