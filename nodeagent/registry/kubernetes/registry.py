"""The registry in a Kubernetes namespace."""

import math
from collections.abc import Iterator, Mapping
from operator import attrgetter

from nodeagent.kubernetes.client import Client
from nodeagent.model.event import Event
from nodeagent.model.node import Advertisement, BadRecord, Member, Membership, Removed, Spare
from nodeagent.registry import history
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.kubernetes import expiry, operations, view
from nodeagent.registry.kubernetes.api import Api
from nodeagent.registry.kubernetes.heartbeat import KubernetesHeartbeat
from nodeagent.registry.kubernetes.join import Joiner
from nodeagent.registry.kubernetes.names import Role
from nodeagent.registry.kubernetes.objects import Content
from nodeagent.registry.kubernetes.runs import KubernetesRuns
from nodeagent.registry.kubernetes.space import Space
from nodeagent.registry.kubernetes.survey import survey
from nodeagent.registry.protocol import BEATS_PER_TTL, Census, Registry
from nodeagent.settings import Settings


class KubernetesRegistry(Registry):
    def __init__(self, namespace: str, settings: Settings) -> None:
        options = settings.registry
        self.cluster = options.cluster
        self._beat_seconds = options.ttl / BEATS_PER_TTL
        api = Api(Client(settings.publish, options.timeout), namespace, options.timeout)
        self.space = Space(api, options)

    def check_join(self, settings: Settings) -> None:
        candidate = Candidate(settings, Advertisement(), serving=False)
        Joiner(self.space, candidate, dry_run=True).check()

    def join(self, settings: Settings, advertisement: Advertisement) -> Member:
        return Joiner(self.space, Candidate(settings, advertisement, serving=False)).join()

    def heartbeat(self, settings: Settings) -> KubernetesHeartbeat:
        return KubernetesHeartbeat(self.space, settings)

    def node(self, name: str) -> Member | Spare:
        return self.space.node(self.space.read(name))

    def find(self, name: str) -> Member | Spare | Removed:
        own = self.space.read(name)
        return self.space.node(own) if self.space.found(own) else self.space.removed(own)

    def absent_drains(self) -> list[Removed]:
        names = sorted({event.node for event in self.events() if event.kind == "drained"})
        return [it for it in map(self.find, names) if isinstance(it, Removed) and it.drained]

    def membership(self) -> Membership:
        return view.membership(self.space)

    def follow(self, deadline: float = math.inf) -> Iterator[Membership]:
        return view.follow(self.space, deadline)

    def roster(
        self, wanted: Mapping[str, int] | None = None, deadline: float = 0, node: str | None = None
    ) -> Iterator[Membership]:
        return view.roster(self.space, wanted or {}, deadline, node)

    def census(self) -> Census:
        return survey(self.space, self._beat_seconds).census

    def drain(
        self, name: str, reason: str | None, by: str, *, unjoined: bool = False
    ) -> Member | Spare | Removed:
        return operations.drain(self.space, name, reason, by, unjoined=unjoined)

    def remove(
        self, name: str, by: str | None = None, down_for: float | None = None
    ) -> Member | Spare | BadRecord | None:
        if removed := operations.remove(self.space, name, by, down_for):
            expiry.sweep(self.space.api, self.space.names)
        return removed

    def events(self, name: str | None = None, since: float = 0) -> list[Event]:
        space = self.space
        events = space.events(space.read(name)) if name else view.events(space)
        if not events:
            space.api.check_namespace()
        return sorted(history.recent(events, since), key=attrgetter("time"))

    def add_event(self, event: Event) -> None:
        operations.add_event(self.space, event)

    def runs(self) -> KubernetesRuns:
        return KubernetesRuns(self.space)

    def put_catalog(self, run: str, user: str, data: bytes) -> None:
        api, names = self.space.api, self.space.names
        name = names.name(Role.CATALOG, run, user)
        labels = names.labels(Role.CATALOG, run=run, user=user)
        content = Content(labels, {"catalog": data.decode(errors="replace")})
        self.space.racing(lambda _: api.ensure(name, content, api.get(name)))

    def catalogs(self, run: str | None = None, user: str | None = None) -> list[bytes]:
        labels = {key: text for key, text in (("run", run), ("user", user)) if text is not None}
        found = self.space.listed(Role.CATALOG, **labels).objects
        return [each.data.get("catalog", "").encode() for each in found]

    def close(self) -> None:
        self.space.api.client.close()
