"""The shared registry: etcd v3."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress

import structlog
from msgspec import Struct

from nodeagent.errors import UnavailableError
from nodeagent.registry.credentials import tls_context
from nodeagent.registry.errors import LeaseLostError
from nodeagent.registry.kv.gateway import SHORTEST_TRY, EtcdRefusalError, Gateway
from nodeagent.registry.kv.store import Entry, Page, Read, StoreReply, Write
from nodeagent.registry.retry import LONGEST_PAUSE, pause
from nodeagent.settings.cluster import RegistrySettings, RegistryUrl

log = structlog.get_logger()


# The parts of etcd's replies that matter here. It leaves out whatever is zero, false or empty.
class _Header(Struct, frozen=True):
    revision: int = 0


class _KeyValue(Struct):
    key: bytes
    value: bytes = b""
    mod_revision: int = 0
    version: int = 0
    lease: int = 0

    def entry(self) -> Entry:
        key = self.key.decode(errors="backslashreplace")
        return Entry(key, self.value, self.mod_revision, self.version, self.lease)


class _Range(Struct):
    header: _Header = _Header()
    kvs: tuple[_KeyValue, ...] = ()
    count: int = 0
    more: bool = False

    def page(self) -> Page:
        return Page(tuple(pair.entry() for pair in self.kvs), self.count)


class _Response(Struct):
    response_range: _Range | None = None


class _Transaction(Struct):
    header: _Header
    succeeded: bool = False
    responses: tuple[_Response, ...] = ()


class _Lease(Struct, rename={"remaining": "TTL", "granted": "grantedTTL"}):
    header: _Header
    remaining: int = 0
    granted: int = 0


class _Renewal(Struct):
    result: _Lease


class _Event(Struct):
    kv: _KeyValue
    type: str = "PUT"


class _Changes(Struct):
    header: _Header = _Header()
    created: bool = False
    canceled: bool = False
    events: tuple[_Event, ...] = ()


class _Notice(Struct):
    result: _Changes


class EtcdStore:
    def __init__(self, url: RegistryUrl, settings: RegistrySettings) -> None:
        self._gateway = Gateway(url, settings)
        self._timeout = settings.timeout

    def transact(
        self,
        reads: Sequence[Read] = (),
        writes: Sequence[Write] = (),
        expect: Mapping[str, int] | None = None,
    ) -> StoreReply:
        request = {
            "compare": [
                {"key": key.encode(), "target": "MOD", "mod_revision": revision}
                for key, revision in (expect or {}).items()
            ],
            "success": [*map(_operation, writes), *({"request_range": _range(r)} for r in reads)],
        }
        try:
            reply = self._gateway.call("kv/txn", request, _Transaction)
        except EtcdRefusalError as error:
            if "lease not found" in error.message:
                raise LeaseLostError from error
            raise
        revision = reply.header.revision
        found = [each.response_range for each in reply.responses if each.response_range]
        pages = (self._whole(*pair, revision) for pair in zip(reads, found, strict=False))
        return StoreReply(reply.succeeded, tuple(pages), revision)

    def _whole(self, read: Read, part: _Range, revision: int) -> Page:
        entries, total = part.page()
        while read.piece and part.more:
            rest = _range(read) | {"key": part.kvs[-1].key + b"\0", "revision": revision}
            try:
                part = self._gateway.call("kv/range", rest, _Range)
            except EtcdRefusalError as error:  # That revision has just been compacted.
                raise UnavailableError(error.message, hint="Try again.") from error
            entries += part.page().entries
        return Page(entries, total)

    def grant(self, lease: int, ttl: float) -> None:
        try:
            self._gateway.call("lease/grant", {"ID": lease, "TTL": math.ceil(ttl)}, _Lease)
        except EtcdRefusalError as error:
            if "already exists" not in error.message:
                raise
            if not self.renew(lease):
                raise LeaseLostError from error

    def renew(self, lease: int) -> bool:
        return self._gateway.call("lease/keepalive", {"ID": lease}, _Renewal).result.remaining > 0

    def age(self, lease: int) -> float | None:
        # etcd rounds the time left down, and a new leader starts every lease afresh.
        found = self._gateway.call("lease/timetolive", {"ID": lease}, _Lease)
        return max(found.granted - found.remaining - 1, 0) if found.granted else None

    def follow(self, prefix: str, deadline: float) -> Iterator[Mapping[str, Entry]]:
        """Only the first read can fail for an outage. Later ones are ridden out to the deadline."""
        mirror = _Mirror(self._gateway, Read(prefix, prefix=True), deadline, self._timeout)
        yield mirror.load()
        outage: UnavailableError | None = None
        while (began := time.monotonic()) < deadline:
            events_before = mirror.events
            try:
                yield from mirror.watch()
                outage = None
            except UnavailableError as error:
                if not outage:
                    log.warning(f"{error.message}; still trying")
                outage = error
            # A stream also ends with a burst, and then more news is likely.
            if mirror.events == events_before and time.monotonic() - began < LONGEST_PAUSE:
                pause(LONGEST_PAUSE, deadline)
        if outage:
            raise outage

    def await_change(self, key: str, revision: int, deadline: float) -> None:
        request = {"create_request": {"key": key.encode(), "start_revision": revision + 1}}
        # On a busy etcd a short watch may not even begin. The next read tells that from an outage.
        with suppress(UnavailableError):
            while time.monotonic() < deadline:
                with closing(self._gateway.stream("watch", request, _Notice, deadline)) as batches:
                    for seen in (notice.result for batch in batches for notice in batch):
                        if seen.events or seen.canceled or seen.header.revision < revision:
                            return
                pause(LONGEST_PAUSE, deadline)

    def check_writable(self, key: str) -> None:
        # etcd checks its quota and our permissions before the condition, which never holds.
        self.transact([], [Write(key, b"")], {key: -1})

    def reconnected(self, settings: RegistrySettings) -> "EtcdStore":
        url = RegistryUrl.parse(str(settings.url))
        if url.scheme == "etcds":
            tls_context(settings)  # Raises, before the old certificates are given up.
        return EtcdStore(url, settings)

    def close(self) -> None:
        self._gateway.close()


class _Mirror:
    """A copy of the keys under a prefix, and the revision to watch from."""

    def __init__(self, gateway: Gateway, read: Read, deadline: float, timeout: float) -> None:
        self.events = 0
        """How many it has applied."""
        self._gateway = gateway
        self._range = _range(read)
        self._deadline = deadline
        self._timeout = timeout
        self._entries: dict[str, Entry] = {}
        self._revision = 0

    def load(self) -> Mapping[str, Entry]:
        timeout = min(self._timeout, max(self._deadline - time.monotonic(), 2 * SHORTEST_TRY))
        found = self._gateway.call("kv/range", self._range, _Range, timeout)
        self._entries = {entry.key: entry for entry in found.page().entries}
        self._revision = found.header.revision
        return dict(self._entries)

    def watch(self) -> Iterator[Mapping[str, Entry]]:
        """Follow one stream to its end."""
        request = {"create_request": self._range | {"start_revision": self._revision + 1}}
        with closing(self._gateway.stream("watch", request, _Notice, self._deadline)) as batches:
            for batch in batches:
                changes = [notice.result for notice in batch]
                if any(map(self._breaks_history, changes)):
                    yield self.load()
                    return
                events = [event for change in changes for event in change.events]
                for event in events:
                    self._apply(event)
                if events:
                    yield dict(self._entries)

    def _breaks_history(self, changes: _Changes) -> bool:
        """Our revision was compacted away, or etcd was restored before this stream began.

        A restored etcd uses its revisions again, so it is asked what it held at ours: that must be
        as many keys as we have, with the same newest ones.
        """
        if changes.canceled or not changes.created:
            return changes.canceled
        newest = max((entry.revision for entry in self._entries.values()), default=0)
        request = self._range | {"revision": self._revision, "min_mod_revision": newest}
        try:
            then = self._gateway.call("kv/range", request, _Range).page()
        except EtcdRefusalError:  # That revision is compacted, or yet to come.
            return True
        ours = {entry for entry in self._entries.values() if entry.revision == newest}
        return then.total != len(self._entries) or set(then.entries) != ours

    def _apply(self, event: _Event) -> None:
        self.events += 1
        entry = event.kv.entry()
        self._revision = entry.revision
        if event.type == "DELETE":
            self._entries.pop(entry.key, None)
        else:
            self._entries[entry.key] = entry


def _range(read: Read) -> dict[str, object]:
    key = read.key.encode()
    request: dict[str, object] = {"key": (read.start or read.key).encode()}
    if read.prefix:
        # Exactly the end that `etcdctl role grant-permission --prefix` permits.
        request["range_end"] = key[:-1] + bytes([key[-1] + 1])
    options = {
        "limit": read.limit or read.piece,
        "min_mod_revision": read.since,
        "keys_only": not read.values,
    }
    return request | {name: value for name, value in options.items() if value}


def _operation(write: Write) -> dict[str, object]:
    if write.value is None:
        return {"request_delete_range": {"key": write.key.encode()}}
    return {"request_put": {"key": write.key.encode(), "value": write.value, "lease": write.lease}}
