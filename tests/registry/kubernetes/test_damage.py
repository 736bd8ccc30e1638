"""Objects of ours that someone deleted or edited, and changes that were left half made."""

import contextlib
import itertools
import json

import pytest

from lab.members import CPU, Cluster
from lab.network import eventually
from nodeagent.errors import UnavailableError
from nodeagent.kubernetes.errors import UnreachableError
from nodeagent.model.node import Removed, Spare
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import BadRecordError, ConflictError
from nodeagent.registry.kubernetes import expiry, leases, session

ALONE = {"job_size": 1, "takeover_after": 0.01}
LEASE = "task.worker.0"


def edit_record(objects, **fields):
    record = json.loads(objects.get("node.a")["data"]["record"]) | fields
    objects.edit("node.a", data={"record": json.dumps(record)})


DAMAGE = {
    "no lease": lambda objects: objects.delete(LEASE),
    "no config map": lambda objects: objects.delete("node.a"),
    "another holder": lambda objects: objects.edit(LEASE, spec={"holderIdentity": "b"}),
    "a holder that ends alike": lambda objects: objects.edit(LEASE, spec={"holderIdentity": "x/a"}),
    "another address": lambda objects: edit_record(objects, address="edited.test:1"),
    "no labels": lambda objects: objects.edit(LEASE, metadata={"labels": None}),
    "a spoilt brief": lambda objects: objects.edit(
        LEASE, metadata={"annotations": {"nodeagent/brief": "spoilt"}}
    ),
    "a spoilt record": lambda objects: objects.edit("node.a", data={"record": "{"}),
    "no data": lambda objects: objects.edit("node.a", data=None),
    "another's task": lambda objects: edit_record(objects, task=1),
    "a free task": lambda objects: edit_record(objects, task=7),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_gives_no_task_away_and_is_repaired_by_the_next_beat(
    cluster, objects, damage
):
    beats = cluster.serve("a")
    cluster.join("b")
    cluster.registry.drain("a", "new fan", "ops")
    before = beats.beat(CPU)
    DAMAGE[damage](objects)

    damaged = cluster.registry.membership()
    assert damaged.bad_records
    assert {(each.node, each.task) for each in damaged.members} <= {("a", 0), ("b", 1)}
    assert cluster.join("newcomer").task == 2

    assert beats.beat(CPU) == before
    (brief,), whole = cluster.registry.roster(), cluster.registry.membership()
    assert (whole.members[0], whole.bad_records, brief.bad_records) == (before, (), ())
    assert [each.node for each in brief.members] == ["a", "b", "newcomer"]


@pytest.mark.parametrize("damage", ["no lease", "no config map", "a spoilt record"])
def test_evict_clears_up_after_damage(cluster, objects, damage):
    cluster.join("a")
    DAMAGE[damage](objects)
    assert cluster.registry.remove("a", "ops").problem
    assert objects.names() == ["node.a"]
    assert cluster.registry.membership().bad_records == ()


def test_up_restores_what_is_its_own_but_keeps_a_record_that_it_cannot_read(cluster, objects):
    for name in "zab":
        cluster.join(name)
    cluster.registry.remove("z")
    objects.delete("node.a", "task.worker.2")
    assert [cluster.join(name).task for name in "ab"] == [1, 2]
    edit_record(objects, format_version=2)
    with pytest.raises(BadRecordError, match="needs a newer nodeagent"):
        cluster.join("a")


def test_daemons_refill_an_emptied_namespace_before_any_spare(cluster, objects):
    sized = {"job_size": 2, "takeover_after": 0.01}
    evicted = cluster.serve("evicted", job="ps")
    cluster.registry.remove("evicted", "ops")
    members = [cluster.serve(name, **sized) for name in "ab"]
    spare = cluster.serve("spare", **sized)
    evicted.beat(CPU)
    objects.delete(*objects.names())

    assert "lost data" in spare.beat(CPU).why
    assert isinstance(evicted.beat(CPU), Removed)
    assert [beats.beat(CPU).task for beats in members[::-1]] == [1, 0]
    assert (cluster.tasks(), cluster.spares()) == ({"a": 0, "b": 1}, ["spare"])


def test_a_member_gives_way_if_its_task_was_taken_when_nothing_showed_it_held(cluster, objects):
    beats = cluster.serve("a", **ALONE)
    objects.delete(*objects.names())
    cluster.join("b", **ALONE)
    assert isinstance(beats.beat(CPU), Spare)
    assert cluster.tasks() == {"b": 0}


def test_an_address_stays_taken_without_its_claim_which_comes_back(cluster, objects):
    beats = cluster.serve("a")
    (claim,) = (name for name in objects.names() if name.startswith("address."))
    objects.delete(claim)
    with pytest.raises(ConflictError, match="held by node a"):
        cluster.join("b", address="a.test:2222")
    for _ in range(session.BEATS_PER_FULL_CHECK):
        beats.beat(CPU)
    assert claim in objects.names()


def test_other_peoples_labels_and_annotations_stay(cluster, objects):
    beats, theirs = cluster.serve("a"), {"example.com/team": "vision"}
    for name in ("node.a", LEASE):
        objects.edit(name, metadata={"labels": theirs, "annotations": theirs})
    beats.beat(CPU)
    beats.stop()
    for name, part in itertools.product(("node.a", LEASE), ("labels", "annotations")):
        assert theirs.items() <= objects.get(name)["metadata"][part].items()


def test_what_has_expired_is_swept_but_no_member_and_no_drain(cluster, objects, monkeypatch):
    for name in ("member", "gone", "drained", "last"):
        cluster.join(name)
    cluster.serve("spare", job_size=4)
    cluster.registry.drain("drained", "new fan", "ops")
    for name in ("gone", "drained"):
        cluster.registry.remove(name)
    assert {"node.gone", "node.spare", "spare.spare"} <= set(objects.names())
    today = expiry._today(cluster.registry.space.api)
    monkeypatch.setattr(expiry, "_today", lambda _: today + 32)
    cluster.registry.remove("last")
    left = {name for name in objects.names() if not name.startswith("address.")}
    assert left == {"node.member", "node.drained", "node.last", LEASE}


class Died(BaseException):
    pass


def interrupted(cluster, act, write, error):
    """Act, with an error just after this write has taken effect. False if it made fewer."""
    with open_registry(cluster.settings("actor")) as registry:
        client, writes = registry.space.api.client, itertools.count(1)
        request = client.request

        def lossy(method, *arguments, **options):
            reply = request(method, *arguments, **options)
            if method != "GET" and next(writes) == write:
                raise error
            return reply

        client.request = lossy
        with contextlib.suppress(Died):
            act(registry)
        return next(writes) > write


@pytest.mark.parametrize("error", [Died(), UnreachableError("the reply was lost")], ids=repr)
@pytest.mark.parametrize("change", ["join", "takeover", "evict"])
def test_a_change_that_is_cut_short_after_any_write_can_be_finished(kubernetes_url, change, error):
    def act(registry):
        if change == "evict":
            return registry.remove("old", "ops")
        return registry.join(cluster.settings("new", **ALONE), CPU)

    for write in itertools.count(1):
        with Cluster(kubernetes_url) as cluster:
            if change != "join":
                cluster.serve("old").stop()
                cluster.wait_until_replaceable("old", **ALONE)
            if not interrupted(cluster, act, write, error):
                break
            if isinstance(error, Died):
                act(cluster.registry)
            expected = {} if change == "evict" else {"new": 0}
            if change == "takeover":
                assert isinstance(cluster.serve("old", **ALONE).beat(CPU), Spare)
            assert (cluster.tasks(), cluster.registry.membership().bad_records) == (expected, ())
    assert write > 3


def test_the_claim_of_a_newcomer_that_died_lapses(cluster, monkeypatch):
    def join(registry):
        registry.join(cluster.settings("dies", **ALONE), CPU)

    def another():
        with contextlib.suppress(UnavailableError, ConflictError):
            return cluster.join("next", address="dies.test:2222", **ALONE)

    monkeypatch.setattr(leases, "PENDING_SECONDS", 1)
    assert interrupted(cluster, join, 3, Died())
    assert eventually(another).task == 0
