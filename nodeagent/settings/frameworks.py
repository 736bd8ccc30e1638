"""The [frameworks] section."""

from nodeagent.settings.section import Section


class FrameworkSettings(Section, frozen=True):
    xla_devices: bool = False
