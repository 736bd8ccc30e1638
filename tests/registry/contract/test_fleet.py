"""Draining and evicting many nodes."""

from lab.network import eventually
from nodeagent.errors import UnavailableError
from nodeagent.registry import fleet
from nodeagent.registry.errors import NotMemberError


def test_one_unknown_name_does_not_stop_the_others(cluster):
    for name in "abc":
        cluster.join(name)
    drained = fleet.drain(cluster.registry, ["a", "typo", "b", "a"], "rack 7", "ops")
    assert isinstance(drained.pop("typo"), NotMemberError)
    assert {name: node.drained for name, node in drained.items()} == {"a": "rack 7", "b": "rack 7"}
    assert [member.ready for member in cluster.registry.membership().members] == [0, 0, 1]

    for dry_run, left in ((True, ["a", "b", "c"]), (False, ["b"])):
        evicted = fleet.evict(cluster.registry, ["a", "typo", "c"], "ops", dry_run=dry_run)
        assert isinstance(evicted.pop("typo"), NotMemberError)
        assert {name: node.task for name, node in evicted.items()} == {"a": 0, "c": 2}
        assert list(cluster.tasks()) == left


def test_only_the_drains_of_names_that_are_not_here_are_absent(cluster):
    registry = cluster.registry
    for name in "member", "evicted", "left":
        cluster.join(name, job_size=3)
    cluster.serve("spare", job_size=3)
    for name in "member", "evicted", "spare", "new":
        registry.drain(name, f"why {name}", "ops", unjoined=True)
    registry.remove("evicted", "ops")
    registry.remove("left")
    absent = [(each.node, each.drained) for each in registry.absent_drains()]
    assert absent == [("evicted", "why evicted"), ("new", "why new")]


def test_evicting_the_long_down_spares_all_others(cluster):
    def evicted(names=(), **options):
        return list(fleet.evict(cluster.registry, names, "ops", **options))

    cluster.join("by-up-alone")
    cluster.serve("up")
    for name in ("gone", "named"):
        cluster.serve(name).stop()
    assert evicted(down_for=600) == evicted(["gone", "up"], down_for=600) == []
    assert evicted(down_for=0, dry_run=True) == ["gone", "named"]
    assert evicted(["named", "up"], down_for=0) == ["named"]
    assert eventually(lambda: evicted(down_for=0.5)) == ["gone"]
    assert list(cluster.tasks()) == ["by-up-alone", "up"]


def test_a_node_that_came_back_after_it_was_listed_is_not_evicted(cluster, monkeypatch):
    cluster.serve("a").stop()
    listed = cluster.registry.membership()
    cluster.serve("a")
    monkeypatch.setattr(cluster.registry, "membership", lambda: listed)
    assert fleet.evict(cluster.registry, [], "ops", down_for=0) == {}
    assert cluster.state("a") == "up"


def test_after_an_outage_the_other_nodes_are_not_each_waited_for(cluster, monkeypatch):
    def away(name, *_, **__):
        tried.append(name)
        raise outage

    tried, outage = [], UnavailableError("away")
    monkeypatch.setattr(cluster.registry, "drain", away)
    assert fleet.drain(cluster.registry, "abc", None, "ops") == dict.fromkeys("abc", outage)
    assert tried == ["a"]
