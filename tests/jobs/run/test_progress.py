import pytest

from nodeagent.jobs.run.progress import Progress
from nodeagent.settings.supervisor import SupervisorSettings

CASES = {
    # hang_timeout, start_timeout, what it showed; the second at which it has hung, and by which
    "nothing at all": (10, None, {}, 10, 10),
    "a slow start": (10, 100, {}, 100, 100),
    "a banner before a slow compile": (10, 100, {"printed_at": 1}, 100, 10),
    "output near the end of the start": (10, 100, {"printed_at": 95}, 105, 10),
    "a touch ends the start": (10, 100, {"touched_at": 5}, 15, 10),
    "output after a touch": (10, 100, {"touched_at": 5, "printed_at": 12}, 22, 10),
    "a start that must be quick": (100, 10, {}, 10, 10),
    "only the start is timed": (None, 10, {}, 10, 10),
    "and it has started": (None, 10, {"printed_at": 1}, None, None),
    "nothing is timed": (None, None, {}, None, None),
}


@pytest.mark.parametrize(("hang", "start", "shown", "second", "limit"), CASES.values(), ids=CASES)
def test_when_a_quiet_program_has_hung(hang, start, shown, second, limit):
    settings = SupervisorSettings(hang_timeout=hang, start_timeout=start)
    progress = Progress(0, **shown)
    missed = ((now, progress.missed_limit(settings, now)) for now in range(1000))
    assert next((each for each in missed if each[1]), (None, None)) == (second, limit)
