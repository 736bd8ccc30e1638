"""`nodeagent drain`, `undrain`, `leave` and `evict`."""

import os
import socket
from collections.abc import Iterable, Mapping
from typing import Annotated, TypeVar

from typer import Argument, Option

from nodeagent.cli import failure, options, output
from nodeagent.cli.node_choice import choose_nodes
from nodeagent.cli.node_names import split_names
from nodeagent.cli.views import membership as view
from nodeagent.cli.views.listing import some_of
from nodeagent.errors import NodeAgentError, UnavailableError, UsageError
from nodeagent.registry import fleet
from nodeagent.registry.connect import open_registry
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings

T = TypeVar("T")

REASON = options.Flag(
    "node.drain_reason", str, "--reason", "TEXT", "Shown by `nodes`, Slurm and Kubernetes."
)
PATTERNS = "Names, or patterns such as 'gpu-1*' and 'gpu-[01-16]'."
NodesOrThisOne = Annotated[
    list[str] | None, Argument(metavar="[PATTERN...]", help=f"{PATTERNS} Default: this node.")
]
YesOption = Annotated[bool, Option("--yes", help="Do not ask if a pattern matches every node.")]


def drain(
    settings: Annotated[Settings, REASON, options.TIMEOUT, *options.CLUSTER],
    names: NodesOrThisOne = None,
    wait: Annotated[
        bool, Option("--wait", help="Return once no rank of a run or job of Slurm is left there.")
    ] = False,
    unjoined: Annotated[
        bool, Option("--unjoined", help="Allow a name that has yet to join.")
    ] = False,
    yes: YesOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Keep work off nodes, in runs, Slurm and Kubernetes, until `undrain`."""
    patterns, timeout = split_names(names), settings.registry.wait_timeout
    with open_registry(settings) as registry:
        chosen = choose_nodes(registry, patterns, "drain", ask=not yes, unjoined=unjoined)
        reason, by = settings.node.drain_reason, _drained_by(settings, patterns)
        chosen = chosen or [node_name(settings)]
        done, errors = _partition(fleet.drain(registry, chosen, reason, by, unjoined=unjoined))
        if not as_json:
            output.show(*map(view.drain_line, done.values()))
        left = []
        if wait and done:
            from nodeagent.schedulers.work import wait_until_idle

            left = wait_until_idle(registry, done, timeout, view.WorkLog())
    if as_json:
        waiting_for = [each._asdict() for each in left]
        _print_json(list(map(view.drain_document, done.values())), errors, waiting_for=waiting_for)
    elif wait and done and not left:
        output.show(f"No work is left on {some_of(list(done))}.")
    if left:
        message = f"after {timeout:g} s, {some_of(list(map(str, left)), '; ')}"
        hint = "The drain stays. Run this again to wait on, or raise --timeout."
        _raise_all([*errors.values(), UnavailableError(message, hint=hint)])
    _raise_all(errors.values())


def undrain(
    settings: options.ClusterSettings,
    names: NodesOrThisOne = None,
    yes: YesOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Lift the drain of nodes. A drain or cordon that someone else made stays."""
    patterns = split_names(names)
    with open_registry(settings) as registry:
        chosen = choose_nodes(registry, patterns, "undrain", ask=not yes, absent=True)
        by = _drained_by(settings, patterns)
        done, errors = _partition(fleet.drain(registry, chosen or [node_name(settings)], None, by))
    if as_json:
        _print_json(list(map(view.drain_document, done.values())), errors)
    else:
        output.show(*map(view.drain_line, done.values()))
    _raise_all(errors.values())


def leave(settings: options.ClusterSettings, as_json: options.JsonOption = False) -> None:
    """Give up this node's task."""
    name = node_name(settings)
    with open_registry(settings) as registry:
        removed = registry.remove(name)
    if as_json:
        output.print_json(changed=removed is not None, **view.removal_document(name, removed))
    elif removed:
        output.show(view.removal_line(name, removed))
    else:
        output.show(f"{name} is not a member of cluster {registry.cluster}. Nothing to do.")


def evict(
    settings: options.ClusterSettings,
    names: Annotated[list[str] | None, Argument(metavar="[PATTERN...]", help=PATTERNS)] = None,
    down_for: Annotated[
        float | None,
        options.duration_option("--down-for", "Only those down for so long; with no PATTERN, all."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say whom it would evict, and change nothing.")
    ] = False,
    yes: YesOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Free the tasks of other nodes, for newcomers to take."""
    patterns = split_names(names)
    if not patterns and down_for is None:
        raise UsageError("no node was named", hint="Name some, or pass --down-for, as in 1h.")
    with open_registry(settings) as registry:
        ask = not (yes or dry_run or down_for is not None)
        named, by = choose_nodes(registry, patterns, "evict", ask=ask), _signed(node_name(settings))
        outcomes = fleet.evict(registry, named, by, down_for=down_for, dry_run=dry_run)
    removed, errors = _partition(outcomes)
    if as_json:
        each = [view.removal_document(name, it) for name, it in removed.items()]
        _print_json(each, errors, changed=bool(removed) and not dry_run, dry_run=dry_run)
    elif outcomes:
        output.show(*(view.removal_line(name, it, dry_run=dry_run) for name, it in removed.items()))
    else:
        output.show("No such member has been down for so long. Nothing to do.")
    _raise_all(errors.values())


def _drained_by(settings: Settings, patterns: list[str]) -> str:
    # With no names, --node is the one that is drained, and not the one that asks.
    return _signed(node_name(settings) if patterns else socket.gethostname())


def _signed(host: str) -> str:
    user = os.environ.get("SUDO_USER") or os.environ.get("USER")
    return f"{host} ({output.plain(user):.64})" if user else host


def _partition(
    outcomes: Mapping[str, T | NodeAgentError],
) -> tuple[dict[str, T], dict[str, NodeAgentError]]:
    errors = {name: it for name, it in outcomes.items() if isinstance(it, NodeAgentError)}
    return {name: it for name, it in outcomes.items() if not isinstance(it, NodeAgentError)}, errors


def _print_json(
    nodes: list[dict[str, object]], errors: Mapping[str, NodeAgentError], **more: object
) -> None:
    """Print the outcome. A single node's keys also stand at the top, for programs that want one."""
    failed = [{"node": name, "message": error.message} for name, error in errors.items()]
    output.print_json(**more, **(nodes[0] if len(nodes) == 1 else {}), nodes=nodes, failed=failed)


def _raise_all(errors: Iterable[NodeAgentError]) -> None:
    """Print each error once, and raise the last. An outage is one for all that it stopped."""
    if distinct := list(dict.fromkeys(errors)):
        for error in distinct[:-1]:
            failure.print_error(error)
        raise distinct[-1]
