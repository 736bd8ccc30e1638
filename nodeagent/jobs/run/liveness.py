"""Who takes part in a run, and for how long the others have been missing, by this node's clock.

A missing record shows that a node is silent only if the registry was there for it to talk to, and
the peers that watch it cannot reach it either.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nodeagent.model.run import Contact, Participant, Reach, Run
from nodeagent.settings.supervisor import SupervisorSettings

# The leader also asks after the ranks that are missing, whose own watchers may have gone with them.
MOST_WATCHED_BY_THE_LEADER = 128


def peers_to_watch(run: Run, session: str, missing: Collection[str] = ()) -> set[Contact]:
    """A rank watches the next two and the one across the ring. A standby watches any two."""
    if not run.seats or run.exit_code is not None:
        return set()
    size, rank = len(run.seats), run.rank_of(session)
    if rank is None:
        known = any(each.session == session for each in run.standbys)
        ranks = [zlib.crc32(session.encode()) + step for step in range(2 * known)]
    else:
        ranks = [rank + 1, rank + 2, rank + size // 2]
    absent = [seat for seat in run.seats if seat.node in missing][:MOST_WATCHED_BY_THE_LEADER]
    seats = (*(run.seats[each % size] for each in ranks), *absent)
    return {seat.contact for seat in seats if seat.session != session}


class LeaderView(NamedTuple):
    """What the leader knows besides the run's document."""

    present: Mapping[str, Participant]
    """By node, in the order in which they last changed."""
    present_for: Mapping[str, float]
    absent_for: Mapping[str, float]
    """For each node that has a rank and is not present."""
    reconnecting: bool
    """Every rank was missing a moment ago. That looks like an outage, so the rest may be back."""
    outdated: bool
    """The registry is away or has just come back, and may be empty or from a snapshot."""
    unchanged_for: float
    time: float
    """In seconds since the epoch. It dates incidents, and stops nothing."""
    reach: Mapping[str, set[Reach]] = {}
    """What its watchers say of each node that has a rank."""
    dead: frozenset[str] = frozenset()
    """The nodes with a rank whose supervisor is known to have ended. They are not `present`."""
    in_state_for: float = 0
    ailing_for: Mapping[tuple[str, str], float] = {}
    """By node and code."""


class Liveness:
    def __init__(self, settings: SupervisorSettings, now: float) -> None:
        self._settings = settings
        self._last_contact = self._contact_since = now
        self._settling_until = self._outdated_until = self._reconnecting_until = -math.inf
        self._listed: Mapping[str, Participant] | None = None
        self._listed_since = now
        self._arrived: dict[str, float] = {}
        self._vanished: dict[str, float] = {}
        self._refused_since: dict[str, float] = {}
        self._ailing_since: dict[tuple[str, str], float] = {}
        self.own_reach: dict[str, Reach] = {}
        """How the peers that this node watches respond, by session."""

    def beat_worked(self, now: float) -> None:
        if not self.in_contact(now):
            self._contact_since, self._settling_until = now, now + self._settings.settle
            self._outdated_until = now + self._settings.settle / 2
        self._last_contact = now

    def in_contact(self, now: float) -> bool:
        return now - self._last_contact <= self._settings.ttl

    def forget(self) -> None:
        """Other records are followed from now on."""
        self._listed = None

    def saw(self, participants: Sequence[Participant], now: float) -> None:
        if self._listed is None:
            self._listed, self._listed_since, self._vanished = {}, now, {}
        before, self._listed = self._listed, {each.node: each for each in participants}
        self._vanished |= dict.fromkeys(before.keys() - self._listed.keys(), now)
        self._arrived = {p.session: self._arrived.get(p.session, now) for p in participants}
        ailing = ((p.node, fault.code) for p in participants for fault in p.offer.ailments)
        self._ailing_since = {key: self._ailing_since.get(key, now) for key in ailing}

    def is_dead(self, session: str, now: float) -> bool:
        """For a supervisor whose port refuses. If its record lives on, a firewall does that."""
        since = self._refused_since.setdefault(session, now)
        listed = any(each.session == session for each in (self._listed or {}).values())
        return not listed or now - since < 2 * self._settings.ttl + 1

    def present(self, run: Run) -> dict[str, Participant] | None:
        """None until the records have been read."""
        if self._listed is None:
            return None
        return {node: each for node, each in self._listed.items() if each.run == run.id}

    def watched_for(self, now: float) -> float:
        return now - self._listed_since

    def missing_for(self, node: str, now: float) -> float:
        return now - self._vanished.get(node, self._listed_since)

    def absent_for(self, node: str, now: float) -> float:
        """As `missing_for`, less any time in which the fault may have been the registry's."""
        if not self.in_contact(now) or now < self._settling_until:
            return 0
        return min(self.missing_for(node, now), now - self._contact_since)

    def leader_view(
        self, run: Run, changed_at: float, entered_state_at: float, now: float, time: float
    ) -> LeaderView | None:
        if (listed := self.present(run)) is None:
            return None
        said = defaultdict(set)
        for reach in (
            self.own_reach,
            *(it.reach for it in listed.values() if it.node != run.leader),
        ):
            for session, word in reach.items():
                said[session].add(word)
        refusing = (
            s
            for s in run.seats
            if Reach.REFUSED in said[s.session] and self.is_dead(s.session, now)
        )
        ended = {seat.session: seat.node for seat in refusing}
        present = {node: each for node, each in listed.items() if each.session not in ended}
        absent = {s.node: self.absent_for(s.node, now) for s in run.seats if s.node not in present}
        if run.live and absent and all(s.done or s.node in absent for s in run.seats):
            self._reconnecting_until = now + self._settings.settle
        return LeaderView(
            present,
            present_for={node: now - self._arrived[each.session] for node, each in present.items()},
            absent_for=absent,
            reconnecting=now < self._reconnecting_until,
            outdated=not self.in_contact(now) or now < self._outdated_until,
            unchanged_for=now - changed_at,
            time=time,
            reach={seat.node: said[seat.session] for seat in run.seats},
            dead=frozenset(ended.values()) - present.keys(),
            in_state_for=now - entered_state_at,
            ailing_for={key: now - since for key, since in self._ailing_since.items()},
        )
