"""The [node] and [registry] sections, and the names, addresses and URLs that they hold."""

import re
from enum import StrEnum
from typing import Annotated, NamedTuple, Self

from msgspec import Meta

from nodeagent.model.address import Address
from nodeagent.settings.section import AbsolutePath, Clean, Seconds, Section, absolute_path

ETCD_PORT = 2379
MAX_ENDPOINTS = 32
MAX_LOCATION_LEVELS = 8
# Each beat is a write there. At this TTL, they are half as many as the kubelets' own.
KUBERNETES_TTL = 60


class NodeDefault(StrEnum):
    """Equal to the same word from a user, and yet told from it."""

    JOB = "worker"


class RegistryUrl(NamedTuple):
    scheme: str
    path: str = ""
    endpoints: tuple[Address, ...] = ()
    namespace: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, rest = text.strip().partition("://")
        scheme = scheme.lower()
        if scheme == "sqlite" and rest.startswith("/") and not rest.endswith("/"):
            return cls(scheme, path=absolute_path(rest))
        if scheme == "kubernetes":
            return cls(scheme, namespace=_namespace(rest))
        if scheme not in ("etcd", "etcds"):
            raise ValueError(
                "a registry is sqlite:///PATH, etcd://HOST:PORT,..., etcds://... "
                "or kubernetes://NAMESPACE"
            )
        parts = [part.strip().removeprefix(f"{scheme}://").rstrip("/") for part in rest.split(",")]
        endpoints = dict.fromkeys(Address.parse(part, ETCD_PORT) for part in parts if part)
        if not 1 <= len(endpoints) <= MAX_ENDPOINTS:
            raise ValueError(f"an etcd URL names from 1 to {MAX_ENDPOINTS} endpoints")
        return cls(scheme, endpoints=tuple(endpoints))

    def __str__(self) -> str:
        place = self.path or self.namespace or ",".join(map(str, self.endpoints))
        return f"{self.scheme}://{place}"


def _namespace(text: str) -> str:
    name = text.strip().rstrip("/").lower()
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError(
            "kubernetes:// is followed by a namespace, of up to 63 letters, digits or dashes; "
            "the server comes from the kubeconfig"
        )
    return name


def job_name(text: str) -> str:
    # TensorFlow aborts the whole process on any other name.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", text):
        raise ValueError("a job name is a letter, then up to 62 letters, digits or underscores")
    return text


def simple_name(text: str) -> str:
    """A node's or a cluster's name. Like a host name, it has no letter case."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}", text.strip()):
        raise ValueError(
            "a name is up to 253 letters, digits, dots, dashes or underscores, "
            "and starts with neither a dot nor a dash"
        )
    return text.strip().lower()


def one_line(text: str) -> str:
    return " ".join(text.split())


def _location(text: str) -> str:
    levels = [level.strip() for level in text.strip().strip("/").split("/")]
    if len(levels) > MAX_LOCATION_LEVELS or not all(
        re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,62}", level) for level in levels
    ):
        raise ValueError(
            f"a location is up to {MAX_LOCATION_LEVELS} names from wide to narrow, as in "
            "block-2/rack-7, each of up to 63 letters, digits, dots, dashes or underscores"
        )
    return "/".join(levels).lower()


def _address(text: str) -> str:
    return str(Address.parse(text))


def _registry_url(text: str) -> str:
    # An error from here would quote the password, so the section refuses it instead.
    return text if _holds_login(text) else str(RegistryUrl.parse(text))


def _holds_login(url: str) -> bool:
    return "@" in url and not url.lower().startswith("sqlite:")


class NodeSettings(Section, frozen=True):
    name: Annotated[str, Clean(simple_name)] | None = None
    """The name that owns this node's task, kept in lower case. Unset: the host name. Example:
    "node-7" """
    job: Annotated[str, Clean(job_name)] = NodeDefault.JOB
    """The job to join: a letter, then up to 62 letters, digits or underscores."""
    task: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    """The task index. Unset: the lowest free one, kept from then on. Example: 0"""
    address: Annotated[str, Clean(_address)] | None = None
    """Where peers reach the task. Unset: the machine's address, and a free port from 2222. Example:
    "192.0.2.7:2222" """
    location: Annotated[str, Clean(_location)] | None = None
    """Up to 8 names, from wide to narrow. Unset: on Kubernetes, by publish.location_labels.
    Example: "block-2/rack-7" """
    job_size: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    """How many tasks the job has. Further nodes wait as spares. Unset: the job grows. Example: 8"""
    takeover_after: Seconds = 300
    """How long a member of a full job must be down before this node may take its task."""
    drain_reason: Annotated[str, Meta(min_length=1, max_length=1000), Clean(one_line)] = (
        "no reason was given"
    )
    """What `drain` records without --reason."""
    state_dir: AbsolutePath = "/var/lib/nodeagent"
    """The folder for the disks' history, lasting faults and the default registry."""

    def __post_init__(self) -> None:
        if self.job_size and self.task and self.task >= self.job_size:
            raise ValueError(f"a job of size {self.job_size} has no task {self.task}")


class RegistrySettings(Section, frozen=True):
    url: Annotated[str, Clean(_registry_url)] | None = None
    """sqlite:///PATH, etcd://HOST:PORT,... (etcds:// for TLS) or kubernetes://NAMESPACE. Unset:
    SQLite in node.state_dir. Example: "etcds://etcd-0.example,etcd-1.example" """
    cluster: Annotated[str, Clean(simple_name)] = "default"
    """One registry can hold many clusters."""
    prefix: AbsolutePath = "/nodeagent"
    """The start of every key."""
    ttl: Annotated[float, Meta(ge=1, le=3600)] = 15
    """How long a member stays up without a heartbeat. On Kubernetes the default is 60."""
    timeout: Seconds = 10
    """The deadline of one call, with its retries."""
    wait_timeout: Annotated[float, Meta(ge=0, le=365 * 24 * 3600)] = 600
    """How long commands wait. 0 looks once."""
    ca_file: AbsolutePath | None = None
    """The CA of etcd's certificate. Unset: the systemd credential, or the system's. Example:
    "/etc/nodeagent/etcd-ca.pem" """
    cert_file: AbsolutePath | None = None
    """The client's. Unset: the systemd credential. Example: "/etc/nodeagent/etcd-cert.pem" """
    key_file: AbsolutePath | None = None
    """Its key, unencrypted. Unset: the systemd credential, or in cert_file. Example:
    "/etc/nodeagent/etcd-key.pem" """
    user: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    """The etcd user. Unset: no login. Example: "nodeagent" """
    password_file: AbsolutePath | None = None
    """The password. Unset: the systemd credential. Example:
    "/etc/nodeagent/etcd-password" """

    def __post_init__(self) -> None:
        if _holds_login(self.url or ""):
            raise ValueError("url cannot hold a login; set user and password_file")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password_file and not self.user:
            raise ValueError("password_file needs user")
        if (self.ca_file or self.cert_file) and (self.url or "").startswith("etcd://"):
            raise ValueError("certificates are set, but etcd:// is not encrypted; use etcds://")
