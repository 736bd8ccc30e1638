"""Puts into words why an etcd endpoint failed, and whether trying again can help."""

import errno
import http.client
import ssl
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import urllib3.exceptions

from nodeagent.errors import NodeAgentError, SettingsError, UnavailableError
from nodeagent.model.address import Address

# OpenSSL's names for the alerts by which a server turns down a client's certificate.
CLIENT_CERTIFICATE_ALERTS = ("BAD_CERTIFICATE", "CERTIFICATE_", "UNKNOWN_CA")
GATEWAY_ADVICE = "if etcd has --listen-client-http-urls, name that port"


class CallFailure(NamedTuple):
    why: str
    remedy: str | None = None
    """Set when the fault lies in our settings, so that another try would end the same way."""


def explain(error: BaseException, *, tls: bool) -> CallFailure:
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLError) and (failure := _explain_tls(cause)):
            return failure
    root = causes[-1]
    if isinstance(root, TimeoutError):
        return CallFailure("no answer in time")
    closed = (
        ConnectionResetError,
        ssl.SSLEOFError,
        ssl.SSLZeroReturnError,
        http.client.BadStatusLine,
    )
    if isinstance(root, closed) or getattr(root, "errno", None) == errno.EPIPE:
        other = "etcd:// if it has no TLS" if tls else "etcds:// if it has TLS"
        return CallFailure(f"it closed the connection (use {other}; {GATEWAY_ADVICE})")
    return CallFailure(str(getattr(root, "strerror", None) or root).lower())


def give_up(failures: Mapping[Address, CallFailure]) -> NodeAgentError:
    details = "; ".join(f"{endpoint}: {failure.why}" for endpoint, failure in failures.items())
    remedies = [failure.remedy for failure in failures.values()]
    if all(remedies):
        return SettingsError(f"cannot use etcd at {details}", hint=remedies[0])
    return UnavailableError(
        f"cannot reach etcd at {details}",
        hint="Check registry.url, and that most of etcd's members are running.",
    )


def _explain_tls(error: ssl.SSLError) -> CallFailure | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return CallFailure(
            f"its server certificate is not trusted ({error.verify_message})",
            "Set registry.ca_file to the CA that signed it, use a host that it names, "
            "and check this machine's clock.",
        )
    reason = getattr(error, "reason", None) or ""
    if "ALERT" in reason and any(alert in reason for alert in CLIENT_CERTIFICATE_ALERTS):
        return CallFailure(
            "it wants a valid client certificate, and ours is missing or was refused",
            "Set registry.cert_file and registry.key_file to a pair that etcd's CA signed.",
        )
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return CallFailure("it does not speak TLS", "Use etcd:// in registry.url.")
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    """From urllib3's wrappers down to what the socket said."""
    yield error
    if isinstance(error, urllib3.exceptions.HTTPError):
        wrapped = (part for part in error.args if isinstance(part, BaseException))
        if cause := error.__cause__ or next(wrapped, None):
            yield from _causes(cause)
