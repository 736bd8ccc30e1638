"""The table of commands, and the application that typer makes of it."""

import importlib
from typing import Annotated, NamedTuple

import typer

from nodeagent.cli.options import ConfigOption, with_settings
from nodeagent.errors import UsageError
from nodeagent.version import __version__


class Command(NamedTuple):
    module: str
    """The file in commands/ with a function of the command's name."""
    panel: str


COMMANDS = {
    "up": Command("up", "This node"),
    "serve": Command("serve", "This node"),
    "status": Command("status", "This node"),
    "check": Command("check", "This node"),
    "doctor": Command("doctor", "This node"),
    "bundle": Command("bundle", "This node"),
    "config": Command("config", "This node"),
    "scan": Command("scan", "Hardware"),
    "topology": Command("topology", "Hardware"),
    "snapshot": Command("snapshot", "Hardware"),
    "clear-faults": Command("accelerators", "Hardware"),
    "mount-ssds": Command("ssds", "Hardware"),
    "unmount-ssds": Command("ssds", "Hardware"),
    "wipe-ssds": Command("ssds", "Hardware"),
    "forget-ssds": Command("ssds", "Hardware"),
    "nodes": Command("nodes", "Cluster"),
    "events": Command("events", "Cluster"),
    "devices": Command("devices", "Cluster"),
    "hosts": Command("hosts", "Cluster"),
    "wait": Command("wait", "Cluster"),
    "drain": Command("membership", "Cluster"),
    "undrain": Command("membership", "Cluster"),
    "leave": Command("membership", "Cluster"),
    "evict": Command("membership", "Cluster"),
    "publish": Command("publish", "Cluster"),
    "server-def": Command("server_def", "Jobs"),
    "device-name": Command("device_name", "Jobs"),
    "env": Command("launch", "Jobs"),
    "exec": Command("launch", "Jobs"),
    "run": Command("run", "Jobs"),
    "runs": Command("runs", "Jobs"),
    "logs": Command("logs", "Jobs"),
    "stop": Command("run_control", "Jobs"),
    "restart": Command("run_control", "Jobs"),
    "checkpoints": Command("checkpoints", "Jobs"),
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nodeagent {__version__}")
        raise typer.Exit


def _root(
    context: typer.Context,
    config: ConfigOption = None,
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Take a Linux machine from power-on to being a task of a training cluster."""
    context.default_map = {name: {"config": config} for name in COMMANDS}


def build_app(first_argument: str | None = None) -> typer.Typer:
    """Load only the command that was named, if one was: start-up is part of boot time."""
    app = typer.Typer(
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    if first_argument == "--version":
        return app
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        module = importlib.import_module(f"nodeagent.cli.commands.{COMMANDS[name].module}")
        function = getattr(module, name.replace("-", "_"))
        app.command(name, rich_help_panel=COMMANDS[name].panel)(with_settings(function))
    return app


def run(app: typer.Typer, arguments: list[str]) -> int:
    """Return the exit code, or raise the failure: typer is to print no message of its own."""
    exit_code = app(arguments or ["--help"], prog_name="nodeagent", standalone_mode=False)
    return (exit_code or 0) if arguments else UsageError.exit_code
