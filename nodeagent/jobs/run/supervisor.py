"""The loop of `nodeagent run`: it tells the state machine what happens, and does what that asks."""

import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from queue import Empty, SimpleQueue

import structlog
from msgspec.structs import replace

from nodeagent.config import Config
from nodeagent.jobs.logs.last_lines import LastLines
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.server import Server
from nodeagent.jobs.ports import FreshPorts
from nodeagent.jobs.run import offers, preflight
from nodeagent.jobs.run.attempt import Attempts
from nodeagent.jobs.run.effects import Proposal
from nodeagent.jobs.run.program import HUNG_EXIT_CODE, Program
from nodeagent.jobs.run.registry_io import RegistryIO, TimedCallback
from nodeagent.jobs.run.state_machine import SECONDS_TO_DIE, StateMachine
from nodeagent.jobs.run.watcher import Ping, Pong, Watcher
from nodeagent.model.node import Member, Spare
from nodeagent.model.run import MAX_MESSAGE_LENGTH, Cause, Contact, Fault, Participant, Run, Spec

log = structlog.get_logger()

TICK_SECONDS = 0.05
# A node looks at its own record this often. In a large run, so that all ask 100 times a second.
FASTEST_LOOKS = 0.2
SLOWEST_LOOKS = 2
LOOKS_PER_SECOND = 100


def supervise(
    spec: Spec, argv: Sequence[str], config: Config, on_joined: Callable[[], None] = lambda: None
) -> int:
    """Take part in the run until it ends or this node leaves, and return the exit code."""
    with ExitStack() as stack:
        return Supervisor(spec, argv, config, stack).run(on_joined)


class Supervisor:
    """The `Effects` of one node. Other threads, and signals, reach it only through its inbox."""

    def __init__(self, spec: Spec, argv: Sequence[str], config: Config, stack: ExitStack) -> None:
        settings, began = config.settings, time.monotonic()
        preflight.check_command(argv[0])
        self._node = preflight.find_node(settings)
        offers.check_per_device(spec, self._node)
        lock = stack.enter_context(preflight.lock_run(settings)).fileno()
        self._spec, self._config, self._settings = spec, config, settings.supervisor
        self._inbox: SimpleQueue[TimedCallback] = SimpleQueue()
        self._signalled, self._absence = False, ""
        self._preparing = bool(self._settings.prepare)
        self._known: Run | None = None
        self._trusted: set[str] = set()
        self._lock, self._machine_lock = lock, preflight.MachineLock(settings)
        self._ports = FreshPorts(self._settings.first_port, self._settings.last_port)

        identity = Identity()
        self._program = stack.enter_context(Program(settings))
        self._server = stack.enter_context(
            closing(Server(identity, lambda key: key in self._trusted, self._settings.peer_ports))
        )
        self._last_lines = LastLines(self._program.logs, identity, self._server.handlers)
        self._attempts = stack.enter_context(
            closing(
                Attempts(
                    spec, argv, config, self._node, self._program, identity, lock, self._inbox.put
                )
            )
        )
        self._offer = replace(offers.offer_of(self._node, settings), saved=self._attempts.saved)
        ports = self._server.port, *self._attempts.ports
        me = Participant(
            self._node.node,
            identity.key,
            identity.key,
            self._offer,
            self.reserve_port(),
            peer_ports=ports,
        )
        preflight.register(me, settings)
        # From before the preflight, so that it knows of an outage that it has waited through.
        self._machine = machine = StateMachine(spec, me, settings, self, began)
        self._registry_io = io = RegistryIO(settings, machine, self._inbox.put, self._saw_node)
        self._server.handlers.add(Ping, lambda *_: Pong(io.version))
        self._watcher = Watcher(
            identity,
            self._settings.silence,
            lambda session, reach: self._inbox.put(lambda _: machine.saw_reach(session, reach)),
            io.heard_of,
        )

    def run(self, on_joined: Callable[[], None]) -> int:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        machine, joined = self._machine, False
        self._server.start()
        self._registry_io.open()
        self._registry_io.beat(machine.me)
        try:
            while (exit_code := machine.exit_code) is None:
                self._run_callbacks()
                self._check_progress()
                self._tell_offer()
                machine.step(time.monotonic(), time.time())
                self._follow_document()
                if self._known and not (joined or self._preparing):
                    joined = True
                    # It may write to a pipe that nobody reads.
                    threading.Thread(target=on_joined, daemon=True).start()
        finally:
            self._program.kill()
            self._program.join(SECONDS_TO_DIE)
            self._machine_lock.hold(False)
            self._registry_io.close()
        if self._known:
            self._last_lines.show(self._known)
        return exit_code

    def _run_callbacks(self) -> None:
        machine = self._machine
        usual = min(max(self._spec.size / LOOKS_PER_SECOND, FASTEST_LOOKS), SLOWEST_LOOKS)
        # The node's health decides whether a failure is the program's.
        failed = machine.me.result and machine.me.result.fault
        self._registry_io.seconds_between_looks = FASTEST_LOOKS if failed else usual
        timeout = max(machine.next_beat - time.monotonic(), 0)
        if machine.replica.leads or self._signalled:
            timeout = min(timeout, TICK_SECONDS)
        with suppress(Empty):
            self._inbox.get(timeout=timeout)(time.monotonic())
            for _ in range(self._inbox.qsize()):
                self._inbox.get_nowait()(time.monotonic())

    def _follow_document(self) -> None:
        if (run := self._machine.replica.run) is self._known or not run:
            return
        first, self._known = not self._known, run
        self._trusted = {each.session for each in run.contacts}
        self._attempts.follow(run)
        if first and (command := self._settings.prepare):
            self.say("info", "running --prepare")
            ended = partial(self._post, self._prepared)
            self._program.prepare(command, lock=[self._lock], on_end=ended)

    def _prepared(self, exit_code: int, fault: Fault | None) -> None:
        self._preparing = bool(fault)
        if fault:
            self.say("error", f"--prepare {fault.message}, so this node leaves")
            self._machine.leave(replace(fault, cause=Cause.PREEMPTED), exit_code, time.monotonic())

    def _check_progress(self) -> None:
        if not self._attempts.is_running:
            return
        if limit := self._program.progress().missed_limit(self._settings, time.monotonic()):
            fault = Fault(Cause.HUNG, f"showed no progress for {limit:g} s")
            self._machine.program_ended(HUNG_EXIT_CODE, fault)

    def _tell_offer(self) -> None:
        busy = self._machine_lock.is_anothers and "has a rank in another run"
        why = self._absence or (self._preparing and "is running --prepare") or busy
        self._machine.saw_offer(replace(self._offer, not_ready=why) if why else self._offer)

    def _on_signal(self, number: int, _frame: object) -> None:
        # A terminal that hangs up, as when ssh drops, is nobody's wish to stop.
        if number != signal.SIGHUP or not self._program.terminal_has_gone():
            self._inbox.put(lambda now: self._leave(signal.Signals(number), now))

    def _leave(self, cause: signal.Signals, now: float) -> None:
        if not self._signalled:
            self.say("info", f"got {cause.name}, so this node stops its part and leaves")
            self._machine.leave(Fault(Cause.PREEMPTED, f"got {cause.name}"), 128 + cause, now)
        elif cause == signal.SIGINT:
            self._machine.cut_short(now)
        self._signalled = True

    def _saw_node(self, found: Member | Spare | str, _now: float) -> None:
        """A registry that came back empty has no record for a while, so the last one stands."""
        self._absence = (
            f"has no record: {found}"[:MAX_MESSAGE_LENGTH] if isinstance(found, str) else ""
        )
        if not isinstance(found, str):
            self._node = found
        before, offer = self._offer, offers.offer_of(self._node, self._config.settings)
        self._offer = replace(offer, saved=before.saved)
        for fault in {offer.fault, *offer.ailments} - {before.fault, *before.ailments}:
            if fault and not self._signalled:
                self.say("warning", f"this node {fault.message}")

    def _post(self, callback: Callable[..., None], *arguments: object) -> None:
        self._inbox.put(lambda _: callback(*arguments))

    def say(self, level: str, text: str) -> None:
        getattr(log, level)(f"run {self._settings.name}: {text}")

    def beat(self, me: Participant) -> None:
        self._registry_io.beat(me)

    def propose(self, proposal: Proposal) -> None:
        self._registry_io.propose(proposal)

    def follow(self, node: str | None) -> None:
        self._registry_io.follow(node)

    def watch(self, peers: Collection[Contact]) -> None:
        self._watcher.watch(peers)

    def reserve_machine(self, wanted: bool) -> bool:
        return self._machine_lock.hold(wanted)

    def reserve_port(self) -> int:
        return self._ports.reserve(offers.ports_needed(self._spec, self._node))

    def take_stacks(self) -> None:
        self._program.take_stacks(partial(self._post, self._machine.took_stacks))

    def start(self, run: Run, rank: int) -> None:
        machine = self._machine
        self._attempts.start(
            run,
            rank,
            self._node,
            self._ports.release,
            machine.program_ended,
            machine.processes_gone,
        )

    def terminate(self) -> None:
        self._attempts.stop(self._program.terminate)

    def abort(self) -> None:
        self._attempts.stop(self._program.abort)

    def kill(self) -> None:
        self._attempts.kill()
