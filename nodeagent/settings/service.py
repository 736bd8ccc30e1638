"""The [service] and [log] sections."""

from typing import Annotated, Literal

from nodeagent.model.address import Address
from nodeagent.settings.section import Clean, Seconds, Section

EVERY_INTERFACE = "0.0.0.0"


def listen_address(text: str) -> Address:
    """`HOST:PORT` to listen on. Unlike a peer's address, it may stand for every interface."""
    host, colon, port = text.strip().rpartition(":")
    if not colon or text.strip().endswith("]"):
        raise ValueError("it needs a host and a port, such as 127.0.0.1:9477 or 0.0.0.0:9477")
    if host in ("", EVERY_INTERFACE, "[::]"):
        return Address(host.strip("[]") or EVERY_INTERFACE, Address.parse(f"any:{port}").port)
    return Address.parse(text)


def _metrics(text: str) -> str | None:
    return str(listen_address(text)) if text else None


class ServiceSettings(Section, frozen=True):
    metrics: Annotated[str, Clean(_metrics)] | None = None
    """Where to serve metrics and probes. Unset: nowhere. Example: "127.0.0.1:9477" """
    rescan_interval: Seconds = 300
    """The time between full scans, which catch what no event announced."""


class LogSettings(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """"debug", "info", "warning" or "error"."""
