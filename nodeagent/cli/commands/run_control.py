"""`nodeagent stop` and `nodeagent restart`."""

import socket
import time
from collections.abc import Callable
from typing import Annotated

from msgspec.structs import replace

from nodeagent.cli import options, output
from nodeagent.cli.job_io import RunName
from nodeagent.errors import UnavailableError
from nodeagent.jobs.run import control
from nodeagent.jobs.run.preflight import user_name
from nodeagent.model.run import Run, RunState
from nodeagent.registry.base import Registry
from nodeagent.registry.connect import open_registry
from nodeagent.settings import Settings

ControlSettings = Annotated[Settings, options.TIMEOUT, *options.CLUSTER]
SECONDS_BETWEEN_LOOKS = 2


def stop(settings: ControlSettings, name: RunName, as_json: options.JsonOption = False) -> None:
    """End a run, with the whole grace for its program, and wait for that."""
    with open_registry(settings) as registry:
        run = _request(registry, name, settings, control.stop, lambda it: it.exit_code is not None)
    _report(name, run, f"Run {name} {'is' if run.cancelled else 'has'} {run.state}.", as_json)


def restart(settings: ControlSettings, name: RunName, as_json: options.JsonOption = False) -> None:
    """Stop a run's attempt and begin the next. That spends no restart."""
    with open_registry(settings) as registry:
        before = control.read_run(registry.runs(), name)

        def is_over(run: Run) -> bool:
            waits = run.state == RunState.WAITING and run.waiting_for
            return bool(run.attempts > before.attempts or run.exit_code is not None or waits)

        run = _request(registry, name, settings, control.restart, is_over)
    state = f"waits for {run.waiting_for}" if run.waiting_for else f"is in attempt {run.attempt}"
    _report(name, run, f"Run {name} {state}.", as_json)


def _request(
    registry: Registry,
    name: str,
    settings: Settings,
    ask: Callable[[Registry, str, str], Run],
    is_done: Callable[[Run], bool],
) -> Run:
    by, timeout = f"{user_name()} on {socket.gethostname()}", settings.registry.wait_timeout
    run, deadline = ask(registry, name, by), time.monotonic() + timeout
    while not is_done(run):
        if time.monotonic() >= deadline:
            raise UnavailableError(
                f"run {name} is still {run.state} after {timeout:g} s",
                hint="The request stands. `nodeagent runs` shows what it waits for.",
            )
        until = min(time.monotonic() + SECONDS_BETWEEN_LOOKS, deadline)
        for now, _ in registry.runs().follow(name, until):
            if not now or now.id != run.id:
                return replace(run, state=RunState.CANCELLED)
            if is_done(run := now):
                break
        if run.cancelled:  # Its last nodes may have left before they could end it.
            run = ask(registry, name, by)
    return run


def _report(name: str, run: Run, line: str, as_json: bool) -> None:
    if as_json:
        output.print_json(name=name, state=run.state, attempt=run.attempt)
    else:
        output.show(line)
