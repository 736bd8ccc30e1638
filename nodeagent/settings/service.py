"""The [service] and [log] sections."""

from typing import Literal

from nodeagent.settings.section import Seconds, Section


class ServiceSettings(Section, frozen=True):
    rescan_interval: Seconds = 300


class LogSettings(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
