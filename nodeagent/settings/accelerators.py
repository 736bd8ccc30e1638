"""The [accelerators] section."""

from typing import Annotated

from msgspec import Meta

from nodeagent.settings.section import Seconds, Section


class AcceleratorSettings(Section, frozen=True):
    expect: Annotated[int, Meta(ge=0, le=4096)] | None = None
    timeout: Seconds = 20
