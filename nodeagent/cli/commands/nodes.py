"""`nodeagent nodes`."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

import structlog
from rich.console import Console, Group, RenderableType
from rich.live import Live
from typer import Argument, Option

from nodeagent.agent.drift import Drift, find_drift
from nodeagent.cli import options, output
from nodeagent.cli.node_names import matching, split_names
from nodeagent.cli.views.drift import drift_document, drift_view
from nodeagent.cli.views.nodes import Nodes, nodes_document, nodes_view
from nodeagent.model.node import Membership, Removed
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import NotMemberError


def nodes(
    settings: options.ClusterSettings,
    names: Annotated[
        list[str] | None,
        Argument(metavar="[PATTERN...]", help="Only these, such as 'gpu-1*' or 'gpu-[01-16]'."),
    ] = None,
    unhealthy: Annotated[
        bool, Option("--unhealthy", help="Only those that are down, unhealthy or not ready.")
    ] = False,
    diff: Annotated[
        bool, Option("--diff", help="Show where nodes of one kind differ, as in their firmware.")
    ] = False,
    watch: Annotated[bool, Option("--watch", help="Show it again at each change.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """List the members of the cluster and its spares, problems first."""
    with open_registry(settings) as registry:
        absent = () if diff or watch else registry.absent_drains()
        query = _Query(split_names(names), unhealthy, diff, absent)
        if watch and sys.stdout.isatty() and not as_json:
            _show_live(registry.follow(), query)
            return
        for membership in registry.follow() if watch else [registry.membership()]:
            for bad in membership.bad_records:
                structlog.get_logger().warning(f"{bad}; it is left out")
            if as_json:
                write = output.print_json_line if watch else output.print_json
                write(**query.document(membership))
            else:
                output.show(query.view(membership))
    known = (each.node for each in (*_everyone(membership), *absent))
    if unknown := matching(query.patterns, known)[1]:
        raise NotMemberError(
            f"cluster {membership.cluster} has no member or spare called {', '.join(unknown)}",
            hint="`nodeagent events NODE` says what became of a node that is gone.",
        )


class _Query(NamedTuple):
    patterns: list[str]
    unhealthy: bool
    diff: bool
    absent: Sequence[Removed]

    def document(self, membership: Membership) -> dict[str, object]:
        if self.diff:
            return drift_document(membership.cluster, self._drift(membership))
        return nodes_document(membership, self._chosen(membership), self._absent())

    def view(self, membership: Membership) -> RenderableType:
        if self.diff and _everyone(membership):
            return drift_view(membership.cluster, self._drift(membership))
        return nodes_view(membership, self._chosen(membership), self._absent())

    def _chosen(self, membership: Membership) -> Nodes:
        everyone = _everyone(membership)
        named = self._named(node.node for node in everyone)
        return [it for it in everyone if it.node in named and not (self.unhealthy and it.fit)]

    def _absent(self) -> list[Removed]:
        named = self._named(each.node for each in self.absent)
        return [each for each in self.absent if each.node in named]

    def _named(self, known: Iterable[str]) -> set[str]:
        return set(matching(self.patterns, known)[0] if self.patterns else known)

    def _drift(self, membership: Membership) -> Drift:
        """Return the chosen nodes' differences from what is usual in the whole cluster."""
        kinds, differences = find_drift(_everyone(membership))
        chosen = {node.node for node in self._chosen(membership)}
        return Drift(kinds, [each for each in differences if each.node in chosen])


def _everyone(membership: Membership) -> Nodes:
    return [*membership.members, *membership.spares]


def _show_live(memberships: Iterable[Membership], query: _Query) -> None:
    with Live(console=Console(), auto_refresh=False) as live:
        for membership in memberships:
            bad = (output.styled(f"Left out: {bad}", "yellow") for bad in membership.bad_records)
            live.update(Group(query.view(membership), *bad), refresh=True)
