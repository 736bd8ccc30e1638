"""Bounded, jittered repetition."""

import itertools
import random
import time
from collections.abc import Iterator

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 0.5


def attempts(deadline: float) -> Iterator[int]:
    """Count from 0 until this `time.monotonic()`, with a growing, random pause between counts."""
    longest = FIRST_PAUSE
    for attempt in itertools.count():
        yield attempt
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return
        time.sleep(min(random.uniform(longest / 2, longest), remaining))
        longest = min(longest * 2, LONGEST_PAUSE)
