"""Reads the settings again for a daemon that keeps running."""

from collections.abc import Callable
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from nodeagent import log as logging
from nodeagent.errors import NodeAgentError
from nodeagent.health import notices
from nodeagent.health.notices import NoticeCode
from nodeagent.model.condition import Condition, Health
from nodeagent.registry.base import Registry
from nodeagent.settings import Settings

log = structlog.get_logger()

TOPIC = "settings"
# These say who the node is, where its record is, or what the daemon listens on.
READ_AT_START = {
    "node": ("name", "job", "task", "address", "job_size", "state_dir"),
    "registry": ("url", "cluster", "prefix", "ttl"),
    "service": ("metrics",),
}


class Reloader(NamedTuple):
    load: Callable[[], Settings]
    registries: list[Registry]

    def reload(self, running: Settings) -> Settings:
        """Return the settings to go by. What could not be taken over becomes a condition."""
        try:
            settings, waiting = _keeping_identity(self.load(), running)
            for registry in self.registries:
                registry.reconnect(settings)
        except NodeAgentError as error:
            logging.configure(running.log.level)
            message = f"the new settings were refused, so the old ones hold: {error.message}"
            _tell(NoticeCode.RELOAD_FAILED, message, error.hint or "Fix that, and reload again.")
            return running
        if waiting:
            message = f"the new value of {', '.join(waiting)} needs a restart of the daemon"
            _tell(NoticeCode.RESTART_NEEDED, message, "Run `systemctl restart nodeagent`.")
        else:
            notices.post(TOPIC, None)
        log.info("reloaded the settings")
        return settings


def _keeping_identity(new: Settings, running: Settings) -> tuple[Settings, list[str]]:
    waiting = []
    for section, names in READ_AT_START.items():
        kept = {name: getattr(getattr(running, section), name) for name in names}
        wanted = getattr(new, section)
        waiting += [f"{section}.{name}" for name in names if getattr(wanted, name) != kept[name]]
        try:
            new = replace(new, **{section: replace(wanted, **kept)})
        except ValueError as error:
            raise NodeAgentError(f"[{section}] needs a restart: {error}") from error
    return new, waiting


def _tell(code: NoticeCode, message: str, remedy: str) -> None:
    log.error(message, hint=remedy)
    notices.post(TOPIC, Condition(code, message, Health.DEGRADED, TOPIC, remedy=remedy))
