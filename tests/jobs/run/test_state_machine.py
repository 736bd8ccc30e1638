"""What a run does about each kind of fault, in made-up time."""

import math

import pytest
from msgspec.structs import replace

from nodeagent.model.run import Cause, Fault, Location, Spec
from nodeagent.model.stack import StackSummary
from tests.support.simulation import TAKEOVER_AFTER, World

XID = Fault(Cause.UNHEALTHY, "is unhealthy: Xid 48")
TRAIN = Spec("torch", 2, command="train")
DRAIN = Fault(Cause.DRAINED, "is drained: repairs")


def running(size, names, **options):
    world = World(size, **options).add(*names)
    world.attempt(0)
    return world


def causes(world):
    return [(incident.node, incident.cause) for incident in world.run.incidents]


def exit_codes(world):
    world.until(lambda: not any(node.alive for node in world.nodes.values()))
    return {node.exit_code for node in world.nodes.values()}


def lose(world, name):
    """Its peers' programs fail at once, long before its silence shows."""
    world.nodes[name].die()
    for node in world.nodes.values():
        node.end(1)


def lose_a_gpu(world, name):
    world.nodes[name].report(devices="7")
    world.nodes[name].end(1)


FAULTS = {
    "killed": (lose, "silent", 1),
    "cut": (lambda world, name: setattr(world.nodes[name], "cut", True), "silent", 16.5),
    "xid": (lambda world, name: world.nodes[name].report(fault=XID), "unhealthy", 0.5),
    "lost gpu": (lose_a_gpu, "unhealthy", 0.5),
    "drain": (lambda world, name: world.nodes[name].report(fault=DRAIN), "drained", 0.5),
    "sigterm": (lambda world, name: world.nodes[name].preempt(), "preempted", 0.5),
}


@pytest.mark.parametrize("victim", "abc")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_standby_soon_takes_exactly_the_lost_rank_at_no_cost(fault, victim):
    strike, cause, seconds = FAULTS[fault]
    world = running(3, "abcd", max_restarts=0)
    strike(world, victim)
    assert world.attempt(1) < seconds
    assert world.ranks == list("abc".replace(victim, "d"))
    assert causes(world) == [(victim, cause)]
    assert f"d takes rank {'abc'.index(victim)} from {victim}" in world.nodes["d"].said[-1]
    assert not any(world.nodes[name].killed_without_grace for name in "abc")


def test_ranks_follow_the_tasks_of_those_that_start_together_and_spares_come_last():
    world = World(3).add("spare").add("late", task=("worker", 9)).add("b", task=("worker", 7))
    world.wait(1).add("z", task=("worker", 2)).attempt(0)
    assert world.ranks == ["z", "b", "late"]


def test_nodes_that_keep_arriving_do_not_put_off_the_start_for_ever():
    world = World(1)
    for number in range(12):
        world.add(f"n{number:02}").wait(1)
    assert world.working == ["n00"]


def test_a_run_starts_only_on_fit_nodes_with_equal_devices_and_says_what_it_lacks():
    world = World(2).add("a", devices="8 x GPU", device_count=8)
    world.add("b", devices="7 x GPU", device_count=7).add("c", devices="8 x GPU", fault=DRAIN)
    world.add("d", devices="8 x GPU", not_ready="is not ready: no SSD").wait(600)
    assert not world.starts
    assert world.nodes["b"].said[-1] == (
        "waiting for 1 more fit node with 8 x GPU; b has 7 x GPU, not 8 x GPU, "
        "c is drained: repairs, d is not ready: no SSD"
    )
    world.nodes["c"].report(fault=None)
    world.attempt(0)
    assert world.ranks == ["a", "c"]


def test_a_node_that_is_not_ready_keeps_its_rank_but_takes_no_other():
    world = running(2, "abc")
    for name in "bc":
        world.nodes[name].report(not_ready="has no running daemon")
    assert world.wait(60).run.state == "running"
    world.nodes["a"].end(1)
    world.attempt(1)
    lose(world, "a")
    assert world.wait(60).run.waiting_for.startswith("1 more fit node for rank 0; b has no")


def test_with_no_standby_the_run_waits_and_a_node_that_returns_has_its_rank_again():
    world = running(3, "abc")
    lose(world, "a")
    lose(world, "b")
    assert world.add("x").wait(3600).working == []
    assert "1 more fit node for rank 0, 1" in world.nodes["c"].said[-1]
    world.add("b").attempt(1)
    assert world.ranks == ["x", "b", "c"]
    assert world.run.incidents[0].seconds_lost == pytest.approx(3600, abs=2)


def test_the_standby_from_the_same_place_is_preferred():
    world = World(2).add("a", "b", "y", place=Location("", "hall/rack2"))
    world.add("c", place=Location("", "hall/rack1")).attempt(0)
    world.nodes["a"].preempt()
    world.attempt(1)
    assert world.ranks == ["y", "b"]


def test_a_program_restarts_in_place_and_then_all_exit_with_the_first_failures_code():
    world = running(2, "abc", max_restarts=2)
    for attempt in range(3):
        world.attempt(attempt)
        assert world.ranks == ["a", "b"]
        world.nodes["b"].end(7 + attempt)
        world.after(0.2, lambda: world.nodes["a"].end(1))
        world.wait(0.3)
    assert exit_codes(world) == {7}
    assert causes(world) == [("b", "crashed")] * 3


@pytest.mark.parametrize(("max_restarts", "lag"), [(0, 2.5), (3, 0.8)])
def test_a_crash_is_the_nodes_if_its_fault_is_reported_just_after(max_restarts, lag):
    world = running(2, "abc", max_restarts=max_restarts)
    world.nodes["a"].end(1)
    world.wait(lag).nodes["b"].report(fault=XID)
    world.attempt(1)
    assert (causes(world), world.run.restarts) == ([("b", "unhealthy")], 0)
    assert world.nodes["a"].said[-2] == "the cause is that b (rank 1) is unhealthy: Xid 48"


def test_a_node_that_keeps_failing_first_is_swapped_out_and_is_the_last_resort():
    world = running(2, "abcd", max_restarts=9)
    for attempt in (1, 2, 3):
        assert world.ranks == ["a", "b"]
        world.nodes["b"].end(1)
        world.attempt(attempt)
    assert world.ranks == ["a", "c"]
    assert "which kept failing" in world.nodes["b"].said[-1]
    for attempt, (victim, ranks) in enumerate([("c", "ad"), ("d", "ab")], 4):
        lose(world, victim)
        world.attempt(attempt)
        assert world.ranks == list(ranks)


def test_all_exit_with_0_once_the_last_rank_has_even_if_a_finished_node_is_lost():
    world = running(2, "abc")
    world.nodes["a"].end(0)
    world.wait(2).nodes["a"].die()
    assert world.wait(600).working == ["b"]
    world.nodes["b"].end(0)
    assert exit_codes(world) == {None, 0}
    assert causes(world) == []


def test_programs_that_exit_with_0_when_asked_to_stop_have_not_finished():
    world = running(2, "ab")
    for node in world.nodes.values():
        node.preempt()
        node.end(0)
    assert exit_codes(world) == {143}
    assert world.run.exit_code is None


def test_the_next_attempt_waits_for_the_slowest_checkpoint_but_not_past_the_grace():
    world = running(2, "abc", grace=20)
    for attempt, (seconds, expected) in enumerate([(9, 10), (500, 25)], 1):
        world.nodes["b"].seconds_to_stop = seconds
        world.nodes["a"].end(1)
        assert world.attempt(attempt) == pytest.approx(expected, abs=1)


def test_a_node_whose_processes_cannot_be_killed_is_replaced():
    world = running(2, "abc", grace=5)
    world.nodes["b"].seconds_to_stop = math.inf
    world.nodes["a"].end(1)
    world.attempt(1)
    assert (world.ranks, causes(world)) == (["a", "c"], [("b", "unhealthy")])


@pytest.mark.parametrize("seconds", [3, 30, 5 * TAKEOVER_AFTER])
@pytest.mark.parametrize("order", ["abcde", "edcba"])
@pytest.mark.parametrize("comes_back", ["whole", "empty", "older"])
def test_an_outage_stops_nothing_however_the_nodes_find_the_registry_again(
    seconds, order, comes_back
):
    world = running(2, "abcde")
    snapshot = world.stored
    world.nodes["a"].end(1)
    world.attempt(1)
    for node in world.nodes.values():
        node.cut = True
    world.wait(seconds)
    if comes_back != "whole":
        world.restore(*[snapshot][: comes_back == "older"])
    for name in order:
        world.nodes[name].resume()
        world.wait(2)
    assert world.wait(100).working == ["a", "b"]
    assert (len(world.starts), world.run.attempt, world.run.state) == (4, 1, "running")


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr("nodeagent.jobs.run.replica.LARGE_RUN", 2)


def lose_the_leader(world):
    """How long it takes until there is another."""
    lose(world, leader := world.run.leader)
    return world.until(lambda: world.run.leader != leader)


def test_a_large_runs_new_leader_keeps_its_place_through_a_lapse_for_a_while(large):
    world = running(2, "abcdef")
    lose_the_leader(world)
    leader = world.wait(0.5).nodes[second := world.run.leader]
    leader.cut = True
    world.until(lambda: second not in world.records)
    world.wait(1.5)
    leader.resume()
    assert world.wait(2).run.leader == second


def test_a_small_run_does_not_wait_for_a_new_leader_that_is_lost():
    world = running(2, "abcde")
    lose_the_leader(world)
    assert lose_the_leader(world.wait(0.5)) < 2.5


def test_a_standby_with_a_notice_does_not_take_the_lead_on_its_way_out(large):
    world = running(2, "abcdef")
    lose_the_leader(world)
    world.attempt(1)
    lose(world, leader := world.run.leader)
    world.until(lambda: leader not in world.records)
    world.wait(1.5)
    standby = next(n for n, node in world.nodes.items() if node.alive and n not in world.ranks)
    world.nodes[standby].preempt()
    world.until(lambda: world.run.leader != leader)
    assert world.nodes[world.run.leader].alive


def test_a_rank_with_a_notice_does_not_wait_for_a_new_leader_that_has_left(large):
    world = running(2, "abcdef")
    leaders = [world.run.leader]
    world.nodes[leaders[0]].preempt()
    world.until(lambda: world.run.leader not in leaders)
    world.wait(2).nodes[world.run.leader].preempt()
    world.until(lambda: not world.nodes[world.run.leader].alive or len(world.run.incidents) > 1)
    world.until(lambda: world.run.state == "running")
    world.nodes[world.ranks[0]].preempt()
    assert world.until(lambda: world.run.state == "stopping") < 1.5


def test_a_registry_that_can_be_read_but_takes_no_beats_stops_nothing():
    world = running(2, "abcd")
    for mute, seconds in (True, 2 * TAKEOVER_AFTER), (False, 60):
        for node in world.nodes.values():
            node.mute = mute
        assert world.wait(seconds).working == ["a", "b"]
    assert causes(world) == []


def test_nodes_whose_beats_fail_do_not_keep_taking_the_lead_from_each_other():
    world = running(2, "abcd")
    for node in world.nodes.values():
        node.mute = True
    settled = world.wait(5).run
    assert world.wait(60).run == settled


def test_ranks_start_again_if_the_registry_comes_back_with_another_history():
    world = running(2, "ab")
    world.restore(world.stored._replace(run=replace(world.run, began=1)))
    world.attempt(1)
    assert world.run.restarts == 0


def test_a_node_that_returns_gets_no_rank_while_its_old_processes_live():
    world = running(2, "abc")
    returning = world.nodes["a"]
    returning.cut, returning.seconds_to_stop = True, math.inf
    world.attempt(1)
    world.nodes["c"].die()
    world.wait(10)
    returning.resume()
    assert (world.wait(5).run.attempt, returning.process.run.attempt) == (1, 0)


def test_a_node_that_is_slow_to_answer_while_it_saves_is_not_cut_short():
    world = running(2, "abc")
    saving = world.nodes["b"]
    saving.seconds_to_stop = 9
    world.nodes["a"].report(fault=DRAIN)
    world.wait(1).until(lambda: world.now - saving.heard_at < 0.1)
    saving.mute = True
    world.wait(3)
    saving.mute = False
    assert world.attempt(1) > 3
    assert world.ranks == ["c", "b"]


def test_a_node_with_a_notice_keeps_working_until_all_are_asked_to_stop():
    world = running(2, "ab")
    leaving = world.nodes["a"]
    leaving.preempt()
    world.until(lambda: leaving.process.asked)
    assert world.run.state == "stopping"


def test_a_newcomer_that_reaches_an_empty_registry_first_does_not_displace_the_run():
    world = running(2, "ab")
    for node in world.nodes.values():
        node.cut = True
    world.wait(5).restore()
    for name in "xyz":
        world.add(name, fault=DRAIN).wait(2)
    for name in "ab":
        world.nodes[name].resume()
    assert world.wait(60).working == ["a", "b"]
    assert world.nodes["x"].machine.replica.run.attempts == 1
    assert len(world.starts) == 2


def test_ranks_that_are_all_cut_off_for_a_while_go_on_though_standbys_are_at_hand():
    world = running(2, "abcd")
    for name in "ab":
        world.nodes[name].cut = True
    world.wait(TAKEOVER_AFTER - 5)
    assert "node.takeover_after" in world.nodes["c"].said[-1]
    for name in "ab":
        world.nodes[name].resume()
        world.wait(5)
    assert world.wait(600).working == ["a", "b"]
    assert len(world.starts) == 2


@pytest.mark.parametrize("ranks", ["a", "ab"])
def test_with_no_survivor_the_standbys_wait_and_the_stale_ranks_get_no_grace(ranks):
    world = running(len(ranks), "abcd")
    for name in ranks:
        world.nodes[name].cut = True
    assert TAKEOVER_AFTER < world.attempt(1) < TAKEOVER_AFTER + 5
    world.nodes["a"].resume()
    assert "a" not in world.wait(1).working
    assert world.nodes["a"].killed_without_grace


def test_a_lone_rank_that_leaves_or_starts_again_is_its_own_witness():
    world = running(1, "ab")
    world.nodes["a"].preempt()
    assert world.attempt(1) < 1
    world.nodes["b"].die()
    assert world.add("b").attempt(2) < 20
    assert (causes(world), world.run.restarts) == ([("a", "preempted"), ("b", "restarted")], 0)


def test_a_notice_during_an_outage_stops_that_node_alone():
    world = running(2, "ab")
    world.away = True
    world.wait(10).nodes["a"].preempt()
    assert (world.wait(2).nodes["a"].exit_code, world.working) == (143, ["b"])


@pytest.mark.parametrize("spec", [replace(TRAIN, size=3), replace(TRAIN, per_device=True)])
@pytest.mark.parametrize("members", ["a", "ab"])
def test_a_node_that_disagrees_is_refused_and_changes_nothing(spec, members):
    world = World(2).add(*members).wait(10)
    before = world.stored
    refusal = world.add("x", spec=spec).wait(10).nodes["x"].error
    assert f"`torch --size 2`, and this node was given `{spec}`" in refusal.message
    assert world.stored == before


def test_a_node_that_arrives_after_the_end_is_told_why_it_waits():
    world = running(2, "ab")
    for node in world.nodes.values():
        node.end(0)
    assert world.wait(5).add("late").wait(5).nodes["late"].said == [
        "the last run of this name has ended with exit code 0, so this is a new one",
        "waiting for 1 more fit node",
    ]


def test_a_name_is_free_at_once_and_a_slow_node_still_learns_how_the_last_run_ended():
    world = running(1, "ab", max_restarts=0)
    slow = world.nodes["b"]
    slow.paused = True
    world.nodes["a"].end(9)
    world.until(lambda: not world.nodes["a"].alive)
    assert world.wait(0.5).add("a").attempt(0) < 3
    slow.resume()
    assert world.wait(1).nodes["b"].exit_code == 9
    assert (world.working, causes(world)) == (["a"], [])


@pytest.mark.parametrize(
    ("how", "newcomer", "least", "most"),
    [("preempt", "x", 0, 8), ("die", "a", 0, 20), ("die", "x", TAKEOVER_AFTER, 70)],
)
def test_an_abandoned_run_gives_way_once_its_ranks_cannot_be_at_work(how, newcomer, least, most):
    world = running(2, "ab")
    for node in world.nodes.values():
        getattr(node, how)()
    world.wait(3).add(newcomer, spec=Spec("jax", 1))
    assert least < world.until(lambda: world.working) < most
    assert "for the nodes that ran `torch --size 2`" in world.nodes[newcomer].said[0]
    assert (world.run.spec.framework, world.run.attempt) == ("jax", 0)


def test_a_rank_is_not_stopped_for_a_scan_that_describes_its_devices_otherwise():
    world = World(2).add(*"abc", devices="8 x GPU H100")
    world.attempt(0)
    world.nodes["a"].report(devices="8 x GPU")
    assert (world.wait(60).working, causes(world)) == (["a", "b"], [])


@pytest.mark.parametrize("back_after", [0, 30])
def test_a_node_that_has_restarted_has_its_rank_again_only_once_it_is_ready(back_after):
    world = running(2, "ab")
    lose(world, "b")
    world.wait(back_after).add("b", not_ready="is not ready: ssd0 is unmounted")
    assert world.wait(60).working == []
    assert world.run.waiting_for.endswith("for rank 1; b is not ready: ssd0 is unmounted")
    world.nodes["b"].report(not_ready=None)
    world.attempt(1)


def test_the_records_that_a_snapshot_brings_back_stop_nothing():
    world = running(2, "ab")
    leader, other = sorted(world.nodes.values(), key=lambda node: node.name != world.run.leader)
    other.report(fault=DRAIN)
    snapshot, records = world.wait(5).stored, dict(world.records)
    other.report(fault=None)
    world.attempt(1)
    world.nodes["a"].end(1)
    world.attempt(2)
    for node in world.nodes.values():
        node.cut = True
    world.wait(30).restore(snapshot)
    world.records = {node: (each, world.now + 3.5) for node, (each, _) in records.items()}
    for node in leader, other:
        node.resume()
        world.wait(5)
    assert (world.wait(60).working, len(world.starts)) == (["a", "b"], 6)


def test_a_standby_that_waited_out_an_outage_gives_the_ranks_time_to_return():
    world = running(2, "ab")
    leader, other = sorted(world.nodes.values(), key=lambda node: node.name != world.run.leader)
    leader.cut = other.cut = True
    world.wait(30)
    world.records[other.name] = other.machine.me, world.now + 2
    world.add("late", waited=20).wait(1)
    assert world.run.leader == "late"
    other.resume()
    world.wait(5)
    leader.resume()
    assert (world.wait(60).working, causes(world)) == (["a", "b"], [])


def test_a_node_that_waited_out_an_outage_starts_no_second_run_in_an_empty_registry():
    world = running(1, "a")
    world.nodes["a"].cut = True
    world.wait(30).restore()
    world.add("late", waited=20).wait(4).nodes["a"].resume()
    assert (world.wait(60).working, len(world.starts)) == (["a"], 1)


@pytest.mark.parametrize("victim", "abcd")
@pytest.mark.parametrize("firewalled", [False, True])
def test_a_pause_of_10_s_restarts_nothing(victim, firewalled):
    world = World(3)
    world.firewalled = firewalled
    world.add(*"abcd").attempt(0)
    world.wait(5).nodes[victim].paused = True
    world.wait(10).nodes[victim].resume()
    assert (world.wait(60).working, causes(world)) == (list("abc"), [])


@pytest.mark.parametrize("without", ["a", "b", "ab", "bc", "abc", "cd"])
def test_nodes_that_lose_the_registry_and_keep_each_other_go_on(without):
    world = running(3, "abcd")
    for name in without:
        world.nodes[name].without_registry = True
    assert world.wait(TAKEOVER_AFTER - 5).working == list("abc")
    for name in without:
        world.nodes[name].resume()
    assert (world.wait(60).working, causes(world)) == (list("abc"), [])


def test_a_node_that_no_peer_reaches_is_not_lost_while_its_record_lives():
    world = running(3, "abcd")
    for name in "acd":
        world.nodes[name].unreachable = {"b"}
    assert (world.wait(600).working, causes(world)) == (list("abc"), [])


def test_behind_a_firewall_the_run_says_so_and_still_replaces_a_lost_node():
    world = World(2)
    world.firewalled = True
    world.add(*"abc").attempt(0)
    assert "Open TCP port 29900" in world.wait(10).nodes["a"].said[-1]
    world.nodes["b"].die()
    assert 30 < world.attempt(1) < 35


PORT_DOWN = Fault(Cause.UNHEALTHY, "is unhealthy: a port is down", "port_down")
DISK_FULL = Fault(Cause.UNHEALTHY, "is unhealthy: ssd0 is full", "disk_full")


@pytest.mark.parametrize(
    ("ailment", "ailing", "nodes", "ranks"),
    [
        (PORT_DOWN, "b", "abcd", "adc"),
        (PORT_DOWN, "b", "abc", "abc"),
        (PORT_DOWN, "abcd", "abcde", "abc"),
        (DISK_FULL, "b", "abcd", "abc"),
    ],
)
def test_a_survivable_fault_moves_a_rank_only_if_it_is_the_nodes_own_and_a_standby_waits(
    ailment, ailing, nodes, ranks
):
    world = running(3, nodes)
    for name in ailing:
        world.nodes[name].report(ailments=(ailment,), not_ready=ailment.message)
    assert causes(world.wait(12)) == []
    assert (world.wait(60).ranks, world.working) == (list(ranks), sorted(ranks))
    assert len(causes(world)) == (ranks != "abc")


def test_a_fault_that_follows_the_job_fails_the_run_before_it_empties_the_fleet():
    world = running(1, "abcde")
    for attempt in range(3):
        world.attempt(attempt)
        world.nodes[world.ranks[0]].report(fault=replace(XID, code="xid_109"))
    assert exit_codes(world) == {1}
    assert "the same fault followed it to a, b, c" in world.run.why_failed


def test_restarts_back_off_and_are_forgiven_after_a_good_stretch():
    world, waits = running(1, "a"), []
    for attempt, stretch in enumerate([1, 1, 1, 4000, 1], 1):
        world.wait(stretch).nodes["a"].end(1)
        waits.append(world.attempt(attempt))
    assert waits == pytest.approx([1, 5, 20, 1, 5], abs=1)
    assert world.run.restarts == 2


def test_a_node_that_keeps_dropping_out_yields_to_a_standby():
    world = running(2, "ab")
    for attempt in 1, 2:
        lose(world, "b")
        world.wait(5).add("b").attempt(attempt)
    world.add("c").wait(5).nodes["a"].end(1)
    world.attempt(3)
    assert world.ranks == ["a", "c"]


def test_an_error_that_every_rank_has_blames_no_node():
    world = running(2, "abc", max_restarts=4)
    for attempt in range(5):
        world.attempt(attempt)
        assert world.ranks == ["a", "b"]
        for name in "ab":
            world.nodes[name].end(1, error="SyntaxError")
    assert (exit_codes(world), causes(world)) == ({1}, [(None, "crashed")] * 5)


@pytest.mark.parametrize("odd", ["c", None])
def test_a_hang_blames_the_rank_whose_stack_differs_or_none(odd):
    world = running(3, "abc")
    if odd:
        world.nodes[odd].stack = StackSummary("in the loader", waiting=False)
    first = world.nodes["a"]
    first.tell(lambda: first.machine.program_ended(124, Fault(Cause.HUNG, "showed no progress")))
    world.attempt(1)
    assert causes(world) == [(odd, "hung")]


@pytest.mark.parametrize(
    ("spec", "says"),
    [(replace(TRAIN, command="other"), "another command"), (replace(TRAIN, user="eve"), "as user")],
)
def test_another_command_or_user_does_not_join(spec, says):
    world = running(2, "ab")
    assert says in world.add("x", spec=spec).wait(10).nodes["x"].error.message


@pytest.mark.parametrize(("ailing", "restarts"), [("cadbe", 0), ("c", 1)])
def test_a_bad_check_that_reaches_the_nodes_one_by_one_moves_no_rank(ailing, restarts):
    world, failed = running(3, "abcde"), Fault(Cause.UNHEALTHY, "fails a check", "check_failed x")
    for name in ailing:
        world.nodes[name].report(ailments=(failed,), not_ready=failed.message)
        world.wait(70)
    assert len(causes(world.wait(300))) == restarts


def test_a_node_behind_a_firewall_of_its_own_may_pause_too():
    world = World(3).add(*"abcd")
    for name in "acd":
        world.nodes[name].unreachable = {"b"}
    world.attempt(0)
    world.wait(30).nodes["b"].paused = True
    world.wait(10).nodes["b"].resume()
    assert causes(world.wait(30)) == []


def test_a_node_behind_a_firewall_of_its_own_is_named_and_a_lost_one_is_not():
    def warnings():
        said = (line for node in world.wait(30).nodes.values() for line in node.said)
        return [line for line in said if "firewall" in line]

    world = World(3).add(*"abc")
    world.nodes["a"].unreachable = {"b"}
    world.attempt(0)
    (warning,) = warnings()
    assert warning.startswith("b can reach the registry")
    world.nodes["c"].cut = True
    assert set(warnings()) == {warning}


def test_a_rank_that_has_finished_is_no_witness_that_the_last_one_has_stopped():
    world = running(2, "abc")
    world.wait(5).nodes["b"].end(0)
    world.wait(5).nodes["a"].cut = True
    assert world.attempt(1) > TAKEOVER_AFTER


def test_a_slow_death_on_another_node_does_not_excuse_every_crash():
    world = running(2, "ab", grace=0, max_restarts=0)
    slow = world.nodes["b"]
    slow.seconds_to_stop = math.inf
    for attempt in range(2):
        world.attempt(attempt)
        world.nodes["a"].end(3)
        world.wait(14)
        slow.end(137)
    assert (exit_codes(world), causes(world)) == ({3}, [("b", "unhealthy"), ("a", "crashed")])


def test_a_start_that_never_ends_is_not_good_work():
    world = running(1, "a", start_timeout=100, forgive_after=90, max_restarts=1)
    node, hung = world.nodes["a"], Fault(Cause.HUNG, "showed no progress")
    for attempt in range(2):
        world.attempt(attempt)
        world.wait(100)
        node.tell(lambda: node.machine.program_ended(124, hung))
    assert exit_codes(world) == {124}
