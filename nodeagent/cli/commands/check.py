"""`nodeagent check`."""

import os
from typing import Annotated

from typer import Exit, Option

from nodeagent.agent.describe import Description
from nodeagent.agent.observe import observe
from nodeagent.cli import options, output
from nodeagent.disks.status import storage_status
from nodeagent.errors import NeedsRootError
from nodeagent.model.fitness import Fitness
from nodeagent.settings import Settings


def check(
    settings: Settings,
    run: Annotated[
        bool, Option("--run", help="First run the slow checks and those in checks.d. Needs root.")
    ] = False,
    scheduled: Annotated[
        bool, Option("--scheduled", help="With --run: give a failed boot check no second try.")
    ] = False,
    slurm: Annotated[
        bool, Option("--slurm", help="Also drain the node in Slurm, or lift our own drain.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Say in one line how this machine is. Exits with 1 if it is unhealthy or not ready."""
    if run:
        _run_slow_checks(settings, retry_boot_checks=not scheduled)
    # A mask here is some job's, as in a prolog of Slurm, and says nothing of the machine.
    found = observe(settings, environ={})
    fitness = found.fitness
    if not as_json:
        print(output.plain(_verdict(fitness)), flush=True)
    told = {"slurm": _tell_slurm(found, settings)} if slurm else {}
    if as_json:
        output.print_json(
            health=fitness.health, ready=fitness.ready, conditions=fitness.conditions, **told
        )
    if not fitness.fit:
        raise Exit(1)


def _verdict(fitness: Fitness) -> str:
    state = fitness.health if fitness.ready else f"{fitness.health}, not ready"
    return f"{state}: {fitness.explanation}" if fitness.cause else state


def _run_slow_checks(settings: Settings, *, retry_boot_checks: bool) -> None:
    from nodeagent.health.checks.slow import run_slow_checks

    if os.geteuid() != 0:
        raise NeedsRootError(
            "only root can run the slow checks",
            hint="Without --run, `check` shows what they last found.",
        )
    run_slow_checks(settings, storage_status(settings), retry_boot_checks=retry_boot_checks)


def _tell_slurm(found: Description, settings: Settings) -> str:
    from nodeagent.schedulers.slurm_drain import follow

    return follow(found.fitness, found.observed.inventory, settings)
