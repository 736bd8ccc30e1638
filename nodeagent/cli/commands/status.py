"""`nodeagent status`."""

from typing import Annotated

from typer import Argument

from nodeagent.agent.status import node_status
from nodeagent.cli import options, output
from nodeagent.cli.views.node import status_document
from nodeagent.cli.views.status import status_view
from nodeagent.errors import SettingsError
from nodeagent.health import notices
from nodeagent.health.notices import NoticeCode


def status(
    load: Annotated[options.Loader, *options.CLUSTER],
    name: Annotated[str | None, Argument(metavar="[NODE]", help="Default: this node.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show a node on one screen: its task, problems, accelerators and SSDs."""
    try:
        loaded = load({"node.name": name} if name else {})
    except SettingsError as error:
        refused = any(each.code == NoticeCode.RELOAD_FAILED for each in notices.recall())
        kept = ". The daemon refused them too, and its old settings are still in force"
        raise SettingsError(error.message + kept * refused, hint=error.hint) from error
    now = node_status(loaded)
    if as_json:
        document = status_document(now.record, loaded.settings)
        if found := now.description:
            document["accelerators"] = found.observed.inventory.accelerators
            document["disks"] = found.advertisement.disks
        output.print_json(
            **document, local=found is not None, stale=now.stale, filesystems=now.spaces
        )
    else:
        output.show(*status_view(now, loaded.settings))
    if now.failure:
        raise now.failure
