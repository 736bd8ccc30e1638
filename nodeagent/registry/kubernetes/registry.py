"""The registry in a Kubernetes namespace."""

import math
import time
from collections.abc import Iterator, Mapping

from nodeagent.errors import SettingsError
from nodeagent.kubernetes.client import Client
from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member, Membership, Spare
from nodeagent.registry.backend import BEATS_PER_TTL
from nodeagent.registry.base import Census, RegistryOf
from nodeagent.registry.kubernetes import expiry, leases, view
from nodeagent.registry.kubernetes.api import Api
from nodeagent.registry.kubernetes.names import Role
from nodeagent.registry.kubernetes.objects import Content
from nodeagent.registry.kubernetes.runs import KubernetesRuns
from nodeagent.registry.kubernetes.session import KubernetesSession
from nodeagent.registry.kubernetes.space import NodeObjects, Space
from nodeagent.registry.kubernetes.survey import survey
from nodeagent.registry.stored import Update
from nodeagent.settings import Settings


class KubernetesRegistry(RegistryOf[NodeObjects]):
    def __init__(self, namespace: str, settings: Settings) -> None:
        options = settings.registry
        self.cluster = options.cluster
        self._beat_seconds = options.ttl / BEATS_PER_TTL
        api = Api(Client(settings.publish, options.timeout), namespace, options.timeout)
        self.space = Space(api, options)

    def read(self, name: str) -> NodeObjects:
        return self.space.read(name)

    def read_all(self) -> Iterator[NodeObjects]:
        return view.all_nodes(self.space)

    def read_absent(self) -> Iterator[NodeObjects]:
        return view.absent_nodes(self.space)

    def write(self, node: NodeObjects, update: Update) -> bool:
        """Freeing a task begins with its Lease, and fails if the node has just renewed that."""
        space = self.space
        try:
            for lease in leases.held_by(space, node) if update.frees else ():
                space.api.delete(lease)
            saved = space.save(node, update)
            if not update.stops:
                leases.refresh(space, saved)
            elif saved.record:
                name = space.names.task(saved.record.job, saved.record.task)
                space.api.put(name, leases.task_content(space, saved.record, {}), node.lease)
            elif node.lease:
                space.api.delete(node.lease)
        except WriteConflictError:
            return False
        if update.frees:
            expiry.sweep(space.api, space.names)
        return True

    def session(self, settings: Settings, *, serving: bool) -> KubernetesSession:
        return KubernetesSession(self.space, settings.registry.ttl, serving=serving)

    def dated(self, node: NodeObjects) -> Member | Spare | BadRecord | None:
        return self.space.dated(node)

    def history_of(self, node: NodeObjects) -> list[Event]:
        return self.space.events(node)

    def seconds_down(self, node: NodeObjects) -> float:
        if not (node.lease and node.record):
            return 0
        return time.monotonic() - self.space.down_since(node.lease, stopped=node.record.stopped)

    def stays_down(self, node: NodeObjects) -> bool:
        """An old stamp is no ground for taking a task: it may be the API server that was away."""
        stopped = node.record and node.record.stopped
        return bool(stopped or (node.lease and self.space.stays_silent(node.lease)))

    def stray_claims(self, node: NodeObjects) -> BadRecord | None:
        held = not node.stored and leases.held_by(self.space, node)
        return BadRecord(self.space.key(node.name), "is missing") if held else None

    def check_exists(self) -> None:
        self.space.api.check_namespace()

    def check_writable(self) -> None:
        for kind in (Role.NODE, Role.TASK):
            self.space.api.check_writable(kind)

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

    def reconnect(self, settings: Settings) -> None:
        client = Client(settings.publish, settings.registry.timeout)
        if client.server != self.space.api.client.server:
            raise SettingsError(f"another API server, {client.server}, needs a restart")
        self.space.api.client = client

    def close(self) -> None:
        self.space.api.client.close()
