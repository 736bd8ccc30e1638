"""`nodeagent publish`."""

from typing import Annotated

import structlog
from typer import Argument, Option

from nodeagent.agent.observe import observe
from nodeagent.cli import options, output
from nodeagent.schedulers.publish import prepare_from_scan
from nodeagent.settings.publish import Target


def publish(
    settings: options.ClusterSettings,
    target: Annotated[
        Target, Argument(metavar="TARGET", case_sensitive=False, help="nfd, kubernetes or slurm.")
    ],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print what would be published, and change nothing.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Tell a scheduler what this node has, once. `serve` keeps publish.targets current."""
    found = observe(settings)
    destination, content, send = prepare_from_scan(
        target, found.advertisement, found.observed.inventory, settings
    )
    if not dry_run and (shortfall := send()):
        if shortfall.failure:
            raise shortfall.failure
        structlog.get_logger().warning(shortfall.condition.message, hint=shortfall.condition.remedy)
    if as_json:
        output.print_json(target=target, destination=destination, content=content)
    elif dry_run:
        print(content, end="")
    else:
        output.show(f"Published to {destination}.")
