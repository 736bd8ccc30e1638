"""Connections to one API server, with one client certificate."""

import contextlib
import ipaddress
import os
import socket
import ssl
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import urllib3
from urllib3 import BaseHTTPResponse

from nodeagent.kubernetes.kubeconfig import Cluster

IDLE_CONNECTIONS = 4
CHUNK_BYTES = 2**18
PIPE_BYTES = 2**16
# A watch is silent while nothing changes, so only TCP can tell that the server has vanished.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 15),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
]


class ClientCertificate(NamedTuple):
    chain: bytes
    key: bytes


class Transport:
    """Raises ValueError for a cluster or certificate that cannot work."""

    def __init__(self, cluster: Cluster, certificate: ClientCertificate | None) -> None:
        self._made_for = cluster, certificate
        server = cluster.server.strip().rstrip("/")
        self.server = server if "://" in server else f"https://{server}"
        url = urllib3.util.parse_url(self.server)
        if url.scheme not in ("https", "http") or not url.host:
            raise ValueError(f"its server {cluster.server!r} is not an https:// URL")
        options: dict[str, Any] = {"maxsize": IDLE_CONNECTIONS, "socket_options": SOCKET_OPTIONS}
        if url.scheme == "https":
            options["ssl_context"] = _tls_context(cluster, certificate)
            options["server_hostname"] = cluster.tls_server_name
        proxy = cluster.proxy_url
        if not proxy and not _bypasses_proxy(url.host):
            proxy = urllib.request.getproxies().get(url.scheme)
        self._pool = _through(proxy, options) if proxy else urllib3.PoolManager(**options)

    def serves(self, cluster: Cluster, certificate: ClientCertificate | None) -> bool:
        return self._made_for == (cluster, certificate)

    def send(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], until: float
    ) -> BaseHTTPResponse:
        return self._pool.urlopen(
            method,
            self.server + path,
            body=body,
            headers=headers,
            timeout=urllib3.Timeout(total=max(until - time.monotonic(), 0.001)),
            retries=False,
            redirect=False,
            preload_content=False,
        )

    def close(self) -> None:
        self._pool.clear()


def chunks(response: BaseHTTPResponse, until: float) -> Iterator[bytes]:
    """A reply's body as it comes. One deadline holds for all of it."""
    while (remaining := until - time.monotonic()) > 0:
        if connection := getattr(response.connection, "sock", None):
            connection.settimeout(remaining)
        if not (chunk := response.read1(CHUNK_BYTES)):
            return
        yield chunk
    raise TimeoutError


def _bypasses_proxy(host: str) -> bool:
    """As in kubectl, an entry of NO_PROXY may also be a range of addresses."""
    for entry in (os.environ.get("NO_PROXY") or os.environ.get("no_proxy", "")).split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host.strip("[]")) in ipaddress.ip_network(entry.strip(), False):
                return True
    return bool(urllib.request.proxy_bypass(host))


def _through(proxy: str, options: Mapping[str, Any]) -> urllib3.ProxyManager:
    url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=url.auth and urllib.parse.unquote(url.auth))
    return urllib3.ProxyManager(url.url, proxy_headers=login, **options)


def _tls_context(cluster: Cluster, certificate: ClientCertificate | None) -> ssl.SSLContext:
    # Not the default context: from Python 3.13 that refuses the authorities of older clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authority := cluster.certificate_authority_data:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        elif cluster.insecure_skip_tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        else:
            context.load_default_certs()
    except ssl.SSLError as error:
        raise ValueError("its certificate authority is not a PEM certificate") from error
    if certificate:
        try:
            with _as_file(certificate.chain) as chain, _as_file(certificate.key) as key:
                context.load_cert_chain(chain, key, password=b"")
        except OSError as error:
            raise ValueError(
                "its client certificate and key are not a PEM pair without a passphrase"
            ) from error
    return context


@contextlib.contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """OpenSSL takes a key only by its path, and a pipe keeps it off the disk."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        with os.fdopen(writer, "wb", buffering=0) as pipe:
            pipe.write(content[:PIPE_BYTES])
        yield f"/proc/self/fd/{reader}"
    finally:
        os.close(reader)
