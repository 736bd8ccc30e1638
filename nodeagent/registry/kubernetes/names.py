"""The names and labels of a cluster's objects."""

import hashlib
import re
from enum import StrEnum
from typing import NamedTuple, Self

from nodeagent.model.address import Address
from nodeagent.registry.identity import canonical_host
from nodeagent.settings.cluster import RegistrySettings

DOMAIN = "nodeagent/"
# A label's value holds 63 characters.
LONGEST_PLAIN = 40
HASH_DIGITS = 20


class Role(StrEnum):
    """What an object is for."""

    NODE = "node"
    TASK = "task"
    ADDRESS = "address"
    TICKET = "ticket"
    SPARE = "spare"
    SURVEY = "survey"
    RUN = "run"
    PARTICIPANT = "participant"
    CATALOG = "checkpoints"

    @property
    def is_lease(self) -> bool:
        return self not in (Role.NODE, Role.RUN, Role.CATALOG)


class Name(NamedTuple):
    role: Role
    text: str


def escaped(text: str) -> str:
    """Fit for a label or for a part of a name. Only a hashed text has two dashes in a row."""
    if len(text) <= LONGEST_PLAIN and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text):
        return text
    readable = "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:LONGEST_PLAIN] or "x"
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return f"{readable}--{digest[:HASH_DIGITS]}"


class Names(NamedTuple):
    cluster: str

    @classmethod
    def of(cls, settings: RegistrySettings) -> Self:
        usual = settings.prefix == RegistrySettings().prefix
        return cls(settings.cluster if usual else f"{settings.prefix}/{settings.cluster}")

    def name(self, role: Role, *parts: str) -> Name:
        return Name(role, ".".join(["nodeagent", *map(escaped, (self.cluster, role, *parts))]))

    def task(self, job: str, task: int) -> Name:
        return self.name(Role.TASK, job, str(task))

    def address(self, address: Address) -> Name:
        return self.name(Role.ADDRESS, canonical_host(address.host), str(address.port))

    def labels(self, role: Role, **more: str) -> dict[str, str]:
        labels = {"cluster": self.cluster, "role": role, **more}
        return {DOMAIN + key: escaped(value) for key, value in labels.items()}

    def selector(self, *roles: Role, **more: str) -> str:
        equal = {"cluster": self.cluster, **more}
        terms = (f"{DOMAIN}{key}={escaped(value)}" for key, value in equal.items())
        return ",".join([*terms, f"{DOMAIN}role in ({','.join(roles)})"])
