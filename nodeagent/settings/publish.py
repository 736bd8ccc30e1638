"""The [publish] section."""

from typing import Literal

from nodeagent.settings.section import Section


class PublishSettings(Section, frozen=True):
    targets: tuple[Literal["nfd", "kubernetes", "slurm"], ...] = ()
