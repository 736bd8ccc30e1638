"""Liveness, repairs, spares, and taking over from the dead."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.members import CPU, DEGRADED, EIGHT_GPUS, SHORT, UNHEALTHY
from lab.network import eventually
from nodeagent.model.node import Member, Removed, Spare
from nodeagent.registry.errors import CloneError, ConflictError, JobFullError, NotMemberError
from nodeagent.version import __version__

SIZED = {"job_size": 2, "takeover_after": 0.01}
ALONE = {"job_size": 1, "takeover_after": 0.01}


def test_a_lapse_means_down_since_then_and_frees_nothing(cluster):
    heartbeat = cluster.serve("a", ttl=2)
    beaten = time.time()
    eventually(lambda: cluster.state("a") == "down")
    assert beaten < cluster.registry.membership().members[0].since <= time.time()
    assert cluster.join("b").task == 1

    member = heartbeat.beat(CPU)
    assert (member.state, member.task, member.since > beaten) == ("up", 0, True)
    assert cluster.registry.census()[:2] == (2, 1)


def test_stopping_is_down_at_once_and_up_brings_it_back(cluster):
    heartbeat = cluster.serve("a")
    before = time.time()
    heartbeat.stop()
    member = cluster.registry.member("a")
    assert (member.state, member.ready, member.since >= before) == ("down", False, True)
    cluster.join("a")
    assert (cluster.state("a"), cluster.registry.member("a").heartbeat) == ("up", False)


def test_a_beat_publishes_what_has_changed_with_the_agents_version(cluster):
    heartbeat = cluster.serve("a")
    for advertisement in (CPU, CPU, DEGRADED, DEGRADED, EIGHT_GPUS):
        assert heartbeat.beat(advertisement) == cluster.registry.member("a")
        assert cluster.registry.member("a").advertisement == advertisement
    assert cluster.registry.member("a").version == __version__


def test_up_beside_serve_leaves_the_heartbeat_alone(cluster):
    heartbeat = cluster.serve("a", address="given.test:1")
    before = cluster.registry.member("a")
    assert cluster.join("a", address=None) == before
    heartbeat.stop()
    assert cluster.state("a") == "down"


def test_the_next_beat_repairs_what_up_wrote_beside_it(cluster):
    heartbeat = cluster.heartbeat("a")
    for _ in range(3):
        before = heartbeat.beat(EIGHT_GPUS)
    cluster.join("a", CPU, address="wrong.test:1", job_size=5)
    assert heartbeat.beat(EIGHT_GPUS) == cluster.registry.member("a") == before


def test_a_second_serve_is_refused_and_cannot_stop_the_first(cluster):
    cluster.serve("a")
    second = cluster.heartbeat("a", address="other.test:1")
    with pytest.raises(CloneError, match="in use by another live"):
        second.beat(CPU)
    second.stop()
    assert (cluster.state("a"), cluster.registry.member("a").address) == ("up", "a.test:2222")


def test_an_evicted_heartbeat_takes_no_task_until_up_gives_it_one(cluster):
    heartbeat = cluster.serve("a")
    cluster.registry.remove("a", "ops")
    for advertisement in (CPU, EIGHT_GPUS):
        removed = heartbeat.beat(advertisement)
        assert isinstance(removed, Removed)
        assert removed.why.endswith("it was evicted by ops")
    assert cluster.join("b").task == 0
    cluster.join("a")
    member = heartbeat.beat(CPU)
    assert (member.task, member.heartbeat) == (1, True)


def test_a_newcomer_to_a_full_job_replaces_a_member_that_is_long_down(cluster):
    cluster.join("by-up-alone", **SIZED)
    old = cluster.serve("old", ttl=2, **SIZED)
    with pytest.raises(JobFullError):
        cluster.join("new", **SIZED)
    cluster.wait_until_replaceable("old", **SIZED)
    with pytest.raises(JobFullError, match="down for 600 s"):
        cluster.join("new", job_size=2, takeover_after=600)

    assert cluster.join("new", **SIZED).task == 1
    with pytest.raises(JobFullError, match="old lost task 1 of job worker to new"):
        cluster.join("old", **SIZED)
    with pytest.raises(ConflictError, match="held by node new"):
        cluster.join("old", task=1, **SIZED)
    assert cluster.tasks() == {"by-up-alone": 0, "new": 1}
    cluster.join("heir-to-the-address", job="ps", address="old.test:2222")
    cluster.registry.remove("heir-to-the-address")

    assert "lost task 1 of job worker to new" in old.beat(CPU).why
    assert cluster.spares() == ["old"]
    cluster.registry.remove("new")
    assert old.beat(CPU).task == 1
    assert cluster.spares() == []


def test_a_replaced_node_that_restarts_with_its_old_task_waits_for_that_task(cluster):
    cluster.serve("old", task=0, **ALONE).stop()
    cluster.wait_until_replaceable("old", **ALONE)
    cluster.join("new", **ALONE)
    with pytest.raises(ConflictError):
        cluster.serve("mistaken", task=0, **ALONE)
    old = cluster.serve("old", task=0, **ALONE)
    assert isinstance(old.beat(CPU), Spare)
    cluster.registry.remove("new")
    assert old.beat(CPU).task == 0


@pytest.mark.parametrize("wanted", [{"task": 1}, {"address": "b.test:2222"}])
def test_a_replacement_may_ask_for_the_task_or_address_of_the_dead(cluster, wanted):
    for name in "ab":
        cluster.serve(name).stop()
    cluster.wait_until_replaceable("b", task=1, **SIZED)
    with pytest.raises(ConflictError):
        cluster.join("new", takeover_after=0.01, **wanted)
    cluster.join("new", **SIZED, **wanted)
    assert cluster.tasks() == {"a": 0, "new": 1}


def test_of_many_spares_only_as_many_as_are_down_get_in(cluster):
    def apply(name):
        return cluster.heartbeat(name, **SIZED).beat(CPU).task

    for name in "ab":
        cluster.serve(name).stop()
    cluster.wait_until_replaceable("b", task=1, **SIZED)
    spares = [f"spare{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as threads:
        tasks = dict(zip(spares, threads.map(apply, spares), strict=True))
    won = {name: task for name, task in tasks.items() if task is not None}
    assert sorted(won.values()) == [0, 1]
    assert cluster.tasks() == won
    assert cluster.spares() == [name for name in spares if name not in won]


def test_a_replacement_with_the_same_host_gets_the_same_port(cluster):
    address = cluster.join("a", address=None).address
    cluster.serve("a", address=None).stop()
    cluster.wait_until_replaceable("a", **ALONE)
    assert cluster.join("new", address=None, **ALONE).address == address


def test_a_daemon_that_fails_at_each_start_is_replaced_on_time(cluster):
    wanted = {"job_size": 1, "takeover_after": 1.5}
    cluster.serve("a").stop()

    def replaced():
        failing = cluster.heartbeat("a", job="other")
        with pytest.raises(ConflictError):
            failing.beat(CPU)
        failing.stop()
        return isinstance(spare.beat(CPU), Member)

    spare = cluster.heartbeat("spare", **wanted)
    eventually(replaced, timeout=30)


def test_a_spare_is_listed_with_its_advertisement_while_it_beats(cluster):
    cluster.join("a", **ALONE)
    heartbeat = cluster.heartbeat("spare", ttl=2, **ALONE)
    first = heartbeat.beat(CPU)
    spare = heartbeat.beat(UNHEALTHY)
    assert cluster.registry.membership().spares == (spare,) == (cluster.registry.node("spare"),)
    assert (spare.health, spare.fit, spare.since) == ("unhealthy", False, first.since)
    assert spare.version == __version__
    with pytest.raises(NotMemberError, match="but a spare"):
        cluster.registry.member("spare")

    eventually(lambda: cluster.spares() == [])
    heartbeat.beat(CPU)
    assert cluster.spares() == ["spare"]
    heartbeat.stop()
    assert cluster.spares() == []


@pytest.mark.parametrize("vacancy", ["down", "evicted"])
def test_only_a_fit_spare_takes_a_task(cluster, vacancy):
    member = cluster.serve("a", **ALONE)
    offers = {"short": SHORT, "unhealthy": UNHEALTHY, "drained": CPU, "degraded": DEGRADED}
    spares = {name: cluster.heartbeat(name, **ALONE) for name in offers}
    for name, spare in spares.items():
        spare.beat(offers[name])
    cluster.registry.drain("drained", "new fan", "ops")
    member.stop()
    if vacancy == "evicted":
        cluster.registry.remove("a", "ops")
    else:
        cluster.wait_until_replaceable("a", **ALONE)
        with pytest.raises(JobFullError, match=r"not fit .*0 of 8 GPUs"):
            cluster.join("by-up", SHORT, **ALONE)
    whys = [spares[name].beat(offers[name]) for name in offers]
    assert cluster.tasks() == {"degraded": 0}
    assert all("is not fit" in spare.why for spare in whys[:3])


@pytest.mark.parametrize("was", ["spare", "replaced"])
def test_a_restart_gets_no_unfit_spare_a_free_task(cluster, was):
    if was == "replaced":
        cluster.serve("sick", **ALONE).stop()
        cluster.wait_until_replaceable("sick", **ALONE)
    cluster.join("a", **ALONE)
    if was == "spare":
        cluster.serve("sick", **ALONE).stop()
    cluster.registry.remove("a", "ops")

    restarted = cluster.heartbeat("sick", **ALONE)
    assert isinstance(restarted.beat(SHORT), Spare)
    assert cluster.tasks() == {}
    eventually(lambda: restarted.beat(CPU).task == 0)


def test_a_newcomer_that_is_not_fit_still_takes_a_free_task(cluster):
    member = cluster.heartbeat("a", **ALONE).beat(SHORT)
    assert (member.task, member.ready) == (0, False)


def test_an_evicted_spare_stays_out_until_it_is_restarted(cluster):
    cluster.join("a", **ALONE)
    spare = cluster.serve("spare", **ALONE)
    assert isinstance(cluster.registry.remove("spare", "ops"), Spare)
    assert isinstance(spare.beat(CPU), Removed)
    assert cluster.spares() == []
    assert isinstance(cluster.serve("spare", **ALONE).beat(CPU), Spare)


@pytest.mark.parametrize("how", ["evicted", "replaced", "spare"])
def test_a_drain_belongs_to_the_node_and_lasts_until_undrain(cluster, how):
    if how == "spare":
        cluster.join("other", **ALONE)
    heartbeat = cluster.serve("a", **ALONE)
    assert cluster.registry.drain("a", "new fan", "ops").drained == "new fan"
    assert heartbeat.beat(CPU).drained == "new fan"
    heartbeat.stop()
    if how == "evicted":
        cluster.registry.remove("a", "ops")
    elif how == "replaced":
        cluster.wait_until_replaceable("a", **ALONE)
        cluster.join("other", **ALONE)

    restarted = cluster.serve("a", **ALONE)
    assert restarted.beat(CPU).drained == cluster.registry.node("a").drained == "new fan"
    cluster.registry.drain("a", None, "ops")
    assert restarted.beat(CPU).fit


@pytest.mark.parametrize("name", ["member", "spare"])
def test_a_drain_keeps_its_start_through_new_reasons_and_records(cluster, name):
    heartbeats = {each: cluster.serve(each, **ALONE) for each in ("member", "spare")}
    before = time.time()
    cluster.registry.drain(name, "new fan", "ops")
    began = cluster.registry.node(name).drained_since
    assert before <= began <= time.time()

    cluster.registry.drain(name, "new fans", "ops")
    heartbeats[name].beat(DEGRADED)
    assert cluster.registry.node(name).drained_since == began
    cluster.registry.drain(name, None, "ops")
    assert cluster.registry.node(name).drained_since is None


def test_a_node_that_is_away_can_be_drained_unless_it_has_left(cluster):
    cluster.join("a", **ALONE)
    cluster.serve("spare", **ALONE).stop()
    assert isinstance(cluster.registry.drain("spare", "in repair", "ops"), Removed)
    assert cluster.heartbeat("spare", **ALONE).beat(CPU).drained == "in repair"

    cluster.registry.drain("a", "in repair", "ops")
    cluster.registry.remove("a")
    assert cluster.registry.drain("a", None, "ops").drained is None
    with pytest.raises(NotMemberError, match="it left"):
        cluster.registry.drain("a", "again", "ops")
    assert cluster.join("a").ready
