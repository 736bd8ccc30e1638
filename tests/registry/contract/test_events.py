"""What the cluster remembers of each node."""

import time

from lab.members import CPU, DEGRADED, UNHEALTHY
from lab.network import eventually
from nodeagent.model.event import Event
from nodeagent.registry import history

ALONE = {"job_size": 1, "takeover_after": 0.01}


def told(cluster, *arguments):
    return [(event.node, event.kind) for event in cluster.registry.events(*arguments)]


def test_a_nodes_life_is_told_in_order_also_after_it_is_gone(cluster):
    began = time.time()
    heartbeat = cluster.serve("a")
    for advertisement in (UNHEALTHY, UNHEALTHY, CPU):
        heartbeat.beat(advertisement)
    for reason in ("new fan", "new fan", None):
        cluster.registry.drain("a", reason, "ops")
    heartbeat.stop()
    cluster.join("a")
    cluster.registry.remove("a", "bastion")

    events = cluster.registry.events()
    assert [(event.kind, event.message) for event in events] == [
        ("joined", "joined as task 0 of job worker, at a.test:2222"),
        ("fault", "unhealthy: 0000:04:00.0: Xid 48 (xid)"),
        ("cleared", "no longer so: 0000:04:00.0: Xid 48 (xid)"),
        ("drained", "was drained by ops: new fan"),
        ("undrained", "was undrained by ops"),
        ("down", "its agent was stopped"),
        ("up", "is up again, as task 0 of job worker"),
        ("evicted", "was evicted by bastion, freeing task 0 of job worker"),
    ]
    assert began <= events[0].time <= events[-1].time <= time.time()
    assert cluster.registry.events("a") == events
    assert cluster.registry.events(since=events[5].time) == events[5:]
    assert cluster.registry.events("stranger") == []


def test_a_silent_lapse_is_told_once_while_it_lasts_and_after_a_takeover_or_a_return(cluster):
    returns = cluster.serve("returns", ttl=2, job="ps")
    cluster.serve("dies", ttl=2, **ALONE)
    cluster.serve("spare", ttl=2, **ALONE)
    downs = {("dies", "down"), ("returns", "down"), ("spare", "down")}
    eventually(lambda: downs <= set(told(cluster)))
    noticed = time.time()

    cluster.registry.drain("returns", "silent", "ops")
    returns.beat(CPU)
    cluster.wait_until_replaceable("dies", **ALONE)
    cluster.serve("spare", **ALONE)
    assert [kind for _, kind in told(cluster, "returns")] == ["joined", "down", "drained", "up"]
    assert [kind for _, kind in told(cluster, "dies")] == ["joined", "down", "replaced"]
    assert [kind for _, kind in told(cluster, "spare")] == ["spare", "down", "joined", "takeover"]
    assert all(e.time <= noticed + 1 for e in cluster.registry.events() if e.kind == "down")


def test_a_flapping_node_floods_neither_its_own_history_nor_anothers(cluster):
    cluster.join("quiet")
    heartbeat = cluster.serve("flaps")
    for _ in range(40):
        heartbeat.beat(DEGRADED)
        heartbeat.beat(CPU)
    events = cluster.registry.events()
    assert [(event.node, event.kind) for event in events[:2]] == [
        ("quiet", "joined"),
        ("flaps", "joined"),
    ]
    assert len(events) == 8
    assert [(event.kind, event.count) for event in events[-2:]] == [("fault", 38), ("cleared", 38)]


def test_added_events_are_bounded_in_number_size_and_age(cluster):
    cluster.join("a")
    cluster.registry.add_event(Event(time.time() - history.MAX_AGE - 1, "a", "ancient", ""))
    assert told(cluster) == [("a", "joined")]
    for number in range(history.MAX_EVENTS + 5):
        cluster.registry.add_event(Event(time.time(), "a", f"kind{number}", "x" * 10_000))
    cluster.registry.add_event(last := Event(time.time(), "never-joined", "incident", "crashed"))
    events = cluster.registry.events()
    assert len(events) == history.MAX_EVENTS + 1
    assert max(len(event.message) for event in events) == history.MAX_TEXT
    assert events[-1] == last
