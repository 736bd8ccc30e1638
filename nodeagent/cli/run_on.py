"""`run --on`: starts the line on other nodes, and shows the run until it ends."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress

import structlog

from nodeagent.cli import output
from nodeagent.cli.node_choice import choose_nodes
from nodeagent.cli.node_names import split_names
from nodeagent.cli.views.listing import some_of
from nodeagent.errors import NodeAgentError, UnavailableError, UsageError
from nodeagent.jobs.logs import reader
from nodeagent.jobs.logs.last_lines import failed_program, quote
from nodeagent.jobs.logs.relay import TAIL_BYTES
from nodeagent.jobs.remote import ssh
from nodeagent.jobs.remote.start import start_all
from nodeagent.jobs.run import control, messages
from nodeagent.model.run import Run, RunState
from nodeagent.registry.base import Registry
from nodeagent.registry.connect import open_registry
from nodeagent.settings import Settings

log = structlog.get_logger()

SECONDS_BETWEEN_LOOKS = 0.3
SECONDS_FOR_LAST_OUTPUT = 3


def run_on(patterns: list[str], size: int, settings: Settings) -> int:
    """Return the run's exit code. Closing the terminal leaves the run as it is."""
    with open_registry(settings) as registry:
        names = choose_nodes(registry, split_names(patterns), "start on", ask=False)
        if len(names) < size:
            raise UsageError(f"--size is {size}, and --on matches only {some_of(names)}")
        for name in names:
            registry.node(name)
        nodes = [ssh.destination(registry, name) for name in names]
        started = dict(zip(names, start_all(nodes, _line_for_nodes(sys.argv[1:])), strict=True))
        return _Onlooker(registry, settings, started, size).watch()


def _line_for_nodes(arguments: Sequence[str]) -> list[str]:
    """This command line, less --on."""
    line, words = [], iter(arguments)
    for word in words:
        if word == "--":
            line += [word, *words]
        elif word == "--on":
            next(words)
        elif not word.startswith("--on="):
            line += [word, "--detach"] if word == "run" and "--detach" not in line else [word]
    return line


class _Onlooker:
    def __init__(
        self, registry: Registry, settings: Settings, started: dict[str, Future[None]], size: int
    ) -> None:
        self._registry, self._settings, self._name = registry, settings, settings.supervisor.name
        self._starting, self._size = started, size
        self._joined = 0
        self._failures: dict[str, list[str]] = {}
        self._output: threading.Thread | None = None

    def watch(self) -> int:
        run: Run | None = None
        while not run or run.exit_code is None:
            time.sleep(SECONDS_BETWEEN_LOOKS)
            self._count_starts()
            with suppress(UnavailableError):
                run = self._show_changes(run) if self._joined else None
        if self._output:
            self._output.join(SECONDS_FOR_LAST_OUTPUT)
        if run.state == RunState.FAILED and (failure := failed_program(run)):
            rank, end = failure.rank or 0, b""
            for chunk in self._read(run, rank, follow=False):
                end = (end + chunk)[-TAIL_BYTES:]
            quote(
                end, rank, run.seats[rank].node, lambda text: print(text, end="", file=sys.stderr)
            )
        return run.exit_code

    def _count_starts(self) -> None:
        """Say what went wrong once all have answered, so that one cause is one message."""
        if not self._starting:
            return
        for node in [node for node, result in self._starting.items() if result.done()]:
            if error := self._starting.pop(node).exception():
                self._failures.setdefault(str(error), []).append(node)
            else:
                self._joined += 1
        if self._starting:
            return
        causes = "; ".join(f"{some_of(nodes)}: {why}" for why, nodes in self._failures.items())
        if self._joined < self._size:
            if self._joined and not control.read_run(self._registry.runs(), self._name).attempts:
                control.stop(self._registry, self._name, "`run --on`")
            raise NodeAgentError(
                f"only {self._joined} of {self._size} nodes have started. {causes}"
            )
        if causes:
            log.warning(f"going on without {causes}")
        log.info(
            f"started on {output.count(self._joined, 'node')}. "
            f"Ctrl-C leaves the run going; `nodeagent stop {self._name}` ends it"
        )

    def _show_changes(self, before: Run | None) -> Run | None:
        run = self._registry.runs().read(self._name).run
        if not run or run == before:
            return before
        if before and run.id != before.id:
            raise NodeAgentError(f"run {self._name} has ended, and another has its name now")
        for level, text in messages.log_lines(before, run, None):
            getattr(log, level)(f"run {self._name}: {text}")
        if run.attempts and (not before or before.attempts != run.attempts):
            self._output = threading.Thread(target=self._show_output, args=(run,), daemon=True)
            self._output.start()
        return run

    def _show_output(self, run: Run) -> None:
        for chunk in self._read(run, 0, follow=run.live):
            output.write_raw(chunk)

    def _read(self, run: Run, rank: int, *, follow: bool) -> Iterator[bytes]:
        try:
            yield from reader.read_rank(
                self._settings, self._name, run, rank, run.attempt, follow=follow, stacks=False
            )
        except NodeAgentError as error:
            log.warning(f"cannot show the output of rank {rank}: {error.message}")
