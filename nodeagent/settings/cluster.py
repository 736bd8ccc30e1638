"""The [node] and [registry] sections."""

import re
from typing import Annotated

from msgspec import Meta

from nodeagent.settings.section import AbsolutePath, Clean, Seconds, Section


def job_name(text: str) -> str:
    # TensorFlow aborts the whole process on any other name.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", text):
        raise ValueError("a job name is a letter, then up to 62 letters, digits or underscores")
    return text


class NodeSettings(Section, frozen=True):
    name: str | None = None
    job: Annotated[str, Clean(job_name)] = "worker"
    task: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    address: str | None = None
    state_dir: AbsolutePath = "/var/lib/nodeagent"


class RegistrySettings(Section, frozen=True):
    url: str | None = None
    cluster: str = "default"
    ttl: Seconds = 15
    timeout: Seconds = 10
