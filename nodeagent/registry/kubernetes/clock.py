"""Times Leases, which the API server never expires, without the time of day of any node.

A holder stamps its Lease with the API server's time, and a reader takes the age of that stamp by
the API server's time too. What a process has seen for itself overrules the stamp, so from its
second look on, not even the API servers of one cluster need to agree.
"""

import functools
import math
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import NamedTuple

from nodeagent.registry.kubernetes.objects import Object

# The Date header has whole seconds, so a stamp can be this much too early.
RESOLUTION = 1
OUTAGES_REMEMBERED = 4
# A Lease that has not been read for so long is forgotten.
FORGET_SECONDS = 24 * 3600
# A running holder renews at least once in this share of its TTL, with a beat to spare.
SILENT_SHARE = 2 / 3


class SeenStamp(NamedTuple):
    """One stamp of one Lease. These times are on this process's monotonic clock."""

    stamp: datetime | None
    renewed: float
    first_seen: float
    last_seen: float


class Outage(NamedTuple):
    began: float
    ended: float


class Clock:
    def __init__(self) -> None:
        self.last_answer = -math.inf
        self.last_failure = -math.inf
        self._lock = threading.Lock()
        self._offset = -math.inf
        self._outages: deque[Outage] = deque(maxlen=OUTAGES_REMEMBERED)
        self._seen_stamps: dict[str, SeenStamp] = {}
        self._pruned = time.monotonic()

    def answered(self, date: float, asked: float, received: float) -> None:
        """The server's clock showed `date` at some moment between the two."""
        with self._lock:
            if not date - received <= self._offset <= date + RESOLUTION - asked:
                self._offset = date - received
            if self.last_failure > self.last_answer:
                self._outages.append(Outage(self.last_answer, received))
            self.last_answer = time.monotonic()

    def failed(self) -> None:
        self.last_failure = time.monotonic()

    def stalled(self, since: float) -> None:
        with self._lock:
            if not self._outages or self._outages[-1].began < since:
                self._outages.append(Outage(since, time.monotonic()))

    def now(self) -> datetime:
        """By the API server, which must have answered once. It is never ahead of that."""
        return datetime.fromtimestamp(time.monotonic() + self._offset, UTC)

    def saw(self, lease: Object, asked: float) -> None:
        """It was as given at some moment after `asked`."""
        stamp, now = lease.stamp, time.monotonic()
        with self._lock:
            known = self._seen_stamps.get(lease.name)
            if known and known.stamp == stamp:
                known = known._replace(last_seen=max(asked, known.last_seen))
            else:
                stamped = stamp.timestamp() + RESOLUTION - self._offset if stamp else now
                renewed = min(max(stamped, known.last_seen if known else -math.inf), now)
                known = SeenStamp(stamp, renewed, now, asked)
            self._seen_stamps[lease.name] = known
            if now > self._pruned + FORGET_SECONDS:
                recent = self._seen_stamps.items()
                self._seen_stamps = {name: it for name, it in recent if it.last_seen > self._pruned}
                self._pruned = now

    def _seen(self, lease: Object) -> SeenStamp:
        if lease.name not in self._seen_stamps:
            self.saw(lease, self._pruned)
        return self._seen_stamps[lease.name]

    def renewed(self, lease: Object) -> float:
        return self._seen(lease).renewed

    def expiry(self, lease: Object, *, excusing: bool = True) -> float:
        """A Lease that was alive when an outage began starts over when that ends, as in etcd."""
        if lease.ttl is None:
            return math.inf
        expiry = self.renewed(lease) + lease.ttl
        for outage in tuple(self._outages) if excusing else ():
            if expiry > outage.began > -math.inf:
                expiry = max(expiry, outage.ended + lease.ttl)
        return expiry

    def lapsed(self, lease: Object, *, excusing: bool = True) -> bool:
        """By the time that it was last read: a reader that is slow proves nothing."""
        expiry = self.expiry(lease, excusing=excusing)
        return expiry < math.inf and self._seen(lease).last_seen >= expiry

    def proven_silent_at(self, lease: Object) -> float:
        """When this process will have seen for itself that nobody renews it."""
        watched_from = [self._seen(lease).first_seen]
        watched_from += [outage.ended for outage in tuple(self._outages)]
        return max(watched_from) + SILENT_SHARE * (lease.ttl or 0)


@functools.cache
def clock_of(server: str, namespace: str) -> Clock:
    """One for the whole process, so that a registry opened after an outage knows of it."""
    return Clock()


def time_of_day(moment: float) -> float:
    """By this machine's clock, for a moment on the monotonic one."""
    return math.floor((moment + time.time() - time.monotonic()) * 100) / 100
