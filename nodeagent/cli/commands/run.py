"""`nodeagent run`."""

from typing import Annotated

from typer import Exit, Option

from nodeagent.cli import options
from nodeagent.cli.job_io import CommandArgument, FrameworkArgument
from nodeagent.config import Config
from nodeagent.errors import UsageError
from nodeagent.jobs.run.preflight import digest_of, user_name
from nodeagent.model.run import MAX_SIZE, Spec

FLAGS = (
    options.Flag("supervisor.name", str, "--name", "NAME", "The run's name. Default: default."),
    options.Flag(
        "supervisor.max_restarts",
        int,
        "--max-restarts",
        "N",
        "How often the program may fail. A node's failure does not count. Default: 3.",
    ),
    options.Flag(
        "supervisor.hang_timeout",
        float,
        "--hang-timeout",
        "SECONDS",
        "The program has hung after so long with no output and no touch of its progress file.",
    ),
    options.Flag(
        "supervisor.start_timeout",
        float,
        "--start-timeout",
        "SECONDS",
        "An attempt has not hung in its first SECONDS, unless it has touched its progress file.",
    ),
    options.Flag(
        "supervisor.prepare",
        str,
        "--prepare",
        "COMMAND",
        "A shell command that must succeed on a node before that can take a rank.",
    ),
    options.Flag(
        "supervisor.any_command",
        bool,
        "--any-command",
        None,
        "Allow the nodes to differ in command or user.",
    ),
    options.Flag(
        "supervisor.share",
        bool,
        "--share",
        None,
        "Allow a node a rank in this run beside ranks in others.",
    ),
    options.Flag(
        "supervisor.grace",
        float,
        "--grace",
        "SECONDS",
        "The time from SIGTERM to SIGKILL, to save a checkpoint. Default: 30.",
    ),
)


def run(
    config: Annotated[Config, *FLAGS, *options.CLUSTER],
    framework: FrameworkArgument,
    command: CommandArgument,
    size: Annotated[
        int, Option(metavar="N", min=1, max=MAX_SIZE, help="How many nodes the job needs.")
    ],
    per_device: Annotated[
        bool, Option("--per-device", help="Start COMMAND once for each accelerator.")
    ] = False,
    on: Annotated[
        list[str] | None,
        Option(
            "--on",
            metavar="PATTERN",
            help="Start this line on these nodes over ssh, and follow the run.",
        ),
    ] = None,
    checkpoints: Annotated[
        bool, Option("--checkpoints", help="Keep the run's checkpoints on the local SSDs.")
    ] = False,
    fresh: Annotated[
        bool, Option("--fresh", help="With --checkpoints: do not resume from an earlier run's.")
    ] = False,
    detached: Annotated[bool, Option("--detach", hidden=True)] = False,
) -> None:
    """Keep COMMAND running on N of the nodes on which this line is started. The rest stand by."""
    if fresh and not checkpoints:
        raise UsageError("--fresh needs --checkpoints")
    if on:
        from nodeagent.cli.run_on import run_on

        raise Exit(run_on(on, size, config.settings))
    from nodeagent.jobs.remote.start import detach
    from nodeagent.jobs.run.supervisor import supervise

    program = digest_of(command), user_name(), config.settings.supervisor.any_command
    spec = Spec(framework, size, per_device, checkpoints, fresh, *program)
    raise Exit(supervise(spec, command, config, detach if detached else lambda: None))
