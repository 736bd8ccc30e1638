"""The [publish] section."""

import re
from typing import Annotated, Literal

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


def _without_repeats(targets: tuple[Target, ...]) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(targets))


class PublishSettings(Section, frozen=True):
    targets: Annotated[tuple[Target, ...], Clean(_without_repeats)] = ()
    refresh_seconds: Seconds = 300
    domain: Annotated[str, Clean(_domain)] = "nodeagent.internal"
    nfd_file: AbsolutePath = "/etc/kubernetes/node-feature-discovery/features.d/nodeagent"
    nfd_expiry_seconds: Seconds = 900
    kubeconfig: AbsolutePath | None = None
    kubernetes_node: Annotated[str, Clean(dns_name)] | None = None
    kubernetes_timeout: Seconds = 10
    slurm_file: AbsolutePath | None = None

    def __post_init__(self) -> None:
        if "nfd" in self.targets and self.nfd_expiry_seconds <= self.refresh_seconds:
            raise ValueError("nfd_expiry_seconds must be longer than refresh_seconds")
