"""A job on a thread of its own, so that its failures and hangs hold up nothing else."""

import random
import threading
import time
from collections.abc import Callable

import structlog

from nodeagent.errors import NodeAgentError

log = structlog.get_logger()

FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 60
QUIET_SECONDS = 0.1
FIRST_SETTLE_SECONDS = 0.5
LAST_SETTLE_SECONDS = 4


class Worker:
    """Runs `job` when triggered and at least every `period` seconds, and sooner after a failure.

    With `settle`, a run waits for the triggers to pause, so that a burst of them causes few runs.
    A run that outlasts `timeout`, the sum of the job's own deadlines, counts as hung.
    """

    def __init__(
        self,
        name: str,
        job: Callable[[], None],
        *,
        period: float,
        timeout: float,
        settle: bool = False,
    ) -> None:
        self.name = name
        self.runs = 0
        self.failures = 0
        self.problem: str | None = None
        """Why the last run failed, if it did."""
        self.period = period
        self._job = job
        self.timeout = timeout
        self._settle = settle
        self._settle_seconds = FIRST_SETTLE_SECONDS
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._began: float | None = None
        self._triggered = threading.Event()
        self._stopping = False
        self._wants_last_run = False
        self._thread = threading.Thread(target=self._loop, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def trigger(self) -> None:
        self._triggered.set()

    def stop(self, *, last_run: bool = False) -> None:
        """A run that is under way goes on."""
        self._wants_last_run = last_run
        self._stopping = True
        self._triggered.set()

    def join(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))

    @property
    def working(self) -> bool:
        return self.problem is None and not self.hung

    @property
    def hung(self) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > self.timeout

    def _loop(self) -> None:
        while True:
            triggered = self._triggered.wait(self._pause())
            if triggered and self._settle:
                self._await_quiet()
            self._triggered.clear()
            if self._stopping:
                break
            self._run()
        if self._wants_last_run:
            self._run()

    def _pause(self) -> float:
        if self.problem is None:
            self._retry_seconds = FIRST_RETRY_SECONDS
            return self.period
        longest = min(self._retry_seconds, self.period)
        self._retry_seconds = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)
        # Nodes that lost the same server must not all come back at the same moment.
        return random.uniform(longest / 2, longest)

    def _await_quiet(self) -> None:
        """A storm that never pauses still gets runs, but ever fewer."""
        deadline = time.monotonic() + self._settle_seconds
        while time.monotonic() < deadline:
            self._triggered.clear()
            time.sleep(QUIET_SECONDS)
            if not self._triggered.is_set():
                self._settle_seconds = FIRST_SETTLE_SECONDS
                return
        self._settle_seconds = min(2 * self._settle_seconds, LAST_SETTLE_SECONDS)

    def _run(self) -> None:
        self._began = time.monotonic()
        try:
            self._job()
        except NodeAgentError as error:
            self._failed(error.message, hint=error.hint)
        except OSError as error:
            self._failed(str(error))
        except Exception as error:
            self._failed(repr(error), exc_info=error)
        else:
            if self.problem is not None:
                log.info("working again", part=self.name)
            self.problem = None
        self._began = None
        self.runs += 1

    def _failed(self, problem: str, **details: object) -> None:
        # A long outage is one warning, not one for each retry.
        report = log.debug if problem == self.problem else log.warning
        report("failed, and will be retried", part=self.name, error=problem, **details)
        self.problem = problem
        self.failures += 1
