"""Requests and watches, each with a deadline. Safe to share between threads."""

import contextlib
import math
import random
import ssl
import time
from collections.abc import Generator, Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from enum import StrEnum
from typing import Generic, Literal, NamedTuple, Self, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from urllib3 import BaseHTTPResponse

from nodeagent.errors import NodeAgentError
from nodeagent.kubernetes import errors
from nodeagent.kubernetes.credentials import Credentials, Login
from nodeagent.kubernetes.transport import chunks
from nodeagent.settings.publish import PublishSettings

JSON = "application/json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
LONGEST_WATCH_SECONDS = 600
MAX_REPLY_BYTES = 2**28
PLUGIN_TIMEOUTS = 3
NETWORK_ERRORS = (OSError, urllib3.exceptions.HTTPError)

T = TypeVar("T")
Query = Mapping[str, str | int]


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class ObjectList(NamedTuple, Generic[T]):
    metadata: ListMetadata
    items: list[T]


class WatchEvent(NamedTuple, Generic[T]):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: T | None
    """None in a bookmark, which only moves the version on."""
    version: str


class ServerTime(NamedTuple):
    """The server's clock, to the second below, and our monotonic one when it said so."""

    seconds: float
    received: float


class _Page(msgspec.Struct, Generic[T]):
    metadata: ListMetadata
    items: list[T] | None


class _Versioned(msgspec.Struct):
    metadata: ListMetadata


class _WatchEvent(msgspec.Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: msgspec.Raw


class _Details(msgspec.Struct):
    kind: str = ""


class _Status(msgspec.Struct):
    message: str
    code: int
    details: _Details = msgspec.field(default_factory=_Details)


class Client:
    """Looks for its credentials at the first request. A `kind` is the type to decode into."""

    def __init__(self, settings: PublishSettings, timeout: float | None = None) -> None:
        self._timeout = timeout or settings.kubernetes_timeout
        self._credentials = Credentials(settings.kubeconfig, PLUGIN_TIMEOUTS * self._timeout)
        self.last_reply: ServerTime | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._credentials.close()

    @property
    def server(self) -> str:
        return self._credentials.session().transport.server

    def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return self.request("GET", path, kind, query=query)

    def list(
        self, path: str, kind: type[T], accept: str = JSON, **query: str | int
    ) -> ObjectList[T]:
        shape = _Page[kind]  # type: ignore[valid-type]
        page = self.request("GET", path, shape, query=query, accept=accept)
        return ObjectList(page.metadata, page.items or [])

    def create(self, path: str, body: object, kind: type[T]) -> T:
        return self.request("POST", path, kind, body)

    def patch(self, path: str, body: object, kind: type[T], how: Patch, **query: str | int) -> T:
        return self.request("PATCH", path, kind, body, query=query, content_type=how)

    def delete(self, path: str, **preconditions: str) -> None:
        """The preconditions are `uid` and `resourceVersion`."""
        self.request("DELETE", path, msgspec.Raw, {"preconditions": preconditions})

    def request(
        self,
        method: str,
        path: str,
        kind: type[T],
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float | None = None,
    ) -> T:
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type, "Accept": accept}
        target = f"{path}?{urlencode(query)}" if query else path
        with self._open(method, target, content, headers, timeout or self._timeout) as (
            reply,
            until,
        ):
            return self._decode(self._read(reply, until), kind)

    def watch(
        self, path: str, kind: type[T], version: str, until: float, **query: str | int
    ) -> Generator[WatchEvent[T]]:
        """Changes after `version`, or with "0" after an ADDED for each object that there is.

        It ends at `until` on the monotonic clock, or sooner if the connection does. Call it again
        with the last version seen, or list again after an ExpiredError.
        """
        seconds = min(until - time.monotonic(), LONGEST_WATCH_SECONDS * random.uniform(0.5, 1))
        query |= {"watch": 1, "allowWatchBookmarks": 1, "resourceVersion": version}
        target = f"{path}?{urlencode(query | {'timeoutSeconds': max(math.ceil(seconds), 1)})}"
        until = min(until, time.monotonic() + seconds + self._timeout)
        with (
            self._open("GET", target, None, {"Accept": JSON}, self._timeout) as (reply, _),
            contextlib.suppress(*NETWORK_ERRORS),
        ):
            rest = b""
            for chunk in chunks(reply, until):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from (self._change(line, kind) for line in lines)

    def _change(self, line: bytes, kind: type[T]) -> WatchEvent[T]:
        event = self._decode(line, _WatchEvent)
        if event.type == "ERROR":
            raise self._refusal(self._decode(event.object, _Status))
        version = self._decode(event.object, _Versioned).metadata.resource_version
        found = None if event.type == "BOOKMARK" else self._decode(event.object, kind)
        return WatchEvent(event.type, found, version)

    @contextlib.contextmanager
    def _open(
        self, method: str, target: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Iterator[tuple[BaseHTTPResponse, float]]:
        """A successful reply and its deadline. It tries again only what had no effect."""
        session = first = self._credentials.session()
        until = time.monotonic() + timeout
        headers = headers | {"User-Agent": "nodeagent"}
        while True:
            try:
                reply = session.transport.send(
                    method, target, body, headers | session.headers, until
                )
                with reply:
                    if date := parsedate_tz(reply.headers.get("Date")):
                        self.last_reply = ServerTime(mktime_tz(date), time.monotonic())
                    if 200 <= reply.status < 300:
                        yield reply, until
                        return
                    refusal = self._refusal(_status(reply, self._read(reply, until)), reply)
            except NETWORK_ERRORS as error:
                raise _unreachable(session, error, timeout) from error
            if isinstance(refusal, errors.UnauthorizedError) and session is first:
                session = self._credentials.session(refused=first)
                until = time.monotonic() + timeout
            elif isinstance(refusal, errors.TooManyRequestsError):
                pause = refusal.retry_after * random.uniform(1, 1.5)
                if time.monotonic() + pause >= until:
                    raise refusal
                time.sleep(pause)
            else:
                raise refusal

    def _read(self, reply: BaseHTTPResponse, until: float) -> bytearray:
        body = bytearray()
        for chunk in chunks(reply, until):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise NodeAgentError(
                    f"a reply of {self.server} is over the limit of {MAX_REPLY_BYTES >> 20} MiB"
                )
        return body

    def _decode(self, body: bytes | bytearray | msgspec.Raw, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise NodeAgentError(
                f"the answer of {self.server} is not what a Kubernetes API server gives: {error}"
            ) from error

    def _refusal(self, status: _Status, reply: BaseHTTPResponse | None = None) -> NodeAgentError:
        session = self._credentials.session()
        message = f"the Kubernetes API at {session.transport.server} says: {status.message[:1000]}"
        match status.code:
            case 401:
                hint = f"Renew the credentials in {session.source}."
                return errors.UnauthorizedError(message, hint=hint)
            case 403:
                hint = "`nodeagent doctor` lists the permissions that are missing."
                return errors.ForbiddenError(message, hint=hint)
            case 404:
                return errors.NotFoundError(message, status.details.kind)
            case 429:
                asked = reply.headers.get("Retry-After", "") if reply else ""
                seconds = float(asked) if asked.isdecimal() else 1
                return errors.TooManyRequestsError(message, max(seconds, 0.1))
            case code if code >= 500:
                return errors.UnreachableError(message)
        kinds = {409: errors.WriteConflictError, 410: errors.ExpiredError, 422: errors.InvalidError}
        return kinds.get(status.code, errors.ApiError)(message)


def _status(reply: BaseHTTPResponse, body: bytearray) -> _Status:
    """A load balancer, and the server's own limit on requests, answer in plain text."""
    try:
        return msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return _Status(f"HTTP {reply.status} {reply.reason}", reply.status)


def _unreachable(session: Login, error: Exception, timeout: float) -> errors.UnreachableError:
    cause: BaseException = error
    while inner := cause.__cause__ or next(
        (a for a in cause.args if isinstance(a, Exception)), None
    ):
        cause = inner
    why, check = str(getattr(cause, "strerror", None) or cause), "the server's address"
    if isinstance(cause, TimeoutError):
        why = f"no answer in {timeout:g} s"
    elif isinstance(cause, ssl.SSLCertVerificationError):
        why, check = cause.verify_message, "the certificate authority"
    return errors.UnreachableError(
        f"cannot reach the Kubernetes API at {session.transport.server}: {why}",
        hint=f"Check {check} in {session.source}.",
    )
