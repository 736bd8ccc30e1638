"""Gives out the ranks of the next attempt, all or none. Pure."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from nodeagent.jobs.run import judgement, placement
from nodeagent.jobs.run.judgement import fault_of, why_unfit
from nodeagent.jobs.run.liveness import LeaderView
from nodeagent.jobs.task_view import listing
from nodeagent.model.run import MAX_INCIDENTS, MAX_MESSAGE_LENGTH, Move, Participant, Run, Seat
from nodeagent.settings.supervisor import SupervisorSettings

# Nodes that keep arriving put off the first attempt by no more than this many times `gather`.
LONGEST_GATHERING = 5
MOST_MOVES_KEPT = 500


def fill(run: Run, view: LeaderView, gone: Collection[str], settings: SupervisorSettings) -> Run:
    """The run with a node in every seat, or else with `waiting_for` set."""
    return _refill(run, view, gone, settings) if run.seats else _first(run, view, settings)


def _first(run: Run, view: LeaderView, settings: SupervisorSettings) -> Run:
    size = run.spec.size
    alike = defaultdict(list)
    for each in view.present.values():
        if not why_unfit(each, each.offer.devices):
            alike[each.offer.devices].append(each)
    devices = max(
        sorted(alike),
        key=lambda key: (min(len(alike[key]), size), alike[key][0].offer.device_count),
        default="",
    )
    candidates = alike[devices]
    if len(candidates) < size:
        return replace(run, waiting_for=_shortage(size - len(candidates), "", devices, view))
    if view.outdated:
        return replace(run, waiting_for="any nodes that are just finding the registry again")
    stays = sorted((view.present_for[each.node] for each in candidates), reverse=True)
    if (
        not run.claiming
        and stays[-1] < settings.gather
        and stays[size - 1] < LONGEST_GATHERING * settings.gather
    ):
        return replace(run, waiting_for="any other nodes that are just starting")
    seats = tuple(map(_seat, placement.near_their_checkpoints(candidates, size)))
    return replace(run, seats=seats, devices=devices, waiting_for="")


def _refill(run: Run, view: LeaderView, gone: Collection[str], settings: SupervisorSettings) -> Run:
    """Whoever had a rank keeps it, even after an absence, unless it is needed and they are not."""
    kept: dict[int, Participant] = {}
    holes, unsure = {}, []
    for rank, seat in enumerate(run.seats):
        holder = view.present.get(seat.node)
        unfit = holder is not None and _loses_rank(holder, seat, run.devices)
        if holder and not unfit and holder.cleared >= run.attempts:
            kept[rank] = holder
        elif unfit or seat.vacant or seat.node in gone:
            holes[rank] = seat.place
        else:
            unsure.append(seat.node)
    standbys = judgement.fit_standbys(run, view)
    taking = placement.substitutes(holes, standbys, run.swapped_out)
    if unsure or len(taking) < len(holes):
        note = f"word from {listing(unsure)}"
        if not unsure:
            ranks = f" for rank {listing([str(rank) for rank in holes])}"
            note = _shortage(len(holes) - len(taking), ranks, run.devices, view)
        seats = tuple(replace(seat, vacant=rank in holes) for rank, seat in enumerate(run.seats))
        return replace(run, seats=seats, waiting_for=note)

    unreliable = {
        rank
        for rank, seat in enumerate(run.seats)
        if seat.failures >= settings.swap_after or judgement.keeps_dropping_out(run, seat.node)
    }
    yielding = unreliable | {found.rank for found in judgement.own_ailments(run, view)}
    failing = {rank: run.seats[rank].place for rank in kept if rank in yielding}
    barred = {*run.swapped_out, *(each.node for each in taking.values())}
    swaps = placement.substitutes(failing, [s for s in standbys if s.node not in barred], ())
    holders = kept | taking | swaps
    moves = (
        Move(rank, run.attempts, seat.node, seat.host)
        for rank, seat in enumerate(run.seats)
        if holders[rank].node != seat.node
    )
    swapped_out = (run.seats[rank].node for rank in sorted(unreliable & {*swaps, *taking}))
    return replace(
        run,
        moves=(*run.moves, *moves)[-MOST_MOVES_KEPT:],
        seats=tuple(_seat(holders[rank], seat) for rank, seat in enumerate(run.seats)),
        swapped_out=(*run.swapped_out, *swapped_out)[-MAX_INCIDENTS:],
        waiting_for="",
    )


def _loses_rank(holder: Participant, seat: Seat, devices: str) -> bool:
    """One that has been away may have rebooted, so it must be as ready as a standby."""
    was_away = seat.vacant or holder.session != seat.session
    return bool(why_unfit(holder, devices) if was_away else fault_of(holder, devices))


def _seat(holder: Participant, before: Seat | None = None) -> Seat:
    failures = before.failures if before and before.node == holder.node else 0
    offer = holder.offer
    return Seat(
        holder.node,
        holder.session,
        offer.host,
        holder.port,
        offer.place,
        failures,
        peer_ports=holder.peer_ports,
    )


def _shortage(count: int, purpose: str, devices: str, view: LeaderView) -> str:
    wanted = f"{count} more fit node{'s' * (count > 1)}{f' with {devices}' if devices else ''}"
    passed_over: Sequence[str] = sorted(
        f"{each.node} {why[:MAX_MESSAGE_LENGTH]}"
        for each in view.present.values()
        if (why := why_unfit(each, devices))
    )
    return wanted + purpose + (f"; {listing(passed_over)}" if passed_over else "")
