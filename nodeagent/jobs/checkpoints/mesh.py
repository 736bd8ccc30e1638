"""Carries orders and files between the copiers of a run.

An order spreads down a binary tree, so that no node has many connections. Files go straight from
holder to reader, and only a reader chooses where they are written.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from msgspec import Struct

from nodeagent.jobs.checkpoints.manifest import MAX_MANIFEST_BYTES, File
from nodeagent.jobs.checkpoints.orders import Failed, Order, Reply
from nodeagent.jobs.checkpoints.store import CheckpointStore
from nodeagent.jobs.checkpoints.transfer import CHUNK_BYTES, Chunks, LocalCopy
from nodeagent.jobs.peers.client import Peer, connect
from nodeagent.jobs.peers.errors import PeerError, PeerFailedError, PeerSilentError
from nodeagent.jobs.peers.handlers import Handlers
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.link import LENGTH, PeerLink
from nodeagent.model.checkpoint import Serial
from nodeagent.model.run import Contact, Rank

T = TypeVar("T")

SECONDS_TO_CONNECT = 5
# Longer than a pause that the run rides out.
SECONDS_OF_SILENCE = 30
SECONDS_BETWEEN_SIGNS = 2
FILES_AT_ONCE = 1000


class RelayedOrder(Struct, frozen=True):
    team: str
    order: Order
    age: float
    """How long ago the order is dated. Clocks need not agree."""
    others: tuple[str, ...]
    """The nodes to pass it on to."""


class Replies(Struct, frozen=True):
    replies: dict[str, Reply]


class StillWorking(Struct, frozen=True):
    pass


class ReadManifest(Struct, frozen=True):
    serial: Serial
    rank: Rank


class ReadFiles(Struct, frozen=True):
    serial: Serial
    rank: Rank
    files: tuple[File, ...]


class Mesh:
    """`obey` carries out an order of a team here, given its date."""

    def __init__(
        self,
        node: str,
        identity: Identity,
        store: CheckpointStore,
        obey: Callable[[str, Order, float], Reply],
    ) -> None:
        self.contacts: Mapping[str, Contact] = {}
        self._node, self._identity, self._store, self._obey = node, identity, store, obey

    def serve(self, handlers: Handlers) -> None:
        handlers.add(RelayedOrder, self._pass_on)
        handlers.add(ReadManifest, self._send_manifest)
        handlers.add(ReadFiles, self._send_files)

    def ask(self, team: str, order: Order, nodes: Sequence[str], dated: float) -> dict[str, Reply]:
        """Give an order to these nodes at once, and wait for all."""
        others = [node for node in nodes if node != self._node]
        halves = filter(None, (others[: len(others) // 2], others[len(others) // 2 :]))
        with ThreadPoolExecutor(2) as pool:
            branches = [pool.submit(self._ask_branch, team, order, half, dated) for half in halves]
            own = {self._node: self._obey(team, order, dated)} if self._node in nodes else {}
            return own | {node: it for branch in branches for node, it in branch.result().items()}

    def call(self, node: str, request: Struct, reply: type[Struct]) -> Struct:
        """Make a request that may take long, for as long as the peer gives signs of life."""
        with self.connect(node) as link:
            link.send(request)
            while isinstance(answer := link.receive(reply, StillWorking), StillWorking):
                pass
            return answer

    def connect(self, node: str) -> PeerLink:
        if not (contact := self.contacts.get(node)):
            raise PeerSilentError("it is not in the run")
        link = connect(self._identity, Peer.of(contact, copier=True), SECONDS_TO_CONNECT)
        link.set_timeout(SECONDS_OF_SILENCE)
        return link

    def _ask_branch(
        self, team: str, order: Order, nodes: list[str], dated: float
    ) -> dict[str, Reply]:
        failed: dict[str, Reply] = {}
        for position, head in enumerate(nodes):
            below = tuple(nodes[position + 1 :])
            try:
                answer = self.call(
                    head, RelayedOrder(team, order, time.time() - dated, below), Replies
                )
            except PeerError as error:
                failed[head] = Failed(error.message, passing=True)
            else:
                assert isinstance(answer, Replies)
                lacking = Failed("it gave no answer", passing=True)
                return failed | {node: answer.replies.get(node, lacking) for node in (head, *below)}
        return failed

    def _pass_on(self, relay: RelayedOrder, link: PeerLink) -> Replies:
        dated, nodes = time.time() - relay.age, (self._node, *relay.others)
        return Replies(
            with_signs_of_life(link, lambda: self.ask(relay.team, relay.order, nodes, dated))
        )

    def _send_manifest(self, request: ReadManifest, link: PeerLink) -> None:
        data = LocalCopy(self._node, self._store.part(request.serial, request.rank)).manifest()
        link.write(LENGTH.pack(len(data)) + data)

    def _send_files(self, request: ReadFiles, link: PeerLink) -> None:
        """Each file is pieces with their lengths, and then an empty piece."""
        copy = LocalCopy(self._node, self._store.part(request.serial, request.rank))
        pending = bytearray()
        for file in request.files:
            for _, chunks in copy.read([file]):
                for chunk in chunks:
                    pending += LENGTH.pack(len(chunk))
                    if len(pending) + len(chunk) < CHUNK_BYTES:
                        pending += chunk
                    else:
                        link.write(bytes(pending))
                        link.write(chunk)
                        pending.clear()
            pending += LENGTH.pack(0)
        link.write(bytes(pending))


def with_signs_of_life(link: PeerLink, work: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as pool:
        result: Future[T] = pool.submit(work)
        while not wait([result], SECONDS_BETWEEN_SIGNS).done:
            link.send(StillWorking())
        return result.result()


class RemoteCopy:
    """Another node's copy of a part."""

    def __init__(self, mesh: Mesh, holder: str, serial: int, rank: int) -> None:
        self.holder = holder
        self._mesh, self._serial, self._rank = mesh, serial, rank

    def manifest(self) -> bytearray:
        with self._mesh.connect(self.holder) as link:
            link.send(ReadManifest(self._serial, self._rank))
            return link.read(_length(link, MAX_MANIFEST_BYTES))

    def read(self, files: Sequence[File]) -> Iterator[tuple[File, Chunks]]:
        buffer = memoryview(bytearray(CHUNK_BYTES))

        def chunks(left: int) -> Iterator[memoryview]:
            while length := _length(link, min(left, CHUNK_BYTES)):
                link.read_into(buffer[:length])
                left -= length
                yield buffer[:length]

        with self._mesh.connect(self.holder) as link:
            for start in range(0, len(files), FILES_AT_ONCE):
                batch = tuple(files[start : start + FILES_AT_ONCE])
                link.send(ReadFiles(self._serial, self._rank, batch))
                yield from ((file, chunks(file.size)) for file in batch)


def _length(link: PeerLink, most: int) -> int:
    (length,) = LENGTH.unpack(link.read(LENGTH.size))
    if length > most:
        raise PeerFailedError("it sent more than the manifest allows")
    return int(length)
