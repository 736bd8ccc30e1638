import threading
import time

from lab.network import eventually
from nodeagent.agent.worker import Worker


def test_a_trigger_during_a_run_causes_exactly_one_more():
    began, go_on = threading.Event(), threading.Event()
    worker = Worker("test", lambda: (began.set(), go_on.wait()), period=3600, timeout=0)
    worker.start()
    worker.trigger()
    began.wait()
    for _ in range(100):
        worker.trigger()
    assert worker.hung
    go_on.set()

    eventually(lambda: worker.runs == 2)
    worker.stop()
    worker.join(time.monotonic() + 60)
    assert (worker.runs, worker.working) == (2, True)


def test_even_an_unexpected_failure_is_retried():
    divisors = [1, 0]
    worker = Worker("test", lambda: 1 / divisors.pop(), period=3600, timeout=60)
    worker.start()
    worker.trigger()

    eventually(lambda: worker.runs == 2)
    assert (worker.failures, worker.working) == (1, True)
    worker.stop()


def test_a_storm_that_never_pauses_still_gets_runs():
    worker = Worker("test", lambda: None, period=3600, timeout=60, settle=True)
    worker.start()
    eventually(lambda: worker.trigger() or worker.runs)
    worker.stop()
