"""One node's part in a run: when its processes start and stop, and what it tells the others.

It stops them for what the document says, or for a signal, and never for the registry's silence.
"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.jobs.run.effects import Effects
from nodeagent.jobs.run.replica import Replica
from nodeagent.model.run import Fault, Offer, Participant, Result, Run, Spec
from nodeagent.registry.backend import BEATS_PER_TTL
from nodeagent.registry.runs import Stored
from nodeagent.settings import Settings

# A node that is leaving lets the leader stop all ranks at once, so that they can save together.
SECONDS_FOR_THE_LEADER = 1
# A process that outlives SIGKILL by this long is stuck in a driver, and does no more work.
SECONDS_TO_DIE = 10
STUCK = Fault("unhealthy", "has processes that SIGKILL does not end")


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

    def saw_run(self, stored: Stored, now: float) -> None:
        self.replica.saw(stored, now)

    def saw_participants(self, participants: Sequence[Participant], now: float) -> None:
        self.replica.liveness.saw(participants, now)

    def saw_offer(self, offer: Offer) -> None:
        self._offer = offer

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
            self.me = replace(self.me, run=run.id, port=port, cleared=0, result=None)
        if self._processes:
            self._stop_if_due(run, now)
        stuck = self._processes and now >= self._killed_at + SECONDS_TO_DIE
        idle = stuck or not self._processes
        if run and idle:
            self._start_or_clear(run)
        fault = self._leave_cause[0] if self._leave_cause else STUCK if stuck else self._offer.fault
        self.me = replace(self.me, offer=replace(self._offer, fault=fault))
        if self.me != self._told or now >= self.next_beat:
            self._told, self._told_at = self.me, now
            self._effects.beat(self.me)
        if idle:
            self.exit_code = self._exit_code(now)

    @property
    def next_beat(self) -> float:
        return self._told_at + self._settings.ttl / BEATS_PER_TTL

    def _stop_if_due(self, run: Run | None, now: float) -> None:
        state = run.state if run and self._was_started(run) else None
        if state not in ("running", "stopping", "succeeded"):
            # With no grace, as a checkpoint of theirs would be a stale one.
            self._kill("as the run has gone on without them", now)
        elif state != "running" or now >= self._leaving_since + SECONDS_FOR_THE_LEADER:
            if self._terminated_at == math.inf:
                self._terminated_at = now
                self._effects.terminate()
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
        if run.state == "running" and rank is not None and not self._leave_cause:
            if self._was_started(run):
                return
            # After a restore of the registry, two histories may have an attempt of one number.
            last = self._attempt
            if not self._processes and not (last and _number(last) == _number(run)):
                self._attempt, self._processes = run, True
                self._terminated_at = self._killed_at = math.inf
                self.me = replace(self.me, result=None)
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
