"""The [publish] section."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from nodeagent.settings.section import AbsolutePath, Clean, Seconds, Section

Target = Literal["nfd", "kubernetes", "slurm"]

# Kubernetes and the vendors' device plugins name their own labels and resources under these.
TAKEN_DOMAINS = (
    "amazon.com",
    "amd.com",
    "google.com",
    "habana.ai",
    "intel.com",
    "k8s.io",
    "kubernetes.io",
    "nvidia.com",
)
TAINTS_OF_KUBERNETES = (
    "node.kubernetes.io/",
    "node-role.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
)


def dns_name(text: str) -> str:
    name = text.lower()
    part = "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
    if len(name) > 253 or not re.fullmatch(rf"{part}(\.{part})*", name):
        raise ValueError("Kubernetes wants a DNS name: letters, digits and dashes, joined by dots")
    return name


def _domain(text: str) -> str:
    domain = dns_name(text.removesuffix("/"))
    for taken in TAKEN_DOMAINS:
        if f".{domain}".endswith(f".{taken}"):
            raise ValueError(f"names under {taken} belong to others; use a domain of your own")
    return domain


def _key(text: str) -> str:
    prefix, slash, name = text.strip().rpartition("/")
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", name):
        raise ValueError(
            "a key is an optional DNS name and a slash, then up to 63 letters, digits, dots, "
            "dashes or underscores"
        )
    return f"{dns_name(prefix)}/{name}" if slash else name


def _taint_key(text: str) -> str | None:
    """Return a taint's key, also from the KEY=VALUE:EFFECT that kubectl takes."""
    if not text.strip():
        return None
    key = _key(re.split("[=:]", text)[0])
    if key.startswith(TAINTS_OF_KUBERNETES):
        raise ValueError("that taint belongs to Kubernetes; register the Node with one of your own")
    return key


def _keys(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_key, texts))


def _without_repeats(targets: tuple[Target, ...]) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(targets))


class PublishSettings(Section, frozen=True):
    """What the schedulers are told."""

    targets: Annotated[tuple[Target, ...], Clean(_without_repeats)] = ()
    """What the daemon keeps current: any of "nfd", "kubernetes" and "slurm"."""
    refresh_seconds: Seconds = 300
    """How often the daemon publishes while nothing changes."""
    domain: Annotated[str, Clean(_domain)] = "nodeagent.internal"
    """The prefix of the labels and resources in Kubernetes."""
    nfd_file: AbsolutePath = "/etc/kubernetes/node-feature-discovery/features.d/nodeagent"
    """The file that Node Feature Discovery reads."""
    nfd_expiry_seconds: Seconds = 900
    """How long that file's labels hold. It must be longer than refresh_seconds."""
    kubeconfig: AbsolutePath | None = None
    """Unset: the pod's service account, or the usual kubeconfig. Example: "/etc/kubeconfig\""""
    kubernetes_node: Annotated[str, Clean(dns_name)] | None = None
    """The name of this machine's Node. Unset: this node's name. Example: "node-7\""""
    kubernetes_timeout: Seconds = 10
    """The deadline of one request to the API server."""
    startup_taint: Annotated[str, Clean(_taint_key)] | None = None
    """A taint's key, kept on in each boot until the node is fit. Unset: none. Example:
    "example.com/new" """
    cordon: bool = False
    """Cordon the Node while it is unhealthy or a check is pending. A drain always cordons."""
    cordon_limit_percent: Annotated[float, Meta(ge=0, le=100)] = 20
    """A fault cordons no Node once this share of them has our cordon. One is always allowed."""
    location_labels: Annotated[tuple[str, ...], Clean(_keys)] | None = None
    """The Node's labels that give node.location, from wide to narrow.

    Unset: the region, the zone, and the cloud's or Topograph's. Example: ["example.com/rack"]
    """
    slurm_file: AbsolutePath | None = None
    """Unset: gres.conf in the state directory. Example: "/etc/slurm/nodeagent-gres.conf\""""

    def __post_init__(self) -> None:
        if "nfd" in self.targets and self.nfd_expiry_seconds <= self.refresh_seconds:
            raise ValueError("nfd_expiry_seconds must be longer than refresh_seconds")
