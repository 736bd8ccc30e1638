"""Runs in a namespace: a ConfigMap for each run's document, and a Lease for each participant."""

import functools
import math
from collections.abc import Iterator
from contextlib import suppress

from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.model.run import Participant, Run
from nodeagent.registry.kubernetes import expiry
from nodeagent.registry.kubernetes.api import Listed, Selection
from nodeagent.registry.kubernetes.names import Role
from nodeagent.registry.kubernetes.objects import Content, Object, write_order
from nodeagent.registry.kubernetes.space import Space
from nodeagent.registry.membership import reread
from nodeagent.registry.runs import (
    KEEP_SECONDS,
    NOTHING,
    Runs,
    Stored,
    check_session,
    decode_participant,
    decode_run,
    encode_participant,
    encode_run,
)


class KubernetesRuns(Runs):
    def __init__(self, space: Space) -> None:
        self._space = space
        self._api = space.api
        self._written: dict[str, Object] = {}

    def names(self) -> list[str]:
        documents = self._space.listed(Role.RUN).objects
        if not documents:
            self._api.check_namespace()
        return sorted(each.data["name"] for each in documents if "name" in each.data)

    def read(self, name: str) -> Stored:
        return _stored(name, self._api.get(self._space.names.name(Role.RUN, name)))

    def replace(self, name: str, run: Run, revision: str) -> None:
        names = self._space.names
        document = names.name(Role.RUN, name)
        old = self._api.get(document)
        if (old.version if old else "") != revision:
            return
        labels = names.labels(Role.RUN, run=name) | expiry.label(self._api, KEEP_SECONDS)
        content = Content(labels, {"name": name, "run": encode_run(run).decode()})
        with suppress(WriteConflictError):
            self._api.put(document, content, old)
        if run.exit_code is not None or not run.seats:
            expiry.sweep(self._api, names)

    def follow(self, name: str, deadline: float = math.inf) -> Iterator[Stored]:
        document = Selection.of(self._space.names.name(Role.RUN, name))
        for listed in self._follow(document, deadline):
            yield _stored(name, next(iter(listed.objects), None))

    def beat(self, name: str, participant: Participant, ttl: float) -> None:
        api, names = self._api, self._space.names
        own = names.name(Role.PARTICIPANT, name, participant.node)
        fields = {"participant": encode_participant(participant).decode()}

        def step(_: int) -> Object:
            # Taken out first, so that after any failure the next beat trusts nothing.
            old = self._written.pop(own.text, None) or self._own_lease(name, participant)
            labels = names.labels(Role.PARTICIPANT, run=name, node=participant.node)
            same = old and old.fields.items() >= fields.items()
            order = {"changed": _changed(old)} if old and same else {}
            content = Content(labels | expiry.label(api, 0), fields | order, participant.node)
            return api.put(own, content._replace(ttl=math.ceil(ttl)), old)

        self._written[own.text] = self._space.racing(step)

    def withdraw(self, name: str, participant: Participant) -> None:
        own = self._space.names.name(Role.PARTICIPANT, name, participant.node)
        self._written.pop(own.text, None)
        lease = self._api.get(own)
        if lease and (holder := _participant(lease)) and holder.session == participant.session:
            self._api.discard([lease])

    def participants(self, name: str) -> tuple[Participant, ...]:
        return self._in_order(self._space.listed(Role.PARTICIPANT, run=name))

    def follow_participants(
        self, name: str, node: str | None = None, deadline: float = math.inf
    ) -> Iterator[tuple[Participant, ...]]:
        chosen = self._space.selection(Role.PARTICIPANT, run=name)
        if node:
            chosen = Selection.of(self._space.names.name(Role.PARTICIPANT, name, node))
        return map(self._in_order, self._follow(chosen, deadline))

    def _follow(self, selection: Selection, deadline: float) -> Iterator[Listed]:
        def wait(last: Listed) -> None:
            self._api.await_change(selection, last, deadline, ignoring="changed")

        return reread(functools.partial(self._api.list, selection), wait, deadline)

    def _own_lease(self, name: str, participant: Participant) -> Object | None:
        lease = self._api.get(self._space.names.name(Role.PARTICIPANT, name, participant.node))
        if lease and not self._api.clock.lapsed(lease):
            check_session(name, participant, _participant(lease))
        return lease

    def _in_order(self, listed: Listed) -> tuple[Participant, ...]:
        alive = (each for each in listed.objects if each.ttl and not self._api.clock.lapsed(each))
        ordered = sorted(alive, key=lambda lease: write_order(_changed(lease)))
        return tuple(filter(None, map(_participant, ordered)))


def _stored(name: str, document: Object | None) -> Stored:
    if document is None:
        return NOTHING
    return Stored(decode_run(name, document.data.get("run", "").encode()), document.version)


def _participant(lease: Object) -> Participant | None:
    return decode_participant(lease.fields.get("participant", "").encode())


def _changed(lease: Object) -> str:
    """The version that the last change got. The first beat after that notes it down."""
    return lease.fields.get("changed", lease.version)
