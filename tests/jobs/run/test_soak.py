"""Fifty random faults on real sandboxes, around an etcd of three members."""

import heapq
import random
import signal
import time
from collections import defaultdict

import pytest

from lab.fleet import TIMEOUT, Fleet
from lab.network import eventually

SIZE = 3
FAULTS = 50
SETTINGS = "[node]\ntakeover_after = 20\n[supervisor]\nsilence = 3\ngrace = 2\n"


class Storm:
    """A fault is undone some seconds later, whatever else has happened by then."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.random = random.Random(12)
        self.troubled = set()
        self._repairs = []

    def strike(self):
        faults = [self.kill, self.cut, self.pause] * 2 + [self.kill_run, self.preempt, self.crash]
        if "etcd" not in self.troubled and self.random.random() < 0.12:
            name, repair = "etcd", self.lose_etcds_leader()
        else:
            stepping = {step.node for step in self.fleet.steps()[-SIZE:]} - self.troubled
            name = self.random.choice(sorted(stepping or self.fleet.nodes.keys() - self.troubled))
            repair = self.random.choice(faults)(name)
        self.troubled.add(name)
        due = time.monotonic() + self.random.choice([1, 3, 6])
        heapq.heappush(self._repairs, (due, name, repair))

    def wait(self, seconds, troubled_at_most):
        end = time.monotonic() + seconds
        while time.monotonic() < end or len(self.troubled) > troubled_at_most:
            while self._repairs and self._repairs[0][0] < time.monotonic():
                _, name, repair = heapq.heappop(self._repairs)
                repair()
                self.troubled.remove(name)
            time.sleep(0.05)

    def kill(self, name):
        self.fleet.signal(name)
        return lambda: self._start_again(name)

    def kill_run(self, name):
        self.fleet.supervisors[name].kill()
        return lambda: self._start_again(name)

    def preempt(self, name):
        self.fleet.supervisors[name].terminate()
        return lambda: self._start_again(name)

    def _start_again(self, name):
        self.fleet.exit_codes([name])
        self.fleet.start_again(name)

    def cut(self, name):
        self.fleet.network.cut(self.fleet.nodes[name])
        return lambda: self.fleet.network.reconnect(self.fleet.nodes[name])

    def pause(self, name):
        self.fleet.signal(name, signal.SIGSTOP)
        return lambda: self.fleet.signal(name, signal.SIGCONT)

    def crash(self, name):
        (self.fleet.shared / f"crash-{name}").touch()
        return lambda: None

    def lose_etcds_leader(self):
        (leader := self.fleet.etcd.leader()).kill()
        return leader.start


@pytest.mark.timeout(900)
def test_the_job_finishes_with_no_rank_held_twice_and_no_process_left(tmp_path):
    with Fleet(tmp_path, replicated=True, settings=SETTINGS) as fleet:
        line = "torch", f"--size={SIZE}", "--max-restarts=1000", "--", *fleet.lockstep
        fleet.add(*"abcde").run(*line)
        fleet.stepped(0, SIZE)
        storm = Storm(fleet)
        for _ in range(FAULTS):
            storm.strike()
            # After the shortest of these, the next fault comes during the recovery.
            storm.wait(storm.random.choice([0.2, 1.5, 3, 5]), troubled_at_most=2)
        storm.wait(0, troubled_at_most=0)
        eventually(lambda: len(fleet.report().standbys) == 2, TIMEOUT)
        calm_since = time.time()
        eventually(lambda: fleet.steps()[-1].time > calm_since, TIMEOUT)
        fleet.finish()

        assert fleet.exit_codes() == dict.fromkeys("abcde", 0)
        assert [fleet.processes(name) for name in fleet.nodes] == [[]] * 5
        holders, reached = defaultdict(set), defaultdict(set)
        for step in fleet.steps():
            holders[step.attempt, step.rank].add(step.node)
            if step.attempt < max(reached, default=0):
                # A rank that was paused may record the one step that it was in the middle of.
                assert step.step <= max(reached[step.attempt], default=step.step) + 1
            else:
                reached[step.attempt].add(step.step)
        assert {len(nodes) for nodes in holders.values()} == {1}
        assert len(reached) > 5
        print(f"{len(reached)} attempts made progress; {fleet.incidents()}")
