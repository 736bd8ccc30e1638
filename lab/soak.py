"""Random faults on real sandboxes, under a job that keeps its checkpoints on them.

Half of the faults are harmless, and must cause no restart. The job must finish, with no rank held
twice, no two attempts at work together, no committed checkpoint lost and no process left.
"""

import argparse
import random
import signal
import socket
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress

import psutil

from lab.etcd import CLIENT_PORT
from lab.fleet import TIMEOUT, Fleet
from lab.network import entered, eventually

NODES, SIZE = "abcde", 3
REGISTRY_PORTS = f"tcp dport {{ {CLIENT_PORT}, 6443 }}"
PEER_PORTS = "tcp dport 29900-29999"


class Storm:
    """Each fault returns its repair."""

    def __init__(self, fleet, seed, silence):
        self.fleet, self.random, self.silence = fleet, random.Random(seed), silence
        self.count = Counter()

    def harmless_fault(self):
        before = self.settle()
        faults = [self.pause, self.pause, self.cut_briefly, self.cut_from_registry]
        faults += [self.cut_from_peers, self.pause_registry, self.stranger, self.kill_copier]
        fault = self.random.choice(faults)
        self.count[fault.__name__] += 1
        repair = fault(self.random.choice(before.ranks))
        # Two thirds of the limit is 10 s by default. What leaves one channel open may outlast it.
        outlasts = fault in (self.cut_from_registry, self.cut_from_peers, self.pause_registry)
        time.sleep(self.silence * self.random.choice([0.3, 1.3 if outlasts else 2 / 3]))
        repair()
        after = self.settle()
        assert after.attempt == before.attempt, (fault.__name__, after.incidents[-1])

    def harmful_faults(self, count):
        """A second one comes during the recovery from the first."""
        repairs = []
        for name in self.random.sample(self.settle().ranks, count):
            fault = self.random.choice(
                [self.kill, self.kill_run, self.preempt, self.crash, self.cut]
            )
            self.count[fault.__name__] += 1
            repairs.append(fault(name))
            time.sleep(self.random.choice([0.05, 0.3, 1.5]))
        for repair in repairs:
            repair()

    def settle(self):
        """Wait until every node is in the run and every rank steps, and return the report."""

        def calm():
            report, steps = self.fleet.report(), self.fleet.steps()[-SIZE:]
            whole = report.state == "running" and len(report.standbys) == len(NODES) - SIZE
            stepping = all(it.attempt == report.attempt and it.time > since for it in steps)
            return whole and stepping and report

        since = time.time() + 2.5  # By then a dead node's record has lapsed.
        return eventually(calm, TIMEOUT)

    def pause(self, name):
        self.fleet.signal(name, signal.SIGSTOP)
        return lambda: self.fleet.signal(name, signal.SIGCONT)

    def cut_briefly(self, name):
        self.fleet.network.cut(self.fleet.nodes[name])
        return lambda: self.fleet.network.reconnect(self.fleet.nodes[name])

    def cut_from_registry(self, name):
        names = {name, self.random.choice(NODES)}
        repairs = [self.fleet.drop_packets(each, REGISTRY_PORTS) for each in names]
        return lambda: [repair() for repair in repairs]

    def cut_from_peers(self, name):
        return self.fleet.drop_packets(name, PEER_PORTS)

    def pause_registry(self, _):
        fleet = self.fleet
        server = fleet.api.server if hasattr(fleet, "api") else fleet.etcd.leader().process
        server.send_signal(signal.SIGSTOP)
        return lambda: server.send_signal(signal.SIGCONT)

    def stranger(self, name):
        with ExitStack() as stack, entered(self.fleet.network.hub):
            for number in range(200):
                address = self.fleet.nodes[name].address, 29900 + number % 2
                caller = stack.enter_context(socket.create_connection(address))
                caller.sendall(self.random.randbytes(number % 3 * 40))
            return stack.pop_all().close

    def kill_copier(self, name):
        for child in psutil.Process(self.fleet.supervisors[name].pid).children():
            with suppress(psutil.NoSuchProcess):
                if "nodeagent.jobs.checkpoints.copier" in child.cmdline():
                    child.kill()
        return lambda: None

    def kill(self, name):
        self.fleet.signal(name)
        return lambda: self._start_again(name)

    def kill_run(self, name):
        self.fleet.supervisors[name].kill()
        return lambda: self._start_again(name)

    def preempt(self, name):
        self.fleet.supervisors[name].terminate()
        return lambda: self._start_again(name)

    def crash(self, name):
        (crash := self.fleet.shared / f"crash-{name}").touch()
        return lambda: (time.sleep(0.5), crash.unlink(missing_ok=True))

    def cut(self, name):
        reconnect = self.cut_briefly(name)
        return lambda: (time.sleep(self.silence + 3), reconnect())

    def _start_again(self, name):
        self.fleet.exit_codes([name])
        self.fleet.start_again(name)


def soak(folder, registry, faults, seed=0, silence=15):
    """Return the number of faults of each kind."""
    settings = f"[supervisor]\nsilence = {silence}\nbackoff = [0]\n"
    with Fleet(folder, registry=registry, settings=settings) as fleet:
        options = f"--size={SIZE}", "--max-restarts=1000", "--checkpoints"
        fleet.add(*NODES).run("torch", *options, "--", *fleet.lockstep)
        fleet.stepped(0, SIZE)
        storm = Storm(fleet, seed, silence)
        for round_ in range(faults // 4):
            storm.harmless_fault()
            storm.harmless_fault()
            committed = int(eventually(fleet.committed).removeprefix("step-"))
            for count in [2] if round_ % 2 else [1, 1]:
                storm.harmful_faults(count)
            assert fleet.stepped(storm.settle().attempt, SIZE)[0].step > committed
        fleet.finish()
        assert fleet.exit_codes() == dict.fromkeys(NODES, 0)
        assert [fleet.processes(name) for name in NODES] == [[]] * len(NODES)
        assert not (fleet.shared / "disagreement").exists()
        check_steps(fleet.steps())
        return storm.count


def check_steps(steps):
    holders, reached = defaultdict(set), defaultdict(set)
    for step in steps:
        holders[step.attempt, step.rank].add(step.node)
        if step.attempt < max(reached, default=0):
            # A rank that was paused may record the one step that it was in the middle of.
            assert step.step <= max(reached[step.attempt], default=step.step) + 1
        else:
            reached[step.attempt].add(step.step)
    assert {len(nodes) for nodes in holders.values()} == {1}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("registry", choices=["etcd", "kubernetes"])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nodeagent-") as temporary:
        kind = given.registry.replace("etcd", "replicated")
        print("The job finished, after:", dict(soak(temporary, kind, given.faults, given.seed)))
