"""Where nodes of one kind differ, as `nodes --diff` shows it."""

from collections import defaultdict

from rich.console import Group, RenderableType

from nodeagent.agent.drift import Drift
from nodeagent.cli import output
from nodeagent.cli.views.listing import Listing, Row


def drift_document(cluster: str, drift: Drift) -> dict[str, object]:
    return {
        "cluster": cluster,
        "kinds": [{"kind": kind, "nodes": count} for kind, count in drift.kinds.items()],
        "differences": [each._asdict() for each in drift.differences],
    }


def drift_view(cluster: str, drift: Drift) -> RenderableType:
    """Show one row for each unusual value, with its nodes. With none, there is one line."""
    nodes, kinds = output.count(sum(drift.kinds.values()), "node"), len(drift.kinds)
    fleet = f"{nodes} of {output.count(kinds, 'kind')} in cluster {cluster}"
    if not drift.differences:
        alone = sum(count == 1 for count in drift.kinds.values())
        unmatched = f" For {output.count(alone, 'node')} there is no other to compare with."
        return output.styled(f"No drift among the {fleet}.{unmatched if alone else ''}")
    rows = defaultdict(list)
    for each in drift.differences:
        rows[each.fact, each.usual, each.value].append(each.node)
    odd = len({each.node for each in drift.differences})
    return Group(
        output.styled(f"Drift on {odd} of the {fleet}.", "bold"),
        "",
        Listing(
            [
                Row(("Fact", "Usual", "Found", "Nodes"), "bold"),
                *(Row((*found, " ".join(names))) for found, names in rows.items()),
            ]
        ),
    )
