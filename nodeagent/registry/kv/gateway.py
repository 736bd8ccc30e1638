"""Calls etcd's JSON gateway: failover between endpoints, deadlines, and logging in."""

import select
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TypeVar

import msgspec
import urllib3
from urllib3 import BaseHTTPResponse

from nodeagent.errors import NodeAgentError, SettingsError, UnavailableError
from nodeagent.model.address import Address
from nodeagent.registry import credentials
from nodeagent.registry.kv.failures import GATEWAY_ADVICE, CallFailure, explain, give_up
from nodeagent.registry.retry import attempts
from nodeagent.settings.cluster import RegistrySettings, RegistryUrl

SHORTEST_TRY = 1.0
BATCH_SECONDS = 0.05
CHUNK_BYTES = 2**20
MAX_REPLY_BYTES = 2**30
LOGIN = "auth/authenticate"
# gRPC's status codes. These say "not now": canceled, unknown, too slow, internal, unavailable.
RETRYABLE = {1, 2, 4, 13, 14}
PERMISSION_DENIED = 7
UNAUTHENTICATED = 16

T = TypeVar("T")


class EtcdRefusalError(NodeAgentError):
    """etcd understood the request, and said no."""


class _EndpointError(Exception):
    def __init__(self, why: str, remedy: str | None = None) -> None:
        self.failure = CallFailure(why, remedy)


class _Status(msgspec.Struct):
    code: int = 0
    grpc_code: int = 0
    message: str = ""


class _Envelope(msgspec.Struct):
    """A failed call gives its status at the top. A failed stream gives it under `error`."""

    error: _Status | str | None = None
    code: int = 0
    message: str = ""


class _Login(msgspec.Struct):
    token: str


class Gateway:
    def __init__(self, url: RegistryUrl, settings: RegistrySettings) -> None:
        self._settings = settings
        self._tls = credentials.tls_context(settings) if url.scheme == "etcds" else None
        self._pools = {endpoint: self._pool(endpoint) for endpoint in url.endpoints}
        self._preferred = url.endpoints[0]
        self._token: str | None = None
        # A silent endpoint must leave time for the others before the call or the lease runs out.
        # Giving up any sooner would only add to the load of one that is slow.
        share = min(settings.timeout, settings.ttl * 2 / 3) / len(url.endpoints)
        self._try_timeout = max(share, SHORTEST_TRY)

    def call(self, path: str, request: object, kind: type[T], timeout: float | None = None) -> T:
        def ask(endpoint: Address, deadline: float) -> T:
            return self._receive(self._send(endpoint, path, request, deadline), kind, deadline)

        return self._with_failover(ask, timeout or self._settings.timeout)

    def stream(self, path: str, request: object, kind: type[T], until: float) -> Generator[list[T]]:
        """Messages, in batches of those that arrive together. Ends when it breaks or idles."""

        def begin(endpoint: Address, deadline: float) -> BaseHTTPResponse:
            response = self._send(endpoint, path, request, deadline)
            if response.status != 200:
                self._receive(response, kind, deadline)
            return response

        timeout = min(self._settings.timeout, max(until - time.monotonic(), SHORTEST_TRY))
        with self._with_failover(begin, timeout) as response:
            batch: list[T] = []
            rest = b""
            with suppress(OSError, urllib3.exceptions.HTTPError, _EndpointError):
                # What looks like more may be only the end of a chunk, which must not hold a batch.
                while chunk := _read(
                    response, until, BATCH_SECONDS if batch else self._try_timeout
                ):
                    *lines, rest = (rest + chunk).split(b"\n")
                    batch += [self._decode(line, kind) for line in lines]
                    if batch and (response.closed or not _has_more(response)):
                        yield batch
                        batch = []
            if batch:
                yield batch

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _pool(self, endpoint: Address) -> urllib3.HTTPConnectionPool:
        if self._tls:
            return urllib3.HTTPSConnectionPool(*endpoint, retries=False, ssl_context=self._tls)
        return urllib3.HTTPConnectionPool(*endpoint, retries=False)

    def _with_failover(self, ask: Callable[[Address, float], T], timeout: float) -> T:
        deadline = time.monotonic() + timeout
        failures = dict.fromkeys(self._pools, CallFailure("there was no time left to try it"))
        tried: set[Address] = set()
        for _ in attempts(deadline):
            for endpoint in self._rotation():
                remaining = deadline - time.monotonic()
                if remaining <= 0:
                    break
                try:
                    answer = ask(endpoint, deadline)
                except _EndpointError as error:
                    failure = error.failure
                except (OSError, urllib3.exceptions.HTTPError) as error:
                    failure = explain(error, tls=bool(self._tls))
                else:
                    self._preferred = endpoint
                    return answer
                # A last try that the deadline cut short says less than the one before.
                if endpoint not in tried or time.monotonic() < deadline:
                    failures[endpoint] = failure
                tried.add(endpoint)
                self._preferred = self._rotation(endpoint)[1 % len(self._pools)]
            if all(failure.remedy for failure in failures.values()):
                break
        raise give_up(failures)

    def _rotation(self, first: Address | None = None) -> list[Address]:
        endpoints = list(self._pools)
        start = endpoints.index(first or self._preferred)
        return endpoints[start:] + endpoints[:start]

    def _send(
        self, endpoint: Address, path: str, request: object, deadline: float
    ) -> BaseHTTPResponse:
        # A member that is cut off from its leader then says so at once, and ends its watches.
        headers = {"Grpc-Metadata-hasleader": "true"}
        if self._settings.user and path != LOGIN:
            headers["Authorization"] = self._token or self._log_in(endpoint, deadline)
        seconds = max(min(self._try_timeout, deadline - time.monotonic()), 0.001)
        return self._pools[endpoint].urlopen(
            "POST",
            f"/v3/{path}",
            body=msgspec.json.encode(request),
            headers=headers,
            timeout=urllib3.Timeout(total=seconds),
            redirect=False,
            preload_content=False,
        )

    def _log_in(self, endpoint: Address, deadline: float) -> str:
        request = {"name": self._settings.user, "password": credentials.password(self._settings)}
        login = self._receive(self._send(endpoint, LOGIN, request, deadline), _Login, deadline)
        self._token = login.token
        return login.token

    def _receive(self, response: BaseHTTPResponse, kind: type[T], deadline: float) -> T:
        with response:
            body = bytearray()
            while chunk := _read(response, deadline, self._try_timeout):
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise _EndpointError("its reply is over the limit of 1 GiB")
        if b"CommonName of client" in body[:100]:
            raise _EndpointError(
                "with logins on, it refuses a client certificate that has a Common Name",
                "Issue this node a certificate with no Common Name, and set registry.user.",
            )
        return self._decode(bytes(body), kind, response.status)

    def _decode(self, body: bytes, kind: type[T], http_status: int = 200) -> T:
        try:
            envelope = msgspec.json.decode(body, type=_Envelope)
            if isinstance(status := envelope.error, _Status):
                raise self._error(status.code or status.grpc_code, status.message)
            if envelope.code:
                raise self._error(envelope.code, envelope.message)
            if http_status == 200:
                # 64-bit numbers come as strings.
                return msgspec.json.decode(body, type=kind, strict=False)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
        raise _EndpointError(
            f"its answer (HTTP {http_status}) is not from etcd's v3 JSON gateway ({GATEWAY_ADVICE})"
        )

    def _error(self, code: int, message: str) -> Exception:
        message, user = message.removeprefix("etcdserver: ")[:200], self._settings.user
        if code == UNAUTHENTICATED or "revision of auth store" in message:
            self._token = None
            return _EndpointError("the login had expired")
        # A learner says "unavailable" up to etcd 3.5, and "failed precondition" from 3.6.
        if code in RETRYABLE or "too many requests" in message or "for learner" in message:
            return _EndpointError(message)
        if "database space exceeded" in message:
            return UnavailableError(
                "etcd is at its storage quota (database space exceeded), and takes no writes",
                hint="Run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm disarm`, "
                "and start etcd with --auto-compaction-retention.",
            )
        if "authentication failed" in message:
            file = credentials.credential_file(self._settings, "password_file")
            return SettingsError(
                f"etcd refused the password of user {user}",
                hint=f"Check registry.user, and the password in {file}.",
            )
        if "user name is empty" in message or (code == PERMISSION_DENIED and not user):
            return SettingsError(
                "etcd requires a login", hint="Set registry.user and registry.password_file."
            )
        if "authentication is not enabled" in message:
            return SettingsError(
                f"registry.user is {user}, but etcd has logins turned off",
                hint="Run `etcdctl auth enable`, or remove the setting.",
            )
        if code == PERMISSION_DENIED:
            prefix = f"{self._settings.prefix.rstrip('/')}/{self._settings.cluster}/"
            return SettingsError(
                f"etcd does not permit user {user} to do this",
                hint=f"Grant its role readwrite on the prefix {prefix}.",
            )
        return EtcdRefusalError(f"etcd refused a request: {message}")


def _read(response: BaseHTTPResponse, deadline: float, idle: float) -> bytes:
    if (remaining := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    if socket := getattr(response.connection, "sock", None):
        socket.settimeout(min(remaining, idle))
    return response.read1(CHUNK_BYTES)


def _has_more(response: BaseHTTPResponse) -> bool:
    poll = select.poll()
    poll.register(response, select.POLLIN)
    return bool(poll.poll(0))
