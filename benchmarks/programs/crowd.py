"""Many nodes in one process, on whichever nodeagent is first on the path: this one or the release.

    crowd.py URL ACT FIRST STOP STEP AT_ONCE JOB_SIZE TTL

It prints a line when it is ready, starts when it reads one, and prints another when it is done.
"""

import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import structlog

from lab.members import EIGHT_GPUS, settings_for
from nodeagent.errors import UnavailableError
from nodeagent.registry.connect import open_registry
from nodeagent.registry.kv.store import ABSENT, Read, Write
from nodeagent.registry.wait import wait_for

# A node that a busy machine makes time out starts again, on the same clock and request count.
RESTARTS = 5
BASELINE_SECONDS = 10
BEATS = 10


def up(registry, settings, start):
    start()
    registry.join(settings, EIGHT_GPUS)


def serve(registry, settings, start):
    start()
    heartbeat = registry.heartbeat(settings)
    heartbeat.beat(EIGHT_GPUS)
    return heartbeat


def stop(registry, settings, start):
    serve(registry, settings, start).stop()


def serve_and_wait(registry, settings, start):
    serve(registry, settings, start)
    wait_for(registry, {"worker": settings.node.job_size}, 600, node=settings.node.name)


def beat(registry, settings, start):
    """As a member or as a spare. The first beats, which settle that, come before the start."""

    def beats(count):
        for _ in range(count):
            heartbeat.beat(EIGHT_GPUS)

    heartbeat = registry.heartbeat(settings)
    beats(2)
    start()
    beats(BEATS)


def claim_lowest_free(registry, settings, start):
    start()
    deadline = time.monotonic() + BASELINE_SECONDS
    with contextlib.suppress(UnavailableError):
        while time.monotonic() < deadline:
            (page,) = registry.space.store.transact([Read("plain/", prefix=True)]).pages
            claim = Write(f"plain/{page.total}", settings.node.name.encode())
            if time.monotonic() < deadline and registry.space.commit([claim], {claim.key: ABSENT}):
                return


def main(url, act, *numbers):
    first, last, step, at_once, job_size, ttl = map(int, numbers)
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    # By default each thread that waits for the interpreter wakes every 5 ms, and hundreds of them
    # spend more time on that than on joining. Real nodes share no interpreter.
    sys.setswitchinterval(1)
    waiting, go = threading.Semaphore(0), threading.Event()

    def start():
        waiting.release()
        go.wait()

    def node(number):
        options = {"registry": {"ttl": ttl, "timeout": 120}, "job_size": job_size or None}
        settings = settings_for(url, f"node{number}", **options)
        with open_registry(settings) as registry:
            for _ in range(RESTARTS):
                with contextlib.suppress(UnavailableError):
                    return globals()[act](registry, settings, start)
            raise AssertionError(f"node{number} timed out {RESTARTS} times")

    nodes = range(first, last, step)
    with ThreadPoolExecutor(at_once) as threads:
        results = threads.map(node, nodes)
        for _ in nodes[:at_once]:
            assert waiting.acquire(timeout=120)
        print("ready", flush=True)
        sys.stdin.readline()
        go.set()
        list(results)
    print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
