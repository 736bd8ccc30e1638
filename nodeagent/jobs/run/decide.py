"""The leader's decisions, as a pure function from the run and its nodes to the next run.

    waiting -> running -> stopping -> waiting ...      and at last succeeded, failed or cancelled

An attempt is over once each of its nodes has promised that nothing of it runs there, or is lost.
At least one must have promised or be known dead, as that breaks the others' collectives.
"""

from msgspec.structs import replace

from nodeagent.jobs.run import assignment, judgement
from nodeagent.jobs.run.judgement import RankFault, has_finished, lost_nodes, result_of
from nodeagent.jobs.run.liveness import LeaderView
from nodeagent.jobs.task_view import listing
from nodeagent.model.run import MAX_MESSAGE_LENGTH, Cause, Incident, Run, RunState, StopPhase
from nodeagent.settings import Settings

# A program dies of a failed GPU before its node can say so, and the other ranks may be about to
# fail alike. Blame waits this long for word, and longer where it would end the run.
BLAME_SECONDS = 0.8
LAST_BLAME_SECONDS = 3
LONGEST_OBSERVATION = 20
SECONDS_FOR_STACKS = 12
# Every node reads each version of the document, so what can wait is written no more often.
SECONDS_BETWEEN_NOTES = 1
MOST_STANDBYS_LISTED = 256


def decide(run: Run, view: LeaderView, settings: Settings) -> Run:
    """Return the next version of the run, or the same if there is nothing to do."""
    if run.live and all(has_finished(run, seat, view) for seat in run.seats):
        return _end(run, RunState.SUCCEEDED, view)
    decided = run
    if run.state == RunState.RUNNING:
        decided = _watch(run, view, settings)
    elif run.state == RunState.STOPPING:
        decided = _close(run, view, settings)
    if decided.state == RunState.WAITING:
        decided = _begin(decided, view, settings)
    decided = _with_standbys(decided, view)
    urgent = _essentials(decided) != _essentials(run)
    return decided if urgent or view.unchanged_for >= SECONDS_BETWEEN_NOTES else run


def _essentials(run: Run) -> tuple[object, ...]:
    return run.state, run.phase, run.incidents, run.claiming


def _watch(run: Run, view: LeaderView, settings: Settings) -> Run:
    found = judgement.first_failure(run, view, settings)
    if not view.outdated:
        fatal = judgement.node_fault(run, view, lost_nodes(run, view, settings), settings)
        found = fatal or found or judgement.ailment_worth_a_restart(run, view, settings)
    if found:
        return run.stopping(_incident(run, found, view), _first_phase(found))
    seats = tuple(replace(s, done=True) if has_finished(run, s, view) else s for s in run.seats)
    return replace(run, seats=seats, waiting_for=_all_silent_note(run, view, settings))


def _first_phase(found: RankFault) -> StopPhase:
    if found.survivable or found.fault.cause in (Cause.DRAINED, Cause.PREEMPTED):
        return StopPhase.SAVE
    phases = {Cause.CRASHED: StopPhase.OBSERVE, Cause.HUNG: StopPhase.INSPECT}
    return phases.get(found.fault.cause, StopPhase.ABORT)


def _close(run: Run, view: LeaderView, settings: Settings) -> Run:
    lost = lost_nodes(run, view, settings)
    run = _establish_cause(run, view, lost, settings)
    if run.phase in (StopPhase.OBSERVE, StopPhase.INSPECT):
        return run
    if any(seat.node in lost and not seat.done for seat in run.seats):
        run = replace(run, phase=StopPhase.ABORT)
    for seat in run.seats:
        holder = view.present.get(seat.node)
        if not (holder.cleared >= run.attempts if holder else seat.node in lost):
            return replace(run, waiting_for=_all_silent_note(run, view, settings))
    incident = run.incidents[-1]
    closed = replace(
        run, seats=tuple(replace(seat, vacant=seat.node in lost) for seat in run.seats)
    )
    if run.cancelled:
        return _end(closed, RunState.CANCELLED, view)
    if incident.cause == Cause.CHECKPOINT_LOST:
        return _fail(closed, incident.message, view)
    if judgement.follows_the_job(run, settings):
        nodes = listing(
            [str(it.node) for it in run.incidents[-judgement.FAULTS_THAT_FOLLOW_THE_JOB :]]
        )
        why = f"the same fault followed it to {nodes}, so the job itself seems to cause it"
        return _fail(closed, f"{why}: {incident.message}", view)
    closed = _forgiven(closed, settings)
    if not incident.cause.is_the_programs:
        return replace(closed, state=RunState.WAITING)
    return _spend_restart(closed, view, settings) or run


def _establish_cause(run: Run, view: LeaderView, lost: set[str], settings: Settings) -> Run:
    """Find out whether a failure of the program was a node's, or that of one rank alone."""
    *earlier, incident = run.incidents
    if (rank := incident.rank) is None or not incident.cause.is_the_programs:
        return run
    if found := judgement.node_fault(run, view, lost, settings):
        corrected = _incident(run, found, view)
        incident = replace(corrected, time=min(corrected.time, incident.time), attempt=run.attempt)
    elif run.phase == StopPhase.OBSERVE:
        # The back-off has to pass in any case.
        patience = min(
            max(_backoff(_forgiven(run, settings), settings), BLAME_SECONDS), LONGEST_OBSERVATION
        )
        if view.in_state_for < patience and not all(result_of(run, s, view) for s in run.seats):
            return run
        if judgement.crashed_alone(run, view, rank):
            incident = replace(incident, node=run.seats[rank].node)
    elif run.phase == StopPhase.INSPECT:
        if view.in_state_for < SECONDS_FOR_STACKS and not judgement.has_all_stacks(run, view):
            return run
        incident = _after_inspection(run, incident, judgement.hung_rank(run, view))
    else:
        return run
    return replace(run, incidents=(*earlier, incident), phase=StopPhase.ABORT)


def _after_inspection(run: Run, incident: Incident, rank: int | None) -> Incident:
    if rank is None:
        return replace(incident, message=f"{incident.message}, and no rank's stack stands out")
    node = run.seats[rank].node
    message = f"{incident.message}, and the stack of {node} (rank {rank}) differs from the others'"
    return replace(incident, node=node, rank=rank, message=message)


def _forgiven(run: Run, settings: Settings) -> Run:
    incident, wanted = run.incidents[-1], settings.supervisor
    starting = (wanted.start_timeout or 0) * (incident.cause == Cause.HUNG)
    if incident.time - run.began - starting < wanted.forgive_after:
        return run
    seats = tuple(replace(seat, failures=0) for seat in run.seats)
    return replace(run, restarts=0, first_failure=0, seats=seats)


def _backoff(run: Run, settings: Settings) -> float:
    delays = settings.supervisor.backoff
    return 0 if run.restarts >= run.max_restarts else delays[min(run.restarts, len(delays) - 1)]


def _spend_restart(run: Run, view: LeaderView, settings: Settings) -> Run | None:
    """None while it is too early."""
    incident, last_chance = run.incidents[-1], run.restarts >= run.max_restarts
    least = LAST_BLAME_SECONDS if last_chance else max(_backoff(run, settings), BLAME_SECONDS)
    if view.in_state_for < least:
        return None
    ordered = (run.seats[incident.rank or 0], *run.seats)
    results = (result_of(run, seat, view) for seat in ordered)
    exit_code = next((it.exit_code for it in results if it and it.exit_code), 1)
    seats = tuple(replace(s, failures=s.failures + (s.node == incident.node)) for s in run.seats)
    run = replace(run, seats=seats, first_failure=run.first_failure or exit_code)
    if last_chance:
        return _fail(run, f"no restart is left of {run.max_restarts}: {incident.message}", view)
    return replace(run, state=RunState.WAITING, restarts=run.restarts + 1)


def _begin(run: Run, view: LeaderView, settings: Settings) -> Run:
    filled = assignment.fill(run, view, lost_nodes(run, view, settings), settings.supervisor)
    if filled.waiting_for:
        return replace(filled, claiming=())
    if not all(view.present[seat.node].claimed for seat in filled.seats):
        seated = {seat.node for seat in run.seats if not seat.vacant}
        return replace(run, claiming=tuple(s.node for s in filled.seats if s.node not in seated))
    return replace(
        filled,
        state=RunState.RUNNING,
        attempts=run.attempts + 1,
        began=view.time,
        incidents=_with_loss(run.incidents, view),
        claiming=(),
    )


def _with_standbys(run: Run, view: LeaderView) -> Run:
    """Peers talk only to those that the document lists. One that lapses for a moment stays."""
    if not run.attempts or run.exit_code is not None:
        return run
    seated = {seat.session for seat in run.seats}
    listed = {each.node: each for each in run.standbys if each.session not in seated}
    present = {node: it.contact for node, it in view.present.items() if it.session not in seated}
    if run.state != RunState.RUNNING or len(listed | present) > MOST_STANDBYS_LISTED:
        listed = {}
    standbys = sorted((listed | present).values(), key=lambda each: each.node)
    return replace(run, standbys=tuple(standbys[:MOST_STANDBYS_LISTED]))


def _fail(run: Run, why: str, view: LeaderView) -> Run:
    failed = replace(run, why_failed=why, first_failure=run.first_failure or 1)
    return _end(failed, RunState.FAILED, view)


def _end(run: Run, state: RunState, view: LeaderView) -> Run:
    return replace(run, state=state, incidents=_with_loss(run.incidents, view), waiting_for="")


def _with_loss(incidents: tuple[Incident, ...], view: LeaderView) -> tuple[Incident, ...]:
    return tuple(each.until(view.time) for each in incidents)


def _all_silent_note(run: Run, view: LeaderView, settings: Settings) -> str:
    if not judgement.all_absent(run, view, settings.supervisor.ttl):
        return ""
    return (
        "word from any rank: all are silent, but may still be at work, so they keep their "
        f"places for at least {settings.node.takeover_after:g} s (node.takeover_after)"
    )


def _incident(run: Run, found: RankFault, view: LeaderView) -> Incident:
    node, cause = run.seats[found.rank].node, found.fault.cause
    message = f"{node} (rank {found.rank}) {found.fault.message[: 2 * MAX_MESSAGE_LENGTH]}"
    blamed = None if cause.is_the_programs or cause == Cause.CHECKPOINT_LOST else node
    time = round(max(view.time - found.seconds_ago, 0), 3)
    return Incident(time, blamed, cause, message, rank=found.rank, code=found.fault.code)
