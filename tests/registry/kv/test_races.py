"""Lost replies, dead newcomers and writers that get in first, staged behind the protocol."""

import time
from unittest.mock import Mock

import pytest

from lab.members import CPU, Cluster
from lab.network import eventually
from nodeagent.errors import UnavailableError
from nodeagent.registry import fleet
from nodeagent.registry.errors import JobFullError
from nodeagent.registry.kv.store import Read, Write, new_lease

SIZED = {"job_size": 2, "takeover_after": 0.01}


def everything(cluster):
    space = cluster.registry.space
    return space.read(Read(f"{space.keys.root}/", prefix=True))


def just_before_the_commit(cluster, monkeypatch, work):
    def overtaken(*arguments):
        monkeypatch.undo()
        work()
        return cluster.registry.space.commit(*arguments)

    monkeypatch.setattr(cluster.registry.space, "commit", overtaken)


def leave_a_ticket(cluster):
    space, lease = cluster.registry.space, new_lease()
    space.store.grant(lease, 600)
    space.commit([Write(ticket := space.keys.ticket("worker", "dead"), b"", lease)], {})
    return ticket


def test_checks_refusals_repeats_and_beats_write_nothing(cluster):
    cluster.check("a")
    assert everything(cluster) == {}
    cluster.join("a")
    heartbeats = [cluster.serve(name, **SIZED) for name in ("b", "spare")]
    before = everything(cluster)
    cluster.join("a")
    with pytest.raises(JobFullError):
        cluster.join("c", **SIZED)
    for heartbeat in heartbeats * 3:
        heartbeat.beat(CPU)
    assert everything(cluster) == before


@pytest.mark.parametrize("repeated", [1, 2])
def test_a_request_that_is_repeated_after_a_lost_reply_takes_no_second_task(
    cluster, repeated, monkeypatch
):
    cluster.join("a")
    store, calls = cluster.registry.space.store, []
    transact = store.transact

    def lossy(*arguments):
        calls.append(arguments)
        if len(calls) == repeated:
            assert transact(*arguments).committed
        return transact(*arguments)

    monkeypatch.setattr(store, "transact", lossy)
    assert cluster.registry.join(cluster.settings("b"), CPU).task == 1
    assert cluster.join("c").task == 2
    assert cluster.registry.membership().generation == 3
    assert [event.kind for event in cluster.registry.events("b")] == ["joined"]


def test_a_lost_reply_is_made_good_even_when_slow_calls_have_used_up_the_timeout(
    sqlite_url, monkeypatch
):
    with Cluster(sqlite_url, timeout=0.01) as cluster:
        commit = cluster.registry.space.commit

        def slow_and_lossy(*arguments):
            monkeypatch.undo()
            commit(*arguments)
            time.sleep(0.02)
            return commit(*arguments)

        monkeypatch.setattr(cluster.registry.space, "commit", slow_and_lossy)
        assert cluster.registry.join(cluster.settings("a"), CPU).task == 0


def test_the_index_of_a_newcomer_that_died_in_the_queue_is_filled_later(cluster):
    ticket = leave_a_ticket(cluster)
    assert cluster.join("a").task == 1
    cluster.registry.space.commit([Write(ticket, None)], {})
    assert cluster.join("b").task == 0


def test_a_dead_newcomers_ticket_does_not_make_a_job_full(cluster):
    cluster.join("a", **SIZED)
    leave_a_ticket(cluster)
    cluster.check("b", **SIZED)
    assert cluster.join("b", **SIZED).task == 1


def test_a_member_that_returns_during_the_takeover_keeps_its_task(cluster, monkeypatch):
    cluster.join("a")
    cluster.serve("b").stop()
    cluster.wait_until_replaceable("b", **SIZED)
    just_before_the_commit(cluster, monkeypatch, lambda: cluster.serve("b"))
    with pytest.raises(JobFullError):
        cluster.registry.join(cluster.settings("new", **SIZED), CPU)
    assert cluster.tasks() == {"a": 0, "b": 1}


@pytest.mark.parametrize(("ttl", "heir"), [(600, "b"), (2, "spare")])
def test_a_spare_that_is_back_first_from_an_outage_waits_for_the_members(
    cluster, monkeypatch, ttl, heir
):
    cluster.join("a")
    cluster.serve("b", ttl=2)
    spare = cluster.registry.heartbeat(cluster.settings("spare", ttl=ttl, **SIZED))
    monkeypatch.setattr(
        cluster.registry.space.store, "grant", Mock(side_effect=UnavailableError(""))
    )
    with pytest.raises(UnavailableError):
        spare.beat(CPU)
    monkeypatch.undo()
    cluster.wait_until_replaceable("b", **SIZED)
    eventually(lambda: spare.beat(CPU) and heir in cluster.tasks())
    assert cluster.tasks() == {"a": 0, heir: 1}


def test_a_member_that_returns_during_its_eviction_keeps_its_task(cluster, monkeypatch):
    cluster.serve("a").stop()
    just_before_the_commit(cluster, monkeypatch, lambda: cluster.serve("a"))
    assert fleet.evict(cluster.registry, [], "ops", down_for=0) == {}
    assert cluster.state("a") == "up"


def test_a_spare_that_is_drained_while_it_takes_a_task_does_not_get_it(cluster, monkeypatch):
    cluster.join("a", job_size=1)
    spare = cluster.registry.heartbeat(cluster.settings("spare", job_size=1))
    spare.beat(CPU)
    cluster.registry.remove("a")
    just_before_the_commit(
        cluster, monkeypatch, lambda: cluster.registry.drain("spare", "x", "ops")
    )
    assert spare.beat(CPU).task is None
    assert cluster.join("b", job_size=1).task == 0


def test_an_unreadable_presence_with_no_lease_does_not_lock_a_node_out(cluster):
    space = cluster.registry.space
    space.commit([Write(space.keys.presence("a"), b"\xff")], {})
    cluster.serve("a").stop()
    assert cluster.state("a") == "down"
