"""One node's part in a run: when its processes start and stop, and what it tells the others.

It stops them for what the document says, or for a signal, and never for the registry's silence.
"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.jobs.run import messages
from nodeagent.jobs.run.effects import Effects
from nodeagent.jobs.run.judgement import STUCK
from nodeagent.jobs.run.liveness import peers_to_watch
from nodeagent.jobs.run.replica import Replica
from nodeagent.model.run import (
    Fault,
    NodeOffer,
    Participant,
    Reach,
    Result,
    Run,
    RunState,
    Spec,
    Stack,
    StopPhase,
)
from nodeagent.model.stack import StackSummary
from nodeagent.registry.backend import BEATS_PER_TTL
from nodeagent.registry.runs import Stored
from nodeagent.settings import Settings

# A node that is leaving lets the leader stop all ranks at once, so that they can save together.
SECONDS_FOR_THE_LEADER = 1
# A process that outlives SIGKILL by this long is stuck in a driver, and does no more work.
SECONDS_TO_DIE = 10


class StateMachine:
    """Tell it what happened, then call `step`. It is finished when `exit_code` is set."""

    def __init__(
        self, spec: Spec, me: Participant, settings: Settings, effects: Effects, now: float
    ) -> None:
        self.me = me
        self.exit_code: int | None = None
        self.replica = Replica(spec, me, settings, effects, now)
        self._offer = me.offer
        self._settings = settings.supervisor
        self._effects = effects
        self._told, self._told_at = me, now
        self._attempt: Run | None = None
        """The document by which the last processes were started."""
        self._processes = False
        self._terminated_at = self._killed_at = self._leaving_since = math.inf
        self._leave_cause: tuple[Fault, int] | None = None
        self._aborted = self._inspected = self._told_of_firewall = False
        self._watched: tuple[Run | None, set[str], set[str]] = None, set(), set()
        """The document and the missing ranks that the watched sessions follow from, and those."""

    def saw_run(self, stored: Stored, now: float) -> None:
        self.replica.saw(stored, now)

    def saw_participants(self, participants: Sequence[Participant], now: float) -> None:
        self.replica.liveness.saw(participants, now)

    def saw_offer(self, offer: NodeOffer) -> None:
        self._offer = offer

    def saw_reach(self, session: str, reach: Reach) -> None:
        if session in self._watched[2]:
            self.replica.liveness.own_reach[session] = reach
        if reach == Reach.BLOCKED and not self._told_of_firewall:
            self._told_of_firewall = True
            self._effects.say("warning", messages.FIREWALL.format(port=self._settings.peer_port))

    def took_stacks(self, summary: StackSummary | None) -> None:
        if self._attempt:
            self.me = replace(self.me, stack=Stack(self._attempt.attempt, summary))

    def beat_worked(self, now: float) -> None:
        self.replica.liveness.beat_worked(now)

    def proposal_settled(self) -> None:
        self.replica.proposal_settled()

    def program_ended(self, exit_code: int, fault: Fault | None) -> None:
        """One that was asked to stop has neither failed nor finished, whatever its exit code."""
        asked = self._leave_cause or min(self._terminated_at, self._killed_at) < math.inf
        if self._attempt and not asked and not self.me.result:
            self.me = replace(self.me, result=Result(self._attempt.attempt, exit_code, fault))

    def processes_gone(self) -> None:
        self._processes = False

    def leave(self, fault: Fault, exit_code: int, now: float) -> None:
        if not self._leave_cause:
            self._leave_cause, self._leaving_since = (fault, exit_code), now

    def cut_short(self, now: float) -> None:
        """Leave with no grace, and wait for no one."""
        self._leaving_since = -math.inf
        self._kill("on a second interrupt", now)

    def step(self, now: float, time: float) -> None:
        self.replica.step(now, time, leaving=bool(self._leave_cause))
        run = self.replica.run
        if run and run.id != self.me.run:
            port = self._effects.reserve_port() if self._attempt else self.me.port
            self.me = replace(self.me, run=run.id, port=port, cleared=0, result=None, stack=None)
        self._watch_peers(run)
        if (
            run
            and self._was_started(run)
            and (run.state, run.phase) == (RunState.STOPPING, StopPhase.INSPECT)
        ):
            if not self._inspected:
                self._effects.take_stacks()
            self._inspected = True
        if self._processes:
            self._stop_if_due(run, now)
        stuck = self._processes and now >= self._killed_at + SECONDS_TO_DIE
        idle = stuck or not self._processes
        if run and idle:
            self._start_or_clear(run)
        fault = self._leave_cause[0] if self._leave_cause else STUCK if stuck else self._offer.fault
        self.me = replace(
            self.me,
            offer=replace(self._offer, fault=fault),
            claimed=self._effects.reserve_machine(self._processes or self._is_wanted(run)),
            reach=self._reach_to_tell(),
        )
        if self.me != self._told or now >= self.next_beat:
            self._told, self._told_at = self.me, now
            self._effects.beat(self.me)
        if idle:
            self.exit_code = self._exit_code(now)

    @property
    def next_beat(self) -> float:
        return self._told_at + self._settings.ttl / BEATS_PER_TTL

    def _watch_peers(self, run: Run | None) -> None:
        missing = self.replica.missing_ranks()
        if run is not self._watched[0] or missing != self._watched[1]:
            peers = peers_to_watch(run, self.me.session, missing) if run else set()
            self._watched = run, missing, {peer.session for peer in peers}
            liveness = self.replica.liveness
            liveness.own_reach = {
                k: v for k, v in liveness.own_reach.items() if k in self._watched[2]
            }
            self._effects.watch(peers)

    def _reach_to_tell(self) -> dict[str, Reach]:
        """The leader is the one who reads these, and may watch too many for a record."""
        return {} if self.replica.leads else dict(self.replica.liveness.own_reach)

    def _is_wanted(self, run: Run | None) -> bool:
        if not run or run.exit_code is not None:
            return False
        node = self.me.node
        return node in run.claiming or any(s.node == node and not s.vacant for s in run.seats)

    def _stop_if_due(self, run: Run | None, now: float) -> None:
        state = run.state if run and self._was_started(run) else None
        lingers = (
            state == RunState.STOPPING
            and run
            and run.phase in (StopPhase.OBSERVE, StopPhase.INSPECT)
        )
        undisturbed = state == RunState.RUNNING or lingers
        if state not in (RunState.RUNNING, RunState.STOPPING, RunState.SUCCEEDED):
            # With no grace, as a checkpoint of theirs would be a stale one.
            self._kill("as the run has gone on without them", now)
        elif not undisturbed or now >= self._leaving_since + SECONDS_FOR_THE_LEADER:
            if state == RunState.STOPPING and run and run.phase == StopPhase.ABORT:
                if not self._aborted:
                    self._effects.abort()
                self._aborted = True
            elif self._terminated_at == math.inf:
                self._effects.terminate()
            self._terminated_at = min(self._terminated_at, now)
            if now >= self._terminated_at + self._settings.grace:
                self._kill(f"after a grace of {self._settings.grace:g} s", now)

    def _kill(self, why: str, now: float) -> None:
        if self._processes and self._killed_at == math.inf:
            self._killed_at = now
            self._effects.kill()
            self._effects.say("warning", f"killing this node's processes, {why}")

    def _start_or_clear(self, run: Run) -> None:
        if self.me.cleared >= run.attempts or run.exit_code is not None:
            return
        rank = run.rank_of(self.me.session)
        if run.state == RunState.RUNNING and rank is not None and not self._leave_cause:
            if self._was_started(run):
                return
            # After a restore of the registry, two histories may have an attempt of one number.
            last = self._attempt
            if not self._processes and not (last and _number(last) == _number(run)):
                self._attempt, self._processes = run, True
                self._terminated_at = self._killed_at = math.inf
                self._aborted = self._inspected = False
                self.me = replace(self.me, result=None, stack=None)
                self._effects.start(run, rank)
                return
        self.me = replace(self.me, cleared=run.attempts, port=self._effects.reserve_port())

    def _was_started(self, run: Run) -> bool:
        ours = self._attempt
        return ours is not None and (_number(ours), ours.began) == (_number(run), run.began)

    def _exit_code(self, now: float) -> int | None:
        if self.replica.exit_code is not None or not self._leave_cause:
            return self.replica.exit_code
        # The leader may have no other witness that the attempt has stopped.
        needed = self.replica.holds_a_live_rank
        overdue = now >= self._leaving_since + self._settings.grace + self._settings.silence
        if needed and not overdue and self.replica.liveness.in_contact(now):
            return None
        return self._leave_cause[1]


def _number(run: Run) -> tuple[str, int]:
    return run.id, run.attempts
