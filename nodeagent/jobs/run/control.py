"""`stop` and `restart`: they write their wish into the run's document, from anywhere."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from nodeagent.errors import NodeAgentError
from nodeagent.model.run import Cause, Incident, Run, RunState, StopPhase
from nodeagent.registry import retry
from nodeagent.registry.base import Registry
from nodeagent.registry.runs import Runs


def read_run(runs: Runs, name: str) -> Run:
    if run := runs.read(name).run:
        return run
    raise no_such_run(name)


def no_such_run(name: str) -> NodeAgentError:
    return NodeAgentError(f"there is no run named {name}", hint="`nodeagent runs` lists them.")


def stop(registry: Registry, name: str, by: str) -> Run:
    """Ask for the run's end, and return it as it then stands. One that has ended stays as it is."""

    def cancelled(run: Run) -> Run:
        if run.exit_code is not None:
            return run
        attended = any(each.run == run.id for each in registry.runs().participants(name))
        if not (run.live and attended):
            return replace(run, state=RunState.CANCELLED, cancelled=True, waiting_for="")
        return replace(_stopping(run, f"{by} ran `nodeagent stop`"), cancelled=True)

    return _change(registry, name, cancelled)


def restart(registry: Registry, name: str, by: str) -> Run:
    """Ask for a new attempt, and return the run as it then stands."""
    first = read_run(registry.runs(), name)

    def restarted(run: Run) -> Run:
        if run.exit_code is not None or run.cancelled:
            raise NodeAgentError(f"run {name} has ended", hint="`nodeagent run` starts it again.")
        again = run.attempts == first.attempts
        return _stopping(run, f"{by} ran `nodeagent restart`") if again else run

    return _change(registry, name, restarted)


def _stopping(run: Run, why: str) -> Run:
    incident = Incident(round(time.time(), 3), None, Cause.REQUESTED, why)
    return run.stopping(incident, StopPhase.SAVE) if run.state == RunState.RUNNING else run


def _change(registry: Registry, name: str, change: Callable[[Run], Run]) -> Run:
    runs = registry.runs()

    def step(_: int) -> Run | None:
        run, revision = runs.read(name)
        if not run:
            raise no_such_run(name)
        if not run.spec.command and run.exit_code is None:
            raise NodeAgentError(
                f"run {name} was begun by nodeagent 0.2.0, which takes no such request",
                hint="Send SIGTERM to `nodeagent run` on its nodes.",
            )
        if (changed := change(run)) == run:
            return run
        runs.replace(name, replace(changed, version=run.version + 1), revision)
        return None

    return retry.racing(registry.cluster, step)
