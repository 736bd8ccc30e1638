"""What a supervisor and its copier tell each other, as lines of JSON over a pair of sockets."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from nodeagent.jobs.checkpoints.orders import Start
from nodeagent.jobs.checkpoints.plan import Team
from nodeagent.model.checkpoint import Catalog
from nodeagent.model.run import Contact
from nodeagent.settings.checkpoints import CheckpointSettings


class _Note(Struct, frozen=True, tag=True):
    pass


class Setup(_Note, frozen=True):
    node: str
    secret: bytes
    ports: tuple[int, ...]
    folder: str
    backup_folder: str | None
    settings: CheckpointSettings


class Contacts(_Note, frozen=True):
    contacts: tuple[Contact, ...]


class Begin(_Note, frozen=True):
    """An attempt has begun. Only rank 0 is given the catalog."""

    team: Team
    fresh: bool
    stopped_at: float | None
    catalog: Catalog | None = None
    started: Start | None = None
    """Set for a copier that takes the place of one that has died."""


class Flush(_Note, frozen=True):
    """The program has ended. Answered by `Flushed` once its last save is dealt with."""


class Listening(_Note, frozen=True):
    port: int


class Started(_Note, frozen=True):
    team: str
    order: Start


class Flushed(_Note, frozen=True):
    team: str


class Say(_Note, frozen=True):
    level: str
    text: str


class Publish(_Note, frozen=True):
    catalog: Catalog


Note = Setup | Contacts | Begin | Flush | Listening | Started | Flushed | Say | Publish


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, note: Note) -> None:
        """A note to a process that has ended is dropped."""
        with self._sending, suppress(OSError):
            self._connection.sendall(msgspec.json.encode(note) + b"\n")

    def __iter__(self) -> Iterator[Note]:
        decoder = msgspec.json.Decoder(Note)
        with suppress(OSError, msgspec.DecodeError):
            for line in self._lines:
                yield decoder.decode(line)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
