"""`nodeagent checkpoints`."""

import sys
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import DownloadColumn, Progress
from typer import Argument, Option

from nodeagent.cli import options, output
from nodeagent.cli.views.listing import moment, some_of
from nodeagent.errors import NodeAgentError, UsageError
from nodeagent.jobs.checkpoints.gather import gather
from nodeagent.jobs.checkpoints.plan import BACKUP
from nodeagent.jobs.checkpoints.store import run_folder
from nodeagent.jobs.remote import ssh
from nodeagent.jobs.run.preflight import user_name
from nodeagent.model.checkpoint import Catalog, CatalogEntry, CheckpointState
from nodeagent.registry.base import Registry
from nodeagent.registry.checkpoints import list_catalogs
from nodeagent.registry.connect import open_registry
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings
from nodeagent.settings.cluster import simple_name

HEADERS = ("Run", "User", "Checkpoint", "Saved", "Size", "State", "Holders")


def checkpoints(
    settings: options.ClusterSettings,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", parser=simple_name, help="Only this run's.")
    ] = None,
    get: Annotated[
        Path | None, Option(metavar="DIR", help="Gather the newest into this folder.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the checkpoints that runs keep on the local SSDs, or gather one."""
    with open_registry(settings) as registry:
        catalogs = [each for each in list_catalogs(registry, name) if each.entries]
        path = _get(registry, catalogs, settings, get) if get else None
    entries = [(catalog, entry) for catalog in catalogs for entry in catalog.entries]
    if as_json:
        output.print_json(checkpoints=[_document(*each) for each in entries], path=path)
    elif path:
        output.show(f"Gathered {path}.")
    elif entries:
        output.show(output.table(None, HEADERS, (_row(*each) for each in entries)))
    else:
        output.show("There are no checkpoints. `nodeagent run --checkpoints` keeps them.")


def _get(registry: Registry, catalogs: list[Catalog], settings: Settings, into: Path) -> Path:
    own = [each for each in catalogs if each.user == user_name()] or catalogs
    if len(own) > 1:
        raise UsageError(
            f"several runs have checkpoints: {some_of([it.run for it in own])}", hint="Name one."
        )
    whole = (CheckpointState.COMMITTED, CheckpointState.CLASHING)
    if not (entries := [it for catalog in own for it in catalog.entries if it.state in whole]):
        raise NodeAgentError(
            "there is no committed checkpoint to get", hint="`nodeagent checkpoints` lists them."
        )
    catalog, entry = own[0], entries[-1]
    local = {node_name(settings): Path(catalog.folder)}
    if backup := settings.checkpoints.backup_dir:
        local[BACKUP] = run_folder(backup, registry.cluster, catalog.user, catalog.run)
    holders = [ssh.destination(registry, node) for node in catalog.holders(entry)]
    columns = *Progress.get_default_columns(), DownloadColumn(binary_units=True)
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Gathering", total=entry.checkpoint.bytes)
        return gather(
            entry.checkpoint,
            Path(catalog.folder),
            holders,
            local,
            into,
            lambda count: bar.advance(task, count),
        )


def _document(catalog: Catalog, entry: CatalogEntry) -> dict[str, object]:
    checkpoint = entry.checkpoint
    return {
        "run": catalog.run,
        "user": catalog.user,
        "name": checkpoint.name,
        "step": checkpoint.step,
        "state": entry.state,
        "bytes": checkpoint.bytes,
        "holders": catalog.holders(entry),
        "time": checkpoint.time,
        "backed_up": entry.backed_up,
    }


def _row(catalog: Catalog, entry: CatalogEntry) -> tuple[object, ...]:
    checkpoint = entry.checkpoint
    holders = some_of(catalog.holders(entry) + [BACKUP] * entry.backed_up)
    size = output.size(checkpoint.bytes)
    return (
        catalog.run,
        catalog.user,
        checkpoint.name,
        moment(checkpoint.time),
        size,
        entry.state,
        holders,
    )
