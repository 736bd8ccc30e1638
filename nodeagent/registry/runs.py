"""What a backend provides for `nodeagent run`, and the format in which it is stored.

No operation spans several records, and none compares the clocks of two machines.
"""

import functools
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec

from nodeagent.errors import NodeAgentError
from nodeagent.model.address import Address
from nodeagent.model.run import MAX_SIZE, Participant, Run, RunState
from nodeagent.registry.errors import CloneError
from nodeagent.settings.cluster import simple_name

FORMAT_VERSION = 2
# A larger document is stored compressed.
MAX_PLAIN_BYTES = 64 * 1024
MAX_UNPACKED_BYTES = 16 * 2**20
# Under what etcd takes in one request, and Kubernetes in one object.
MAX_RUN_BYTES = 1_000_000
MAX_PARTICIPANT_BYTES = 16 * 1024
KEEP_SECONDS = 30 * 24 * 3600


class Stored(NamedTuple):
    run: Run | None
    revision: str
    """Only the backend knows what it means. Empty where there is no run."""


NOTHING = Stored(None, "")


class BadRunError(NodeAgentError):
    """A run's document cannot be read."""


class Runs(Protocol):
    """The runs of one cluster, for one thread. An outage raises UnavailableError.

    A follower gives the present state, and then the state after changes until its deadline, a
    `time.monotonic()`. It may skip states. It may ride out an outage or raise, but once the
    registry is back it must catch up, even with a registry that came back empty.
    """

    def names(self) -> list[str]:
        """Sorted."""

    def read(self, name: str) -> Stored:
        """Raises BadRunError."""

    def replace(self, name: str, run: Run, revision: str) -> None:
        """Store the run if what is stored is still at this revision, and else do nothing.

        A run that is not `live` may be forgotten KEEP_SECONDS later.
        """

    def follow(self, name: str, deadline: float = math.inf) -> Iterator[Stored]: ...

    def beat(self, name: str, participant: Participant, ttl: float) -> None:
        """Keep the participant listed, as given, for `ttl` seconds or a little more.

        This is called three times in each `ttl`, and mostly with nothing changed. It lists a
        participant again that had lapsed. Raises CloneError while the node is listed with
        another session.
        """

    def withdraw(self, name: str, participant: Participant) -> None:
        """Take it off the list at once, unless another session is listed in its place."""

    def participants(self, name: str) -> tuple[Participant, ...]:
        """Those that have not lapsed, in the order in which they last changed.

        That order tells whose program failed first. Unreadable records are left out.
        """

    def follow_participants(
        self, name: str, node: str | None = None, deadline: float = math.inf
    ) -> Iterator[tuple[Participant, ...]]:
        """As `participants`, or only one node's at a cost that does not grow with the run.

        A lapse is a change, and a beat that changes nothing is none.
        """


def check_session(name: str, participant: Participant, listed: Participant | None) -> None:
    if listed and listed.session != participant.session:
        raise CloneError(
            f"another `nodeagent run` is in run {name} as node {participant.node}",
            hint="Start one on each node, and give each machine a node.name of its own.",
        )


class _Header(msgspec.Struct, omit_defaults=True):
    format_version: int


class _RunFile(_Header):
    run: Run | None = None
    packed: bytes | None = None


class _ParticipantFile(_Header):
    participant: Participant


def encode_run(run: Run) -> bytes:
    data = msgspec.json.encode(_RunFile(FORMAT_VERSION, run))
    if len(data) > MAX_PLAIN_BYTES:
        packed = zlib.compress(msgspec.json.encode(run), 1)
        data = msgspec.json.encode(_RunFile(FORMAT_VERSION, packed=packed))
    if len(data) > MAX_RUN_BYTES:
        raise NodeAgentError(
            f"the run's document has {len(data)} bytes, and the limit is {MAX_RUN_BYTES}",
            hint="Shorten node.location, or lower --size.",
        )
    return data


def decode_run(name: str, data: bytes) -> Run:
    """Anyone who can write to the registry may have made this, and its hosts reach a job."""
    try:
        _check_header(data, MAX_RUN_BYTES)
        file = msgspec.json.decode(data, type=_RunFile)
        unpacked = zlib.decompressobj().decompress(file.packed or b"", MAX_UNPACKED_BYTES)
        run = file.run or msgspec.json.decode(unpacked, type=Run)
        if len(run.seats) != (run.spec.size if run.attempts else 0):
            raise ValueError("its ranks do not match its size")
        if run.state not in (RunState.WAITING, RunState.CANCELLED) and not run.attempts:
            raise ValueError(f"it is {run.state}, with no attempt")
        if run.state in (RunState.STOPPING, RunState.FAILED) and not run.incidents:
            raise ValueError(f"it is {run.state}, with no incident")
        _check_name(run.leader)
        if any((each.rank or 0) >= run.spec.size for each in run.incidents):
            raise ValueError("an incident is of a rank that it lacks")
        for node, host in {(it.node, it.host) for them in (run.contacts, run.moves) for it in them}:
            _check_node(node, host)
    except (msgspec.DecodeError, ValueError, RecursionError, zlib.error) as error:
        raise BadRunError(
            f"the record of run {name} cannot be read: {error!s:.200}",
            hint="It was kept as it is. Upgrade nodeagent, or use another --name.",
        ) from error
    return run


def encode_participant(participant: Participant) -> bytes:
    return msgspec.json.encode(_ParticipantFile(FORMAT_VERSION, participant))


def decode_participant(data: bytes) -> Participant | None:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        _check_header(data, MAX_PARTICIPANT_BYTES)
        participant = msgspec.json.decode(data, type=_ParticipantFile).participant
        _check_node(participant.node, participant.offer.host)
        return participant
    return None


def _check_header(data: bytes, limit: int) -> None:
    if len(data) > limit:
        raise ValueError(f"it has {len(data)} bytes, and the limit is {limit}")
    if (found := msgspec.json.decode(data, type=_Header).format_version) > FORMAT_VERSION:
        raise ValueError(f"it has format {found}, which needs a newer nodeagent")


# Every node reads every seat in each version of the document.
@functools.lru_cache(2 * MAX_SIZE)
def _check_node(name: str, host: str) -> None:
    _check_name(name)
    if Address.parse(str(Address(host, 1))).host != host:
        raise ValueError("a host is not in the usual form")


def _check_name(name: str) -> None:
    if simple_name(name) != name:
        raise ValueError("a name is not in the usual form")
