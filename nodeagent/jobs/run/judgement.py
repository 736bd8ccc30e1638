"""What the evidence says of a run's nodes: which are lost, which should yield, and which to blame.

Pure. Nothing here stops a job, or names a node, because nothing spoke against it.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from nodeagent.jobs.run.liveness import LeaderView
from nodeagent.jobs.stacks import odd_rank
from nodeagent.model.run import Cause, Fault, Participant, Reach, Result, Run, RunState, Seat
from nodeagent.settings import Settings

# Without the word of peers, a silence must last this many times as long.
SLOWER_WITHOUT_PEERS = 2
FAULTS_THAT_FOLLOW_THE_JOB = 3
# In a large run, different GPUs fail alike by chance, but not in attempts as short as this.
SHORT_ATTEMPT_SECONDS = 600
DROPOUTS_TO_YIELD = 2
# The job would fill the next node's disk too.
THE_JOBS_DOING = {"disk_full"}
# Nodes run these checks five minutes apart, so the first to fail one always looks alone.
SLOW_CHECKS = "check_failed", "smart_"
SECONDS_FOR_ALL_TO_CHECK = 360
STUCK = Fault(Cause.UNHEALTHY, "has processes that SIGKILL does not end", "stuck")


class RankFault(NamedTuple):
    rank: int
    fault: Fault
    seconds_ago: float = 0
    survivable: bool = False


def firewalled_nodes(view: LeaderView, settings: Settings) -> set[str]:
    """The nodes that were in the registry all the while that a peer found them silent."""
    if view.outdated:
        return set()
    silent = (node for node, said in view.reach.items() if Reach.SILENT in said)
    return {node for node in silent if view.present_for.get(node, 0) > settings.supervisor.silence}


def lost_nodes(run: Run, view: LeaderView, settings: Settings) -> set[str]:
    """The nodes with a rank that are taken for lost."""
    silence, lapse = settings.supervisor.silence, settings.supervisor.ttl
    answering = {node for node in view.absent_for if Reach.ANSWERS in view.reach.get(node, ())}
    if not answering and all_absent(run, view, max(settings.node.takeover_after, silence)):
        return set(view.absent_for)
    # Only a rank that stops can break the collectives of those that nobody can reach.
    if view.dead.isdisjoint(_at_work(run, view)) and (
        view.reconnecting or all_absent(run, view, 0)
    ):
        return set()

    def is_lost(node: str, absent_for: float) -> bool:
        if run.state != RunState.RUNNING:  # The job has stopped, and this node only holds it up.
            return absent_for >= silence - lapse
        said = view.reach.get(node, set())
        if Reach.ANSWERS in said or (answering and not said):
            return False
        if Reach.SILENT in said:  # Behind a firewall of its own, it has always been so.
            return absent_for >= silence - lapse
        return absent_for >= SLOWER_WITHOUT_PEERS * silence

    return {
        *view.dead,
        *(node for node, seconds in view.absent_for.items() if is_lost(node, seconds)),
    }


def all_absent(run: Run, view: LeaderView, seconds: float) -> bool:
    return all(view.absent_for.get(node, -1) >= seconds for node in _at_work(run, view))


def _at_work(run: Run, view: LeaderView) -> list[str]:
    """A rank that has finished is in no collective, so its word says nothing of the others."""
    return [s.node for s in run.seats if not (run.live and has_finished(run, s, view))]


def fault_of(participant: Participant, devices: str) -> Fault | None:
    """Why it can hold no rank among nodes with these devices."""
    offer = participant.offer
    if not offer.fault and offer.devices != devices:
        has, wanted = (each or "no accelerator" for each in (offer.devices, devices))
        return Fault(Cause.UNHEALTHY, f"has {has}, not {wanted}")
    return offer.fault


def why_unfit(participant: Participant, devices: str) -> str | None:
    """Why it is given no new rank."""
    fault = fault_of(participant, devices)
    return fault.message if fault else participant.offer.not_ready


def fit_standbys(run: Run, view: LeaderView) -> list[Participant]:
    seated = {seat.node for seat in run.seats}
    free = (each for each in view.present.values() if each.node not in seated)
    return [it for it in free if it.cleared >= run.attempts and not why_unfit(it, run.devices)]


def node_fault(run: Run, view: LeaderView, lost: set[str], settings: Settings) -> RankFault | None:
    """A fault that the job cannot ride out. A silence began a while ago, so it comes first."""
    needed = {s.node: rank for rank, s in enumerate(run.seats) if not has_finished(run, s, view)}
    for node in sorted(needed.keys() & lost, key=lambda it: (-view.absent_for[it], needed[it])):
        if node in view.dead:
            return RankFault(needed[node], Fault(Cause.SILENT, "has gone, and refuses connections"))
        seconds = view.absent_for[node] + settings.supervisor.ttl
        return RankFault(needed[node], Fault(Cause.SILENT, "fell silent"), seconds)
    for node, holder in view.present.items():
        if (rank := needed.get(node)) is None:
            continue
        # A scan that was cut short describes the same devices otherwise. A lost one is a fault.
        running = run.state == RunState.RUNNING
        fault = holder.offer.fault if running else fault_of(holder, run.devices)
        # A program that is always slow to die must not have every crash excused.
        again = not running and any(it.code == STUCK.code for it in run.incidents[-2:-1])
        if fault and not (again and fault == STUCK):
            return RankFault(rank, fault)
        gave_up = running and holder.cleared >= run.attempts
        if gave_up or holder.session != run.seats[rank].session:
            return RankFault(rank, Fault(Cause.RESTARTED, "lost its processes, and is back"))
    return None


def own_ailments(run: Run, view: LeaderView) -> Iterator[RankFault]:
    """The survivable faults of ranks that are neither the job's nor the site's."""
    ranks = {seat.node: rank for rank, seat in enumerate(run.seats)}
    for node, code in view.ailing_for:
        if node not in ranks or node not in view.present or code in THE_JOBS_DOING:
            continue
        alike = {other for other, its in view.ailing_for if its == code}
        few = 2 * len(alike) < len(view.present) and 2 * len(alike & ranks.keys()) <= len(ranks)
        if len(alike) == 1 or few:
            fault = next(each for each in view.present[node].offer.ailments if each.code == code)
            yield RankFault(ranks[node], fault, survivable=True)


def ailment_worth_a_restart(run: Run, view: LeaderView, settings: Settings) -> RankFault | None:
    """One that has lasted, that has not followed the job here, and that a standby would end."""
    wanted = settings.supervisor
    recent = {it.code for it in run.incidents if view.time - it.time < wanted.forgive_after}
    for found in own_ailments(run, view):
        code = found.fault.code
        least = max(wanted.silence, SECONDS_FOR_ALL_TO_CHECK * code.startswith(SLOW_CHECKS))
        lasted = view.ailing_for[run.seats[found.rank].node, code] >= least
        if lasted and code not in recent and fit_standbys(run, view):
            return found
    return None


def first_failure(run: Run, view: LeaderView, settings: Settings) -> RankFault | None:
    ranks = {seat.node: rank for rank, seat in enumerate(run.seats)}
    for rank in (ranks[node] for node in view.present if node in ranks):
        if (result := result_of(run, run.seats[rank], view)) and result.fault:
            hung = result.fault.cause == Cause.HUNG
            return RankFault(rank, result.fault, hung * (settings.supervisor.hang_timeout or 0))
    return None


def crashed_alone(run: Run, view: LeaderView, rank: int) -> bool:
    """Whether this rank failed by an error of its own, which no other rank had."""
    results = (result_of(run, seat, view) for seat in run.seats)
    codes = [result.fault.code if result and result.fault else "" for result in results]
    return len(codes) > 1 and bool(codes[rank]) and codes.count(codes[rank]) == 1


def has_all_stacks(run: Run, view: LeaderView) -> bool:
    holders = (view.present.get(seat.node) for seat in run.seats)
    return all(it and it.stack and it.stack.attempt == run.attempt for it in holders)


def hung_rank(run: Run, view: LeaderView) -> int | None:
    if not has_all_stacks(run, view):
        return None
    stacks = (view.present[seat.node].stack for seat in run.seats)
    return odd_rank([stack.summary if stack else None for stack in stacks])


def follows_the_job(run: Run, settings: Settings) -> bool:
    """Whether the last incidents are one fatal fault, on node after node."""
    last = run.incidents[-FAULTS_THAT_FOLLOW_THE_JOB:]
    alike = len({it.code for it in last}) == 1 and all(
        it.cause == Cause.UNHEALTHY and it.code for it in last
    )
    if not alike or len({it.node for it in last}) < FAULTS_THAT_FOLLOW_THE_JOB:
        return False
    one_rank = len({it.rank for it in last}) == 1
    longest = settings.supervisor.forgive_after if one_rank else SHORT_ATTEMPT_SECONDS
    return all(b.time - a.time - (a.seconds_lost or 0) < longest for a, b in pairwise(last))


def keeps_dropping_out(run: Run, node: str) -> bool:
    return (
        sum(it.node == node and it.cause.is_a_dropout for it in run.incidents) >= DROPOUTS_TO_YIELD
    )


def result_of(run: Run, seat: Seat, view: LeaderView) -> Result | None:
    holder = view.present.get(seat.node)
    result = holder.result if holder and holder.session == seat.session else None
    return result if result and result.attempt == run.attempt else None


def has_finished(run: Run, seat: Seat, view: LeaderView) -> bool:
    result = result_of(run, seat, view)
    return seat.done or (result is not None and result.exit_code == 0)
