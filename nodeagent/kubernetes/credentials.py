"""Keeps the credentials current: tokens and certificates are replaced while a daemon runs."""

import base64
import math
import threading
import time
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.kubernetes import kubeconfig
from nodeagent.kubernetes.kubeconfig import Cluster, User
from nodeagent.kubernetes.plugin import run_plugin
from nodeagent.kubernetes.transport import ClientCertificate, Transport

# The kubelet replaces a pod's token, and its own certificate, minutes before the old one lapses.
REREAD_SECONDS = 60
EXPIRY_MARGIN_SECONDS = 10


class Login(NamedTuple):
    source: str
    transport: Transport
    headers: dict[str, str]
    renew_at: float


class _ClientAuth(NamedTuple):
    authorization: str | None
    certificate: ClientCertificate | None
    seconds_valid: float


class Credentials:
    def __init__(self, path: str | None, plugin_timeout: float) -> None:
        self._path, self._plugin_timeout = path, plugin_timeout
        self._lock = threading.Lock()
        self._session: Login | None = None

    def session(self, refused: Login | None = None) -> Login:
        """A session that the server has `refused` is renewed, once for all threads."""
        with self._lock:
            known = self._session
            if known is None or known is refused or time.monotonic() >= known.renew_at:
                known = self._session = self._renewed(known)
            return known

    def close(self) -> None:
        if self._session:
            self._session.transport.close()
        self._session = None

    def _renewed(self, old: Login | None) -> Login:
        context = kubeconfig.find_context(self._path)
        try:
            cluster = _with_authority(context.cluster)
            proof = self._prove(context.user, cluster)
            if old and old.transport.serves(cluster, proof.certificate):
                transport = old.transport
            else:
                transport = Transport(cluster, proof.certificate)
        except ValueError as error:
            raise context.unusable(error) from error
        headers = {"Authorization": proof.authorization} if proof.authorization else {}
        return Login(context.source, transport, headers, time.monotonic() + proof.seconds_valid)

    def _prove(self, user: User, cluster: Cluster) -> _ClientAuth:
        certificate = None
        if chain := _content(user.client_certificate_data, user.client_certificate):
            if not (key := _content(user.client_key_data, user.client_key)):
                raise ValueError("its user has a client certificate, but no key")
            certificate = ClientCertificate(chain, key)
        authorization = _authorization(user)
        if authorization or not user.plugin:
            return _ClientAuth(authorization, certificate, REREAD_SECONDS)
        issued = run_plugin(user.plugin, cluster, self._plugin_timeout)
        if issued.client_certificate_data and issued.client_key_data:
            certificate = ClientCertificate(
                issued.client_certificate_data.encode(), issued.client_key_data.encode()
            )
        expiry = issued.expiration_timestamp
        seconds = expiry.timestamp() - time.time() - EXPIRY_MARGIN_SECONDS if expiry else math.inf
        return _ClientAuth(issued.token and _bearer(issued.token), certificate, seconds)


def _with_authority(cluster: Cluster) -> Cluster:
    authority = _content(cluster.certificate_authority_data, cluster.certificate_authority)
    return replace(cluster, certificate_authority=None, certificate_authority_data=authority)


def _authorization(user: User) -> str | None:
    if user.token_file:
        return _bearer(kubeconfig.read(user.token_file).decode("utf-8-sig", errors="replace"))
    if user.token:
        return _bearer(user.token)
    if user.username and user.password:
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    if user.auth_provider and not user.plugin:
        raise ValueError("auth-provider is not supported; use a credential plugin (exec)")
    return None


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("its token is empty, or not one line of ASCII")
    return f"Bearer {token}"


def _content(inline: bytes | None, path: str | None) -> bytes | None:
    return inline or (kubeconfig.read(path) if path else None)
