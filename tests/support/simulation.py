"""The state machines of a run's nodes around a made-up registry, in made-up time, from a seed.

The world checks what must never happen each time a process starts or a document is stored.
"""

import heapq
import itertools
import math
import random

from msgspec.structs import replace

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.run import messages
from nodeagent.jobs.run.state_machine import StateMachine
from nodeagent.jobs.run.watcher import judge
from nodeagent.model.run import Cause, Fault, NodeOffer, Participant, Spec
from nodeagent.model.stack import StackSummary
from nodeagent.registry.runs import NOTHING, Stored, decode_run, encode_run
from nodeagent.settings import Settings
from nodeagent.settings.cluster import NodeSettings
from nodeagent.settings.supervisor import SupervisorSettings

TICK = 0.25
TAKEOVER_AFTER = 60
SIGTERM = Fault(Cause.PREEMPTED, "got SIGTERM")


class World:
    def __init__(self, size, seed=0, **options):
        self.random = random.Random(seed)
        self.now = 0
        self.spec = Spec("torch", size, command="train")
        self.settings = Settings(
            node=NodeSettings(takeover_after=TAKEOVER_AFTER),
            supervisor=SupervisorSettings(**options),
        )
        self.nodes = {}
        """The latest supervisor on each machine."""
        self.stored = NOTHING
        self.records = {}
        """By node, in order of change: the participant, and when it lapses."""
        self.starts = []
        """The run and the node, each time processes were started."""
        self.numbers = itertools.count(1)
        self.away = False
        self.firewalled = False
        self._agenda = []
        self._tick()

    @property
    def run(self):
        return self.stored.run

    @property
    def ranks(self):
        return [seat.node for seat in self.run.seats]

    @property
    def working(self):
        return sorted(name for name, node in self.nodes.items() if node.process)

    def add(self, *names, spec=None, **offer):
        for name in names:
            self.nodes[name] = Node(self, name, spec or self.spec, **offer)
        return self

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self.numbers), action))

    def wait(self, seconds, until=lambda: False):
        end = self.now + seconds
        while self._agenda[0][0] <= end and not until():
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        if not until():
            self.now = end
        return self

    def until(self, condition, seconds=600):
        """How long it took."""
        began = self.now
        self.wait(seconds, condition)
        assert condition(), self.run
        return self.now - began

    def attempt(self, number):
        """Wait until it runs on every rank."""
        return self.until(lambda: self.run and self.run.state == "running" and self._at(number))

    def _at(self, number):
        processes = [self.nodes[name].process for name in self.ranks]
        return all(process and process.run.attempt == number for process in processes)

    def restore(self, stored=NOTHING):
        """The registry comes back from a snapshot, or empty."""
        self.stored, self.records = stored._replace(revision=str(next(self.numbers))), {}
        self.changed()

    def store(self, run, revision):
        if revision != self.stored.revision:
            return
        before, run = self.run, decode_run("job", encode_run(run))
        assert len({seat.node for seat in run.seats}) == len(run.seats), "two ranks on one node"
        if before and (before.id, before.version + 1) == (run.id, run.version):
            list(messages.events("job", before, run, self.now))
            if before.attempts and run.attempts > before.attempts:
                self._check_handover(before, run)
        self.stored = Stored(run, str(next(self.numbers)))
        self.changed()

    def _check_handover(self, before, run):
        """The old attempt must be unable to go on, and a node that stays must keep its rank."""
        old = [self.nodes[seat.node] for seat in before.seats]
        if all(node.process and node.process.run.attempts == before.attempts for node in old):
            silence = min(self.now - node.heard_at for node in old)
            assert silence >= TAKEOVER_AFTER, "two attempts can make progress"
        ranks = {seat.node: rank for rank, seat in enumerate(before.seats)}
        for rank, seat in enumerate(run.seats):
            assert ranks.get(seat.node, rank) == rank, "a node's rank has changed"
            assert not self.nodes[seat.node].process, "a rank was given to a busy node"

    def changed(self):
        for node in self.nodes.values():
            node.catch_up()

    def _tick(self):
        self.after(TICK, self._tick)
        if lapsed := [node for node, (_, end) in self.records.items() if end <= self.now]:
            self.records = {k: v for k, v in self.records.items() if k not in lapsed}
            self.changed()
        for node in self.nodes.values():
            node.ping()
            node.tell(lambda: None)


class Process:
    def __init__(self, run):
        self.run = run
        self.asked = False


class Node:
    """A supervisor and its `Effects`. Each exchange with the registry takes a random moment."""

    def __init__(self, world, name, spec, waited=0, **offer):
        self.world, self.name = world, name
        self.offer = NodeOffer(f"{name}.test", **offer)
        self.process = None
        self.alive, self.cut, self.paused = True, False, False
        self.mute = False
        """Its beats are lost, though all else gets through."""
        self.without_registry = False
        self.unreachable = set()
        """The peers that it cannot reach, though they may reach it."""
        self.switched_off = False
        self.stack = StackSummary("in the collective", waiting=True)
        self._peers, self._anyone_answered = {}, False
        self.seconds_to_stop = 0.1
        self.killed_without_grace = False
        self.exit_code = self.error = None
        self.said = []
        self.heard_at = world.now
        self._followed, self._seen, self._held = (), {}, []
        session = f"session{next(world.numbers)}"
        me = Participant(name, session, session, self.offer, self.reserve_port())
        self.machine = StateMachine(spec, me, world.settings, self, world.now - waited)
        self.beat(me)
        self.catch_up()

    def tell(self, callback):
        if self.paused:
            self._held.append(callback)
        elif self.alive:
            try:
                callback()
                self.machine.step(self.world.now, 1e9 + self.world.now)
            except NodeAgentError as error:
                self.error = error
            self.exit_code = self.error.exit_code if self.error else self.machine.exit_code
            if self.exit_code is not None:
                assert self.error or not self.process or self.seconds_to_stop == math.inf
                self.die()
                self._exchange(self._withdraw)

    def die(self):
        self.alive, self.process = False, None

    def resume(self):
        self.paused = self.cut = self.without_registry = False
        self.unreachable = set()
        held, self._held = self._held, []
        for callback in held:
            self.tell(callback)
        self.catch_up()

    def report(self, **fields):
        self.offer = replace(self.offer, **fields)
        self.tell(lambda: self.machine.saw_offer(self.offer))

    def preempt(self):
        self.tell(lambda: self.machine.leave(SIGTERM, 143, self.world.now))

    def end(self, exit_code, process=None, error=None):
        """The program exits."""
        if self.process and process in (None, self.process):
            self.process = None
            fault = (
                Fault(Cause.CRASHED, f"exited with {exit_code}", error or str(exit_code))
                if exit_code
                else None
            )
            self.tell(lambda: self.machine.program_ended(exit_code, fault))
            self.tell(self.machine.processes_gone)

    def catch_up(self):
        def look():
            world = self.world
            listed = [p for p, _ in world.records.values()]
            current = {"run": world.stored}
            for node in self._followed:
                current["participants"] = [p for p in listed if node in (None, p.node)]
            for kind, value in current.items():
                if self._seen.get(kind) != value:
                    self._seen[kind] = value
                    self._deliver(kind, value, self._followed)

        if self.alive:
            self._exchange(look)

    def _deliver(self, kind, value, followed):
        if kind == "run":
            self.tell(lambda: self.machine.saw_run(value, self.world.now))
        elif followed is self._followed:
            self.tell(lambda: self.machine.saw_participants(value, self.world.now))

    def _exchange(self, action, otherwise=lambda: None):
        def arrive():
            (
                otherwise
                if self.cut or self.paused or self.without_registry or self.world.away
                else action
            )()

        self.world.after(self.world.random.expovariate(50), arrive)

    def _withdraw(self):
        if (listed := self.world.records.get(self.name)) and listed[0].session == self._session:
            del self.world.records[self.name]
            self.world.changed()

    @property
    def _session(self):
        return self.machine.me.session

    def beat(self, _):
        def renew():
            world, me = self.world, self.machine.me
            listed = world.records.get(self.name, (me,))[0]
            if not self.alive or self.mute or listed.session != me.session:
                return
            if changed := self.name not in world.records or listed != me:
                world.records.pop(self.name, None)
            world.records[self.name] = me, world.now + world.settings.supervisor.ttl
            self.heard_at = world.now
            if changed:
                world.changed()
            self.tell(lambda: self.machine.beat_worked(world.now))

        self._exchange(renew)

    def propose(self, proposal):
        def submit():
            listed = (p for p, _ in self.world.records.values() if p.run == proposal.run.id)
            if not any(each.node in proposal.absent for each in listed):
                self.world.store(proposal.run, proposal.revision)
                self._deliver("run", self.world.stored, ())
            settle()

        def settle():
            self.tell(self.machine.proposal_settled)

        self._exchange(submit, lambda: self.world.after(0.5, settle))

    def follow(self, node):
        self._followed = [node]
        self._seen.pop("participants", None)
        self.catch_up()

    def watch(self, peers):
        self._peers = {peer: self._peers.get(peer, (False, 0, None)) for peer in peers}
        self.world.after(0, self.ping)

    def ping(self):
        """As the watcher does, whose own judgement it uses."""
        world = self.world
        for peer, (answered, silent_for, told) in (
            list(self._peers.items()) if self.alive and not self.paused else ()
        ):
            other = world.nodes[peer.node]
            barred = world.firewalled or self.cut or other.cut or peer.node in self.unreachable
            silent = barred or other.switched_off or (other.paused and other.alive)
            answers = not silent and other.alive and other._session == peer.session
            self._anyone_answered |= answers
            answered, silent_for = answered or answers, 0 if answers else silent_for + TICK
            refused = not silent and not other.alive
            reach = (
                judge(
                    answered,
                    refused,
                    silent_for,
                    self._anyone_answered,
                    world.settings.supervisor.silence,
                )
                or told
            )
            self._peers[peer] = answered, silent_for, reach
            if reach != told:
                self.machine.saw_reach(peer.session, reach)

    def reserve_machine(self, wanted):
        return wanted

    def take_stacks(self):
        self.world.after(0.3, lambda: self.tell(lambda: self.machine.took_stacks(self.stack)))

    def abort(self):
        self.terminate()

    def say(self, _level, text):
        self.said.append(text)

    def reserve_port(self):
        return next(self.world.numbers) % 60000 + 1

    def start(self, run, rank):
        assert not self.process
        for earlier, node in self.world.starts:
            if (earlier.id, earlier.attempts) == (run.id, run.attempts):
                assert earlier.seats[rank].node == self.name != node, "a rank is held twice"
            assert run.seats[rank].port != earlier.seats[0].port or earlier.began == run.began
        self.world.starts.append((run, self.name))
        self.process = Process(run)

    def terminate(self):
        if process := self.process:
            process.asked = True
            self.world.after(self.seconds_to_stop, lambda: self.end(0, process))

    def kill(self):
        if (process := self.process) and self.seconds_to_stop != math.inf:
            self.killed_without_grace = not process.asked
            self.world.after(0.01, lambda: self.end(137, process))
