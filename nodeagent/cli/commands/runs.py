"""`nodeagent runs`."""

from typing import Annotated

from typer import Argument

from nodeagent.cli import options
from nodeagent.cli.job_io import warn
from nodeagent.cli.views.runs import show_runs
from nodeagent.jobs.run.report import reports
from nodeagent.registry.connect import open_registry
from nodeagent.settings.cluster import simple_name


def runs(
    settings: options.ClusterSettings,
    name: Annotated[
        str | None,
        Argument(metavar="NAME", parser=simple_name, help="Only this run, with every incident."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show each run's state, ranks, standbys and incidents."""
    with open_registry(settings) as registry:
        found, problems = reports(registry, name)
    warn(problems)
    show_runs(found, whole=name is not None, as_json=as_json)
