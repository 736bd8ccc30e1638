"""When a program that shows no progress has hung."""

from typing import NamedTuple

from nodeagent.settings.supervisor import SupervisorSettings


class Progress(NamedTuple):
    """When a command started, last printed and last touched its progress file."""

    started_at: float
    printed_at: float | None = None
    touched_at: float | None = None

    def missed_limit(self, settings: SupervisorSettings, now: float) -> float | None:
        """The timeout that has run out, if one has.

        Only a touch ends the start early, as launchers print a banner before a slow compile.
        """
        if self.touched_at is None and now - self.started_at < (settings.start_timeout or 0):
            return None
        signs = [it for it in (self.printed_at, self.touched_at) if it is not None]
        limit = settings.hang_timeout if signs else settings.start_timeout or settings.hang_timeout
        return limit if limit and now - max(signs, default=self.started_at) >= limit else None
