"""A run's changes in words, for each node's terminal and for the cluster's events."""

from collections.abc import Iterator, Sequence

from nodeagent.errors import UsageError
from nodeagent.jobs.task_view import listing
from nodeagent.model.event import Event
from nodeagent.model.run import Run, RunState, Seat, Spec

FIREWALL = (
    "this node reaches none of its peers, so a lost node is noticed later, and by the registry "
    "alone. Open TCP port {port} and the 99 above it between the nodes"
)
SILENT_PEERS = (
    "{nodes} can reach the registry, but some peers get no answer from there. If a firewall "
    "is in the way, open TCP port {port} and the 99 above it"
)


def refusal(name: str, found: Run, given: Spec, nodes: Sequence[str]) -> UsageError:
    """Why a node with this line cannot join the run that has the name."""
    theirs, where = found.spec, f"run {name} is in progress on {listing(sorted(nodes))}"
    other_name = f"Give this run another --name, or end that one with `nodeagent stop {name}`."
    if not theirs.command:
        hint = "Let it finish, or give this run another --name."
        return UsageError(
            f"{where}, begun by nodeagent 0.2.0, which a newer one cannot join", hint=hint
        )
    if str(theirs) != str(given):
        message = f"{where} as `{theirs}`, and this node was given `{given}`"
        return UsageError(message, hint=f"Start the same line on every node. {other_name}")
    whose = (
        f"as user {theirs.user}"
        if theirs.user != given.user
        else f"with another command of {theirs.user}'s"
    )
    return UsageError(
        f"{where} {whose}",
        hint=f"{other_name} If the nodes are meant to differ, pass --any-command on all.",
    )


def log_lines(before: Run | None, run: Run, session: str | None) -> Iterator[tuple[str, str]]:
    """The level and the text of each line for the node with this session, or an onlooker."""
    if not before and not run.attempts and run.previous and run.previous.exit_code is not None:
        ending = f"has ended with exit code {run.previous.exit_code}"
        yield "info", f"the last run of this name {ending}, so this is a new one"
    old, new = (each.incidents[-1] if each and each.incidents else None for each in (before, run))
    if new and before and (not old or (old.time, old.message) != (new.time, new.message)):
        corrected = before.state == RunState.STOPPING and old and old.attempt == new.attempt
        said = "the cause is that" if corrected else f"stopping attempt {before.attempt}, because"
        yield "warning", f"{said} {new.message}"
    if run.state == RunState.RUNNING and (not before or before.attempts != run.attempts):
        rank = run.rank_of(session or "")
        role = "a standby" if rank is None else f"rank {rank} of {run.spec.size}"
        yield "info", _beginning(before, run) + (f"; this node is {role}" if session else "")
    if run.waiting_for and (not before or before.waiting_for != run.waiting_for):
        yield "info", f"waiting for {run.waiting_for}"
    if run.exit_code is not None:
        yield "error" if run.state == RunState.FAILED else "info", _ending(run)


def events(name: str, before: Run, run: Run, time: float) -> Iterator[Event]:
    """An incident is recorded when its attempt is over, as only then is its cause certain."""

    def event(node: str, kind: str, message: str) -> Event:
        return Event(time, node, kind, f"run {name}: {message}", name)

    if before.state == RunState.STOPPING and run.state != RunState.STOPPING:
        incident = run.incidents[-1]
        yield event(
            incident.node or run.seats[0].node,
            "run_incident",
            f"{incident.message} ({incident.cause})",
        )
    if run.attempts != before.attempts:
        newcomers = [seat.node for _, seat, _ in _moves(before, run)]
        yield event([*newcomers, run.seats[0].node][0], "run_started", _beginning(before, run))
    if run.exit_code is not None:
        blamed = run.incidents[-1].node if run.state == RunState.FAILED else None
        yield event(blamed or run.seats[0].node, f"run_{run.state}", _ending(run))


def _beginning(before: Run | None, run: Run) -> str:
    if not before or not before.seats or not run.incidents:
        return f"attempt {run.attempt} runs on {listing([seat.node for seat in run.seats])}"
    incident = run.incidents[-1]
    moves = [
        f"{seat.node} takes rank {rank} from {old}"
        + (", which kept failing" if old in run.swapped_out else "")
        for rank, seat, old in _moves(before, run)
    ]
    cost = "no restart is spent"
    if incident.cause.is_the_programs:
        cost = f"restart {run.restarts} of {run.max_restarts}"
    return f"attempt {run.attempt} begins after {incident.seconds_lost or 0:.1f} s ({cost}): " + (
        listing(moves) or "every rank stays where it was"
    )


def _moves(before: Run, run: Run) -> list[tuple[int, Seat, str]]:
    pairs = enumerate(zip(run.seats, before.seats, strict=False))
    return [(rank, new, old.node) for rank, (new, old) in pairs if new.node != old.node]


def _ending(run: Run) -> str:
    if run.state == RunState.FAILED:
        why = run.why_failed or run.incidents[-1].message
        return f"failed with exit code {run.exit_code}, as {why}"
    return "every rank has finished" if run.state == RunState.SUCCEEDED else "it was cancelled"
