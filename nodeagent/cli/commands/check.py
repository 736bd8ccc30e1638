"""`nodeagent check`."""

from typing import Annotated

from typer import Exit, Option

from nodeagent.agent.check import Verdict, check_node, run_slow
from nodeagent.cli import options, output
from nodeagent.cli.views.check import verdict_line
from nodeagent.settings import Settings


def check(
    settings: Settings,
    run: Annotated[
        bool, Option("--run", help="First run the slow checks and those in checks.d. Needs root.")
    ] = False,
    slurm: Annotated[
        bool, Option("--slurm", help="Also drain the node in Slurm, or lift our own drain.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Say in one line how this machine is. Exits with 1 if it is unhealthy or not ready."""
    if run:
        run_slow(settings)
    verdict = check_node(settings)
    if not as_json:
        print(verdict_line(verdict), flush=True)
    told = {"slurm": _tell_slurm(verdict, settings)} if slurm else {}
    if as_json:
        output.print_json(
            health=verdict.health, ready=verdict.ready, conditions=verdict.conditions, **told
        )
    if not verdict.passed:
        raise Exit(1)


def _tell_slurm(verdict: Verdict, settings: Settings) -> str:
    from nodeagent.schedulers.slurm_drain import follow

    return follow(verdict.fitness, verdict.inventory, settings)
