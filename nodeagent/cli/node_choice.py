"""Turns the patterns of `drain`, `undrain` and `evict` into the names of nodes."""

import sys

import typer

from nodeagent.cli import output
from nodeagent.cli.node_names import checked_name, expanded, is_pattern, matching
from nodeagent.cli.views.listing import some_of
from nodeagent.errors import NodeAgentError, UsageError
from nodeagent.registry.base import Registry
from nodeagent.registry.errors import NotMemberError


def choose_nodes(
    registry: Registry,
    patterns: list[str],
    verb: str,
    *,
    ask: bool,
    unjoined: bool = False,
    absent: bool = False,
) -> list[str]:
    """Return plain names as they are, and then the members and spares that the others match.

    With `unjoined`, a range stands for all its names. With `absent`, patterns also match the names
    that are drained and not in the cluster. With `ask`, to match the whole fleet takes a yes.
    """
    if not any(map(is_pattern, patterns)):
        return list(map(checked_name, patterns))
    if unjoined:
        patterns = [each for pattern in patterns for each in expanded(pattern)]
    plain = [checked_name(each) for each in patterns if not is_pattern(each)]
    membership = registry.membership()
    everyone = [node.node for node in (*membership.members, *membership.spares)]
    away = [each.node for each in registry.absent_drains()] if absent else []
    matched, unmatched = matching(filter(is_pattern, patterns), [*everyone, *away])
    if unmatched:
        hint = "Spell out a name that has yet to join." if unjoined else "See `nodeagent nodes`."
        raise NotMemberError(
            f"no node of cluster {registry.cluster} matches {some_of(unmatched)}, "
            "so nothing was changed",
            hint=hint,
        )
    chosen = list(dict.fromkeys([*plain, *matched]))
    if ask and everyone and set(everyone) <= set(chosen):
        _confirm(verb, everyone, registry.cluster)
    return chosen


def _confirm(verb: str, everyone: list[str], cluster: str) -> None:
    fleet = f"the whole of cluster {cluster}, {output.count(len(everyone), 'node')}"
    if not sys.stdin.isatty():
        raise UsageError(
            f"that matches {fleet}, and there is no terminal to ask at",
            hint=f"Add --yes to {verb} them all.",
        )
    if not typer.confirm(f"{verb.title()} {fleet} ({some_of(everyone)})?", err=True):
        raise NodeAgentError("nothing was changed")
