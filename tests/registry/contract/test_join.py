"""Task indices and addresses."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.members import EIGHT_GPUS, Cluster
from nodeagent.errors import NodeAgentError
from nodeagent.model.address import Address
from nodeagent.model.condition import Condition
from nodeagent.model.node import Advertisement
from nodeagent.registry.errors import ConflictError, JobFullError, NotMemberError


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def test_each_job_counts_from_zero_and_a_node_keeps_its_task(cluster):
    for name, job in [("b", "worker"), ("p", "ps"), ("a", "worker"), ("w", "worker_2")]:
        cluster.join(name, job=job)
    before = cluster.registry.membership()
    assert cluster.join("a").task == 1
    assert cluster.registry.membership() == before
    assert list(cluster.tasks().items()) == [("p", 0), ("b", 0), ("a", 1), ("w", 0)]


def test_clusters_do_not_see_each_other(cluster):
    cluster.join("a")
    with Cluster(cluster.url, cluster=f"{cluster.registry.cluster}-2") as other:
        other.join("b")
        assert (cluster.tasks(), other.tasks()) == ({"a": 0}, {"b": 0})


def test_newcomers_take_the_lowest_free_index_around_explicit_ones(cluster):
    for task in (1, 4, 5, 6, 7, 8, 2**31 - 1):
        cluster.join(f"explicit{task}", task=task)
    assert [cluster.join(name).task for name in "abcd"] == [0, 2, 3, 9]


def test_newcomers_fill_gaps_lowest_first(cluster):
    for number in range(9):
        cluster.join(f"n{number}")
    assert cluster.registry.remove("n7").task == 7
    cluster.registry.remove("n1")
    assert cluster.registry.remove("n1") is None
    assert [
        cluster.join(name, address=f"n1.test:{port}").task
        for name, port in zip("abc", (2222, 1, 2), strict=True)
    ] == [1, 7, 9]


def test_a_crowd_with_explicit_tasks_and_default_ports_ends_dense(cluster):
    def arrive(number):
        explicit = number if number % 10 == 3 else None
        try:
            return cluster.join(f"n{number}", task=explicit, address=None)
        except ConflictError:
            return cluster.join(f"n{number}", address=None)

    members = at_once(arrive, range(40))
    assert sorted(member.task for member in members) == list(range(40))
    assert len({member.address for member in members}) == 40
    assert cluster.tasks() == {member.node: member.task for member in members}


def test_one_node_joining_many_times_at_once_gets_one_task(cluster):
    assert {member.task for member in at_once(cluster.join, ["a"] * 8)} == {0}
    assert cluster.join("b").task == 1


@pytest.mark.parametrize(
    ("name", "wanted", "message"),
    [
        ("b", {"task": 0}, "task 0 of job worker is held by node a"),
        ("b", {"address": "a.test:2222"}, "a.test:2222 is held by node a"),
        ("b", {"job_size": 1}, "job worker is full"),
        ("a", {"task": 5}, "already holds task 0 of job worker, and was asked for task 5"),
        ("a", {"job": "ps"}, "already holds task 0 of job worker, and was asked for job ps"),
    ],
)
def test_what_cannot_be_had_is_refused_and_changes_nothing(cluster, name, wanted, message):
    cluster.join("a")
    before = cluster.registry.membership()
    for attempt in (cluster.check, cluster.join):
        with pytest.raises((ConflictError, JobFullError), match=message):
            attempt(name, **wanted)
        assert cluster.registry.membership() == before


def test_a_node_that_never_lost_a_task_is_told_only_the_conflict(cluster):
    cluster.join("a")
    with pytest.raises(ConflictError, match=r"^task 0 of job worker is held"):
        cluster.join("b", task=0)


def test_nodes_of_one_host_get_the_lowest_free_port_and_keep_it(cluster):
    def port(name):
        return Address.parse(cluster.join(name, address=None).address).port

    assert [port(name) for name in "abc"] == [2222, 2223, 2224]
    cluster.registry.remove("a")
    assert [port(name) for name in "cbd"] == [2224, 2223, 2222]


def test_an_address_that_was_given_is_kept_until_another_is(cluster):
    cluster.join("a", address="[fd00::1]:3000")
    assert cluster.join("a", address=None).address == "[fd00::1]:3000"
    cluster.join("a", address="[fd00::1]:3001")
    assert cluster.join("b", address="[fd00::1]:3000").task == 1


def test_localhost_is_the_same_address_as_its_number(cluster):
    cluster.join("a", address="127.0.0.1:2222")
    with pytest.raises(ConflictError, match="held by node a"):
        cluster.join("b", address="localhost:2222")


def test_the_generation_changes_with_the_cluster_definition_only(cluster):
    steps = [
        (lambda: cluster.join("a"), True),
        (lambda: cluster.join("a", EIGHT_GPUS), False),
        (lambda: cluster.registry.drain("a", "repair", "ops"), False),
        (lambda: cluster.serve("a").stop(), False),
        (lambda: cluster.serve("spare", job_size=1), False),
        (lambda: cluster.registry.remove("spare"), False),
        (lambda: cluster.join("a", address="moved.test:1"), True),
        (lambda: cluster.registry.remove("a"), True),
    ]
    for step, changes in steps:
        before = cluster.registry.membership().generation
        step()
        after = cluster.registry.membership().generation
        assert (after != before, cluster.registry.census().generation) == (changes, after)


def test_a_drain_outlives_up_and_serve(cluster):
    cluster.join("a")
    cluster.registry.drain("a", "new fan", "ops")
    assert cluster.join("a", EIGHT_GPUS).reasons == (Condition("drained", "new fan"),)
    heartbeat = cluster.serve("a")
    assert not heartbeat.beat(EIGHT_GPUS).ready
    assert cluster.registry.drain("a", None, "ops").ready
    assert heartbeat.beat(EIGHT_GPUS).ready
    with pytest.raises(NotMemberError, match="b is not a member"):
        cluster.registry.drain("b", "typo", "ops")


def test_a_record_too_large_for_others_to_read_is_not_written(cluster):
    with pytest.raises(NodeAgentError, match="the limit is 262144"):
        cluster.join("a", Advertisement(reasons=(Condition("long", "x" * 300_000),)))
    assert cluster.join("b").task == 0
