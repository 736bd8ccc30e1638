"""The user's program on this node, over all attempts: its processes, output and signs of life."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from queue import SimpleQueue
from types import TracebackType
from typing import Self

import structlog

from nodeagent.jobs import run_variables, stacks
from nodeagent.jobs.environment import applied
from nodeagent.jobs.frameworks.framework import Launch
from nodeagent.jobs.logs import tail
from nodeagent.jobs.logs.relay import Relay
from nodeagent.jobs.logs.supervisor_logs import SupervisorLogs
from nodeagent.jobs.memory_file import memory_file
from nodeagent.jobs.process_tree import Process, handlers
from nodeagent.jobs.run import keeper
from nodeagent.jobs.run.kept import Exit, KeptCommand
from nodeagent.jobs.run.progress import Progress
from nodeagent.model.run import Cause, Fault, Run
from nodeagent.model.stack import StackSummary
from nodeagent.settings import Settings

log = structlog.get_logger()

HUNG_EXIT_CODE = 124
# By these Slurm, LSF, PBS and Grid Engine warn a job, or ask it for a checkpoint.
FORWARDED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG, signal.SIGXCPU, signal.SIGALRM)

OnEnd = Callable[[int, Fault | None], None]
"""Is given the exit code, and the fault unless all went well."""


class Program:
    """Runs one command at a time. No method but `join` waits, and callbacks come from threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings.supervisor
        self.logs = SupervisorLogs(settings)
        self._command: KeptCommand | None = None
        self._signals: SimpleQueue[signal.Signals] = SimpleQueue()
        self._progress_file = memory_file("progress")
        self._touched = 0
        self._started_at = time.monotonic()
        self._touched_at: float | None = None

    def __enter__(self) -> Self:
        keeper.adopt_orphans()
        for number in FORWARDED:
            signal.signal(number, lambda got, _: self._signals.put(signal.Signals(got)))
        threading.Thread(target=self._forward_signals, name="signals", daemon=True).start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.kill()
        self.logs.close(str(error or ""))

    def start(
        self,
        argv: Sequence[str],
        launches: Sequence[tuple[Launch, int | None]],
        run: Run,
        rank: int,
        *,
        lock: Sequence[int],
        variables: Mapping[str, str | None],
        on_end: OnEnd,
        on_gone: Callable[[], None],
    ) -> None:
        """Start a process for each launch, on its NUMA node."""
        for warning in launches[0][0].warnings:
            log.warning(f"run {self._settings.name}: {warning}")
        inherited = self._inherited()
        processes = [
            (applied({**launch.variables, **variables}, inherited), _cpus_of(numa_node))
            for launch, numa_node in launches
        ]
        relay, end_log = self.logs.for_attempt(run, rank)

        def gone() -> None:
            end_log()
            on_gone()

        # JAX and TensorFlow take SIGTERM for a notice, on which all ranks must agree.
        own_handler = run.spec.framework == "torch"
        self._run(argv, processes, relay, lock, on_end, gone, own_handler=own_handler)

    def prepare(self, command: str, *, lock: Sequence[int], on_end: OnEnd) -> None:
        """Run a shell command, whose output is kept with the supervisor's own.

        `on_end` is called once nothing of it is left.
        """
        ends: list[tuple[int, Fault | None]] = []

        def ended(exit_code: int, fault: Fault | None) -> None:
            ends.append((exit_code, fault))
            self.kill()

        def gone() -> None:
            if ends:
                on_end(*ends[0])

        process: keeper.ProcessSpec = self._inherited(), []
        relay = self.logs.for_preparing()
        self._run(["sh", "-c", command], [process], relay, lock, ended, gone, own_handler=True)

    def terminate(self) -> None:
        """Ask the program to stop. The caller kills it at the end of the grace period."""
        if self._command:
            self._command.stopping.begin(rank_is_gone=False)

    def abort(self) -> None:
        """Terminate, and kill as soon as it is clear that nothing is being saved."""
        if self._command:
            self._command.stopping.begin(rank_is_gone=True)

    def kill(self) -> None:
        if self._command:
            self._command.kill()

    def kill_after(self, seconds: float) -> None:
        if self._command:
            timer = threading.Timer(seconds, self._command.kill)
            timer.daemon = True
            timer.start()

    def join(self, timeout: float) -> None:
        if self._command:
            self._command.join(timeout)

    def progress(self) -> Progress:
        """Return what the last command has shown so far."""
        # Only a change of the file's time counts, as the wall clock may jump.
        if (touched := os.fstat(self._progress_file).st_ctime_ns) != self._touched:
            self._touched, self._touched_at = touched, time.monotonic()
        printed_at = self._command.relay.last_read_at if self._command else None
        return Progress(self._started_at, printed_at, self._touched_at)

    def take_stacks(self, on_done: Callable[[StackSummary | None], None]) -> None:
        """Keep the program's stacks with its log, and sum them up."""

        def take() -> None:
            text, summary = stacks.take(self._roots())
            self.logs.keep_stacks(text)
            on_done(summary)

        threading.Thread(target=take, name="stacks", daemon=True).start()

    def terminal_has_gone(self) -> bool:
        """Return whether a SIGHUP stands for a dropped connection, and for nobody's wish."""
        return self.logs.console.has_hung_up()

    def _inherited(self) -> dict[str, str]:
        defaults = {
            # Python holds its output back from a pipe, and would lose it when it is killed.
            "PYTHONUNBUFFERED": "1",
            # torchrun otherwise kills its workers 30 s after a SIGTERM that reaches it directly.
            "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(math.ceil(self._settings.grace)),
        }
        progress = {run_variables.PROGRESS_FILE: f"/proc/{os.getpid()}/fd/{self._progress_file}"}
        return defaults | dict(os.environ) | progress

    def _run(
        self,
        argv: Sequence[str],
        processes: list[keeper.ProcessSpec],
        relay: Relay,
        locks: Sequence[int],
        on_end: OnEnd,
        on_gone: Callable[[], None],
        *,
        own_handler: bool,
    ) -> None:
        def on_exit(ended: Exit) -> None:
            exit_code = 128 - ended.status if ended.status < 0 else ended.status
            on_end(exit_code, _fault(ended, len(processes), relay.tail) if exit_code else None)

        self._touched = os.fstat(self._progress_file).st_ctime_ns
        self._started_at, self._touched_at = time.monotonic(), None
        self._command = KeptCommand(
            argv,
            processes,
            relay,
            locks=locks,
            own_handler=own_handler,
            on_exit=on_exit,
            on_gone=on_gone,
        )

    def _roots(self) -> list[Process]:
        return (self._command.roots() if self._command else None) or []

    def _forward_signals(self) -> None:
        while True:
            number = self._signals.get()
            receivers = [each for root in self._roots() for each in handlers(root, number)]
            for process in receivers:
                keeper.send(process.pid, number)
            fate = "passed it on" if receivers else "dropped it, as no process here handles it"
            log.info(f"run {self._settings.name}: got {number.name}, and {fate}")


def _fault(ended: Exit, count: int, output: bytes) -> Fault:
    message = f"exited with {ended.status}"
    if ended.status < 0:
        message = f"got signal {-ended.status} ({signal.strsignal(-ended.status)})"
    if ended.local_rank is None:
        message += " in the keeper of its processes"
    elif count > 1:
        message += f" in local rank {ended.local_rank}"
    if tail.tells_of_a_full_disk(output):
        message += ", as a disk is full"
    return Fault(Cause.CRASHED, message, tail.error_digest(ended.status, output))


def _cpus_of(numa_node: int | None) -> list[int]:
    """Return those that we may use. None at all means that the process is not bound."""
    if numa_node is None:
        return []
    near = Path(f"/sys/devices/system/node/node{numa_node}")
    return sorted(cpu for cpu in os.sched_getaffinity(0) if os.path.lexists(near / f"cpu{cpu}"))
