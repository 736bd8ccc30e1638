"""What the registry needs of the API server, and what it costs there."""

import collections
import time

import pytest

from lab.members import CPU, DEGRADED, Cluster
from lab.network import eventually
from nodeagent.errors import SettingsError
from nodeagent.kubernetes.client import Client
from nodeagent.kubernetes.errors import ForbiddenError
from nodeagent.kubernetes.permissions import missing
from nodeagent.model.node import Spare
from nodeagent.registry.connect import kubernetes_permissions
from nodeagent.registry.errors import ConflictError
from nodeagent.registry.kubernetes import survey
from nodeagent.registry.wait import wait_for


@pytest.fixture
def requests(monkeypatch):
    """Counts them by method, with lists apart."""
    counts, request = collections.Counter(), Client.request

    def counted(self, method, path, *arguments, **options):
        is_list = method == "GET" and path.endswith(("/leases", "/configmaps"))
        counts["LIST" if is_list else method] += 1
        return request(self, method, path, *arguments, **options)

    monkeypatch.setattr(Client, "request", counted)
    return counts


def test_a_missing_namespace_is_named(kubernetes_url, shared_namespace, monkeypatch):
    for token, error, words in [
        ("admin", SettingsError, "has no namespace typo"),
        (shared_namespace.token, ForbiddenError, 'in the namespace "typo"'),
    ]:
        monkeypatch.setenv("KUBECONFIG", str(shared_namespace.api.kubeconfig(token)))
        with Cluster("kubernetes://typo") as cluster:
            registry = cluster.registry
            for act in (registry.membership, registry.events, registry.runs().names):
                with pytest.raises(error, match=words):
                    act()
            for act in (cluster.join, cluster.check, cluster.serve, registry.node, registry.events):
                with pytest.raises(error, match=words):
                    act("a")


def test_a_reader_can_wait_and_is_told_what_a_join_needs(cluster, shared_namespace, monkeypatch):
    cluster.join("a")
    token = shared_namespace.account("reader", ["get", "list", "watch"])
    monkeypatch.setenv("KUBECONFIG", str(shared_namespace.api.kubeconfig(token)))
    with Cluster(cluster.url, **cluster.options) as reader:
        assert wait_for(reader.registry, {"worker": 1}, 60, node="a").members
        assert reader.registry.events()
        for act in (reader.join, reader.check):
            with pytest.raises(ForbiddenError, match="cannot create resource"):
                act("b")
    settings = cluster.settings("a")
    with Client(settings.publish) as client:
        lacking = missing(client, kubernetes_permissions(settings))
    assert sorted(each.verb for each in lacking) == sorted(["create", "patch", "delete"] * 2)


def test_loopback_cannot_mix_with_other_hosts(cluster):
    cluster.join("far", address="[fd00::9]:2222")
    with pytest.raises(ConflictError, match=r"loopback address.*such as fd00::9"):
        cluster.join("near", address="[::1]:2222")


def test_joins_and_idle_beats_cost_the_same_in_a_large_cluster(cluster, requests, monkeypatch):
    def cost(act, *arguments, **options):
        requests.clear()
        act(*arguments, **options)
        return dict(requests)

    monkeypatch.setattr(survey, "LARGEST_LISTED", 3)
    sized = {"job_size": 6, "ttl": 600}
    member = cluster.serve("member", **sized)
    joins = [cost(cluster.serve, f"n{number}", **sized) for number in range(4)]
    assert joins == [{"GET": 2, "LIST": 2, "POST": 4, "PATCH": 1, "DELETE": 1}] * 4
    assert cost(member.beat, CPU) == {"GET": 1, "PATCH": 1}

    cluster.serve("down", **sized).stop()
    spare = cluster.serve("spare", **sized)
    spare.beat(CPU)
    assert cost(spare.beat, CPU) == {"GET": 5, "PATCH": 1}
    assert cost(cluster.registry.census) == {"GET": 1}
    assert cluster.registry.census()[:2] == (6, 5)


def test_a_spare_learns_of_a_vacancy_from_the_shared_survey(cluster, objects, monkeypatch):
    monkeypatch.setattr(survey, "LARGEST_LISTED", 0)
    sized = {"job_size": 2, "takeover_after": 0.01, "ttl": 3}
    cluster.join("a")
    member, spare = cluster.serve("b"), cluster.serve("spare", **sized)
    assert isinstance(spare.beat(CPU), Spare)
    objects.edit("survey", metadata={"annotations": {"nodeagent/survey": "spoilt"}})
    assert isinstance(spare.beat(CPU), Spare)
    member.stop()
    eventually(lambda: spare.beat(CPU).task == 1)


def test_a_follower_sees_changes_and_lapses_but_reads_nothing_for_a_beat(cluster, requests):
    member = cluster.serve("a")
    changes = cluster.registry.follow(time.monotonic() + 120)
    next(changes)
    for _ in range(3):
        member.beat(CPU)
    member.beat(DEGRADED)
    requests.clear()
    assert next(changes).members[0].health == "degraded"
    assert requests == {"LIST": 2}
    cluster.serve("b", ttl=1)
    assert any(each.members[-1].state == "down" for each in changes)
