"""One node's copy of a run's document: it joins or creates the run, guards it, and may lead it."""

import math
import zlib

from msgspec.structs import replace

from nodeagent.errors import UnavailableError
from nodeagent.jobs.run import messages
from nodeagent.jobs.run.decide import decide
from nodeagent.jobs.run.effects import Effects, Proposal
from nodeagent.jobs.run.judgement import firewalled_nodes
from nodeagent.jobs.run.liveness import Liveness
from nodeagent.jobs.task_view import listing
from nodeagent.model.run import Ending, Participant, PastRun, Reach, Run, Spec
from nodeagent.registry.runs import Stored
from nodeagent.settings import Settings

# The waits before a takeover spare the registry, so they grow with the run, up to this size.
LARGE_RUN = 200
# When the leader is lost, the others try for its place one after another, within this time.
SECONDS_OF_TURNS = 1
EARLIER_RUNS_KEPT = 10
INCIDENTS_KEPT_OF_EACH = 20


class Replica:
    def __init__(
        self, spec: Spec, me: Participant, settings: Settings, effects: Effects, now: float
    ) -> None:
        self.run: Run | None = None
        """None while this node is in no run."""
        self.exit_code: int | None = None
        self.liveness = Liveness(settings.supervisor, now)
        self._spec = spec
        self._node, self._session = me.node, me.session
        self._id = me.run
        """For a run that this node creates. Its first record names it, so it is seen to lead."""
        self._settings = settings
        self._effects = effects
        self._stored: Stored | None = None
        self._changed_at = self._entered_state_at = now
        self._new_leader_at = -math.inf
        self._proposing = False
        self._awaited = ""
        self._named_as_firewalled: set[str] = set()
        self._followed: tuple[str | None] | None = None

    @property
    def leads(self) -> bool:
        return self.run is not None and self.run.leader == self._node

    @property
    def holds_a_live_rank(self) -> bool:
        """Whether an attempt that is not over has yet to hear the last of this node."""
        run = self.run
        rank = run.rank_of(self._session) if run and run.live else None
        return run is not None and rank is not None and not run.seats[rank].done

    def saw(self, stored: Stored, now: float) -> None:
        self._stored, known, found = stored, self.run, stored.run
        if not known or not found or self.exit_code is not None or _forgets(found, known):
            return
        if found.id == known.id:
            self._adopt(found, now)
            return
        self.run, self._id = None, f"{self._session}.{found.version}"
        if found.previous and found.previous.id == known.id:
            self.exit_code = found.previous.exit_code
        elif known.attempts:
            raise UnavailableError(
                f"run {self._settings.supervisor.name} ended while this node was out of touch, "
                "and another has its name now"
            )

    def proposal_settled(self) -> None:
        self._proposing = False

    def step(self, now: float, time: float, *, leaving: bool) -> None:
        if self._stored is None or self._proposing or self.exit_code is not None:
            return
        found = self._stored.run
        if self.run is None:
            self._enter(found, now)
        if (run := self.run) is None:
            return
        self._follow(None if self.leads else run.leader)
        if found is None or _forgets(found, run):
            self._propose(run)
        elif self.leads:
            self._lead(run, now, time)
        elif self._leader_is_dead(run, now) or (
            self._missing(run.leader, run) and self._may_take_over(run, now, leaving)
        ):
            self._propose(replace(run, version=run.version + 1, leader=self._node))

    def missing_ranks(self) -> set[str]:
        """For the leader, the nodes with a rank whose records have lapsed."""
        present = self.liveness.present(self.run) if self.run and self.leads else None
        return (
            set()
            if present is None or not self.run
            else {s.node for s in self.run.seats} - {*present}
        )

    def _leader_is_dead(self, run: Run, now: float) -> bool:
        """Its watchers know before its record lapses."""
        leader = (self.liveness.present(run) or {}).get(run.leader)
        refuses = leader and self.liveness.own_reach.get(leader.session) == Reach.REFUSED
        return bool(leader and refuses and self.liveness.is_dead(leader.session, now))

    def _may_take_over(self, run: Run, now: float, leaving: bool) -> bool:
        """A change of leader loads the registry, which can make the new one's record lapse too.

        So a new leader is given longer, except by a rank that needs one before it goes.
        """
        if not self.liveness.in_contact(now):  # Its own record has lapsed, so it would be deposed.
            return False
        settings = self._settings.supervisor
        delay = zlib.crc32(self._session.encode()) / 2**32 * SECONDS_OF_TURNS
        urgent = leaving and self.holds_a_live_rank
        if now - self._new_leader_at < settings.settle and not urgent:
            delay += 2 * settings.ttl
        share = min(run.spec.size / LARGE_RUN, 1)
        return self.liveness.missing_for(run.leader, now) >= delay * share

    def _lead(self, run: Run, now: float, time: float) -> None:
        view = self.liveness.leader_view(run, self._changed_at, self._entered_state_at, now, time)
        if not view:
            return
        if unnamed := firewalled_nodes(view, self._settings) - self._named_as_firewalled:
            self._named_as_firewalled |= unnamed
            nodes, port = listing(sorted(unnamed)), self._settings.supervisor.peer_port
            self._effects.say("warning", messages.SILENT_PEERS.format(nodes=nodes, port=port))
        if (decided := decide(run, view, self._settings)) != run:
            decided = replace(decided, version=run.version + 1)
            self._propose(decided, run, frozenset(view.absent_for) - view.dead)

    def _enter(self, found: Run | None, now: float) -> None:
        if found is None or found.exit_code is not None:
            self._create_after(found)
            return
        agrees = found.spec.admits(self._spec)
        unused = not found.attempts and found.max_restarts == self._settings.supervisor.max_restarts
        if agrees and (found.live or unused):
            self._adopt(found, now)
            return
        # If the leader is there, nobody else need be looked for.
        everyone = self._followed == (None,) or self._missing(found.leader, found)
        self._follow(None if everyone else found.leader)
        if (present := self.liveness.present(found)) is None:
            return
        if not present:
            if self._is_abandoned(found, now):
                self._create_after(found)
        elif agrees:
            self._adopt(found, now)
        # The records of nodes that were killed a moment ago have yet to lapse.
        elif self.liveness.watched_for(now) > self._settings.supervisor.ttl + 1:
            raise messages.refusal(self._settings.supervisor.name, found, self._spec, list(present))

    def _is_abandoned(self, found: Run, now: float) -> bool:
        """None of its nodes is there. They may only be cut off, so it is not given up at once."""
        if (
            found.spec.admits(self._spec)
            and found.seats
            and all(seat.vacant for seat in found.seats)
        ):
            return True
        holders = [seat.node for seat in found.seats]
        timeout = (
            self._settings.supervisor.silence if found.live else 2 * self._settings.supervisor.ttl
        )
        if found.live and self._node not in holders:
            timeout = max(timeout, self._settings.node.takeover_after)
        if self._awaited != found.id and found.attempts:
            self._awaited = found.id
            text = f"waiting {timeout:g} s for the nodes that ran `{found.spec}` under this name"
            self._effects.say("info", text)
        absences = (self.liveness.absent_for(node, now) for node in (found.leader, *holders))
        return min(absences) >= timeout

    def _create_after(self, last: Run | None) -> None:
        version = last.version + 1 if last else 1
        previous = Ending(last.id, last.exit_code) if last else None
        restarts = self._settings.supervisor.max_restarts
        earlier = (*last.earlier, *_past(last))[-EARLIER_RUNS_KEPT:] if last else ()
        self._propose(
            Run(
                self._id,
                version,
                self._spec,
                restarts,
                self._node,
                previous=previous,
                earlier=earlier,
            )
        )

    def _adopt(self, run: Run, now: float) -> None:
        if run == self.run:
            return
        before, self.run, self._changed_at = self.run, run, now
        self.exit_code = run.exit_code
        if not before or (before.state, before.attempts) != (run.state, run.attempts):
            self._entered_state_at = now
        if before and before.leader != run.leader:
            self._new_leader_at = now
        if not before and run.max_restarts != self._settings.supervisor.max_restarts:
            text = f"it allows {run.max_restarts} restarts, as its first node chose"
            self._effects.say("warning", text)
        for level, text in messages.log_lines(before, run, self._session):
            self._effects.say(level, text)

    def _missing(self, node: str, run: Run) -> bool:
        present = self.liveness.present(run)
        return present is not None and node not in present

    def _follow(self, node: str | None) -> None:
        if self._followed != (node,):
            self._followed = (node,)
            self.liveness.forget()
            self._effects.follow(node)

    def _propose(
        self, run: Run, before: Run | None = None, absent: frozenset[str] = frozenset()
    ) -> None:
        assert self._stored
        self._proposing = True
        self._effects.propose(Proposal(run, self._stored.revision, before, absent))


def _past(run: Run) -> tuple[PastRun, ...]:
    incidents = run.incidents[-INCIDENTS_KEPT_OF_EACH:]
    past = PastRun(run.state, run.exit_code, run.spec.user, run.attempts, run.began, incidents)
    return (past,) if run.attempts else ()


def _forgets(found: Run, known: Run) -> bool:
    """Whether the registry went back in time: to a snapshot, or to nothing and then a newcomer."""
    if found.id == known.id:
        return found.version < known.version
    newcomer = not found.previous and not found.attempts
    return bool(known.attempts) and (found.version < known.version or newcomer)
