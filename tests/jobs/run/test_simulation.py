"""Random faults, many of them during a recovery. The world checks the rules as it goes."""

import pytest

from nodeagent.model.run import Cause, Fault
from tests.support.simulation import TAKEOVER_AFTER, World

FAULTS = 25


class Storm:
    """Each fault is undone after a while, as a fleet is repaired."""

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.crashes = 0

    def strike(self):
        faults = [self.kill, self.cut, self.pause, self.sicken, self.preempt, self.crash]
        faults += [self.outage, self.cut_all_ranks, self.cut_one_way, self.cut_from_registry]
        node = self.random.choice(list(self.world.nodes.values()))
        if self.random.random() < 0.3:
            node = self.world.nodes[self.world.run.leader]
        node.seconds_to_stop = self.random.choice([0.01, 0.5, 3, 100])
        self.random.choice(faults)(node)

    def later(self, action):
        self.world.after(self.random.choice([0.5, 2.5, 4, 8, 20, TAKEOVER_AFTER + 10]), action)

    def kill(self, node):
        node.die()
        self.later(self.start_again)
        for peer in self.world.nodes.values():
            self.world.after(self.random.random(), lambda p=peer, q=peer.process: self.fail(p, q))

    def fail(self, node, process):
        if process and process is node.process:
            self.crashes += 1
            node.end(1)

    def start_again(self):
        self.world.add(*(name for name, node in self.world.nodes.items() if not node.alive))

    def cut(self, node):
        node.cut = True
        self.later(node.resume)

    def cut_all_ranks(self, _):
        for name in self.world.ranks:
            self.cut(self.world.nodes[name])

    def cut_one_way(self, node):
        node.unreachable = set(self.random.sample("abcdef", 4))
        self.later(node.resume)

    def cut_from_registry(self, node):
        node.without_registry = True
        self.later(node.resume)

    def pause(self, node):
        node.paused = True
        self.later(node.resume)

    def sicken(self, node):
        node.report(fault=Fault(Cause.UNHEALTHY, "is unhealthy"))
        self.later(lambda: node.report(fault=None))

    def preempt(self, node):
        node.preempt()
        self.later(self.start_again)

    def crash(self, node):
        self.fail(node, node.process)

    def outage(self, _):
        def end():
            self.world.away = False
            self.world.changed()

        self.world.away = True
        self.later(end)


@pytest.mark.parametrize("seed", range(40))
def test_the_job_finishes_with_no_rank_held_twice_and_no_process_left(seed):
    size = 1 + seed % 4
    world = World(size, seed, max_restarts=1000, grace=5).add(*"abcdef"[: size + seed % 3])
    world.firewalled = seed % 7 == 0
    world.attempt(0)
    storm = Storm(world)
    for _ in range(FAULTS):
        storm.strike()
        world.wait(world.random.choice([0.05, 1, 3, 15, 30]))
    world.wait(TAKEOVER_AFTER + 20)
    storm.start_again()
    world.wait(TAKEOVER_AFTER + 20)

    assert (world.run.state, world.working) == ("running", sorted(world.ranks))
    assert world.run.restarts <= storm.crashes
    assert len(world.starts) > size
    for name in world.ranks:
        world.nodes[name].end(0)
    world.wait(5)
    assert {(node.exit_code, node.process) for node in world.nodes.values()} == {(0, None)}
