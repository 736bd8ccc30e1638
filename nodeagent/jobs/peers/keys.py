"""A process's key pair, and the TLS contexts in which it proves itself to one peer.

`ssl` checks certificates, and nodes publish bare keys. So each side signs a certificate for itself,
and turns the other's public key into the only authority that the connection trusts.
"""

import base64
import os
import ssl
from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nodeagent.jobs.memory_file import memory_file

KEY_LENGTH = 43
CONTEXTS_KEPT = 32
# Certificates hold at any time that a node's clock may show. A key ends with its process.
VALID_FROM = datetime(1950, 1, 1)
VALID_UNTIL = datetime(9999, 12, 31)


class Identity:
    """An Ed25519 key pair that exists only in memory. Without a `secret`, it is a new one."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._private = (
            Ed25519PrivateKey.from_private_bytes(secret) if secret else Ed25519PrivateKey.generate()
        )
        public = self._private.public_key()
        self.key = base64.urlsafe_b64encode(public.public_bytes_raw()).decode().rstrip("=")
        """The public half, as `KEY_LENGTH` characters for a node's record."""
        self._chain = self._certify(public, subject="peer", issuer=self.key, authority=False)
        self._chain += self._private.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        )
        self.context = lru_cache(CONTEXTS_KEPT)(self._make_context)

    @property
    def secret(self) -> bytes:
        """The private half, for a child process that speaks in this one's name."""
        return self._private.private_bytes_raw()

    def _make_context(self, peer_key: str, *, server: bool) -> ssl.SSLContext:
        """Return a context that accepts only the holder of `peer_key`, or raise `ValueError`."""
        public = Ed25519PublicKey.from_public_bytes(base64.urlsafe_b64decode(peer_key + "="))
        authority = self._certify(public, subject=peer_key, issuer="self", authority=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=authority.decode())
        if server:
            context.num_tickets = 0
        # `ssl` takes a key only by a path.
        with os.fdopen(memory_file("peer-key"), "wb", buffering=0) as memory:
            memory.write(self._chain)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
        return context

    def _certify(
        self, public: Ed25519PublicKey, *, subject: str, issuer: str, authority: bool
    ) -> bytes:
        return (
            x509.CertificateBuilder()
            .subject_name(_named(subject))
            .issuer_name(_named(issuer))
            .public_key(public)
            .serial_number(1)
            .not_valid_before(VALID_FROM)
            .not_valid_after(VALID_UNTIL)
            .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
            .sign(self._private, algorithm=None)
            .public_bytes(Encoding.PEM)
        )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
