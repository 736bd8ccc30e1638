"""The whole cluster, as `nodes` shows it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from nodeagent.agent.drift import FIRST_VERSION
from nodeagent.cli import output
from nodeagent.cli.views.listing import Listing, Row, moment, some_of
from nodeagent.cli.views.node import (
    STATE_STYLES,
    hardware_of,
    node_document,
    problems_of,
    since_of,
    state_of,
)
from nodeagent.health.notices import NoticeCode
from nodeagent.model.fitness import Fitness, Standing
from nodeagent.model.node import Member, Membership, Removed, Spare

HEADERS = ("Node", "Task", "Address", "State", "Since", "Version", "Hardware")
# A fault is news, where a node may have been down for days, and a drain is someone's choice.
URGENCY = (
    Standing.UNHEALTHY,
    Standing.DOWN,
    Standing.NOT_READY,
    Standing.DEGRADED,
    Standing.DRAINED,
)
WORST_FIRST = {state: rank for rank, state in enumerate(STATE_STYLES)}

Nodes = Sequence[Member | Spare]


def nodes_document(
    membership: Membership, shown: Nodes, absent: Sequence[Removed] = ()
) -> dict[str, object]:
    return {
        "cluster": membership.cluster,
        "generation": membership.generation,
        "counts": _counts(membership),
        "nodes": [node_document(node) for node in shown if isinstance(node, Member)],
        "spares": [node_document(node) for node in shown if isinstance(node, Spare)],
        "absent_drains": [{"node": each.node, "drained": each.drained} for each in absent],
        "bad_records": membership.bad_records,
    }


def nodes_view(
    membership: Membership, shown: Nodes, absent: Sequence[Removed] = ()
) -> RenderableType:
    """Show the worst problem, the whole cluster's counts, every problem, and then the nodes."""
    ordered = sorted(shown, key=lambda it: (isinstance(it, Spare), WORST_FIRST[state_of(it)]))
    parts: list[RenderableType] = [*_headline(ordered), output.styled(_summary(membership), "bold")]
    away = (
        Row([f"{it.node} is not in the cluster, and is drained: {it.drained}"]) for it in absent
    )
    if problems := [*_problems(ordered), *away]:
        parts += ["", Listing(problems)]
    if ordered:
        parts += ["", Listing([Row(HEADERS, "bold"), *map(_row, ordered)])]
    return Group(*parts)


def _headline(nodes: Nodes) -> Iterator[RenderableType]:
    """Yield one line on the most urgent problem, if there is any: what, where, and what to do."""
    amiss = [(node.node, it) for node in nodes if (it := node.fitness).standing in URGENCY]
    if not amiss:
        return
    name, worst = min(amiss, key=lambda each: URGENCY.index(each[1].standing))
    alike = [other for other, fitness in amiss if _trouble(fitness) == _trouble(worst)]
    also = f" The same goes for {some_of(alike[1:])}." if alike[1:] else ""
    what, remedy = _explain(name, worst)
    line = f"{name} is {worst.standing}: {what.rstrip('.')}.{also} {remedy}"
    if exposed := [other for other, fitness in amiss if _is_uncordoned(fitness)]:
        line += f" Pods can still land on {some_of(exposed)}: the cordon was withheld."
    if others := len(amiss) - len(alike):
        line += f" Below: {output.count(others, 'other node')} to look at."
    yield output.styled(line, f"bold {STATE_STYLES[worst.standing]}")


def _trouble(fitness: Fitness) -> tuple[Standing, str | None]:
    cause = None if fitness.down else fitness.cause
    return fitness.standing, cause.code if cause else None


def _explain(name: str, fitness: Fitness) -> tuple[str, str]:
    if fitness.down or not (cause := fitness.cause):
        remedy = f"Start nodeagent there, or free its task with `nodeagent evict {name}`."
        return "its daemon has stopped or cannot reach the registry", remedy
    if fitness.standing is Standing.DRAINED:
        return cause.message, f"`nodeagent undrain {name}` lets work back in."
    remedy = f"On {name}: {cause.remedy}" if cause.remedy else f"See `nodeagent status {name}`."
    return str(cause), remedy


def _is_uncordoned(fitness: Fitness) -> bool:
    return any(each.code == NoticeCode.CORDON_WITHHELD for each in fitness.conditions)


def _summary(membership: Membership) -> str:
    if not membership.members and not membership.spares:
        return (
            f"Cluster {membership.cluster} has no members. "
            "Check --cluster and --registry, or start nodeagent on the training machines."
        )
    fit = sum(member.fit for member in membership.members)
    counts = ", ".join(
        output.count(number, state) if state.endswith("spare") else f"{number} {state}"
        for state, number in _counts(membership).items()
        if number
    )
    return (
        f"Cluster {membership.cluster}, generation {membership.generation}: "
        f"{fit} of {output.count(len(membership.members), 'node')} ready for work ({counts})"
    )


def _counts(membership: Membership) -> dict[str, int]:
    states = Counter(map(state_of, membership.members))
    fit = sum(spare.fit for spare in membership.spares)
    spares = {"spare": fit, "unfit spare": len(membership.spares) - fit}
    return {state: states[state] for state in STATE_STYLES} | spares


def _problems(nodes: Nodes) -> Iterator[Row]:
    for node in nodes:
        for state, text in problems_of(node):
            yield Row([f"{node.node} is {state}: {text}"], STATE_STYLES.get(state, ""))


def _row(node: Member | Spare) -> Row:
    state = state_of(node)
    task = "spare" if isinstance(node, Spare) else f"{node.job}/{node.task}"
    version = node.version or FIRST_VERSION
    cells = node.node, task, node.address, state, moment(since_of(node)), version, hardware_of(node)
    return Row(cells, STATE_STYLES[state])
