"""Options that several commands share, and the settings that they lead to.

A command asks for settings by a parameter, whose annotation lists the flags that set them:

    def serve(settings: Annotated[Settings, *TASK, *CLUSTER, TTL]) -> None: ...

Each such command also takes --config. `Config` in place of `Settings` adds where each came from.
With `Loader`, the command loads them itself, and so can go on when they are broken.
"""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Protocol, get_args

from typer import BadParameter, Option

from nodeagent import log
from nodeagent.config import Config, load
from nodeagent.settings import Settings

UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 24 * 3600),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 24 * 3600),
}
MAX_DURATION_DAYS = 3650

JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Read this file in place of those in /etc/nodeagent."),
]


class Loader(Protocol):
    def __call__(self, flags: Mapping[str, object] = ..., /) -> Config:
        """Load the settings, with these further flags by dotted key, or raise SettingsError."""


class Flag:
    """An option that sets the setting with this dotted key. `details` are those of `Option`."""

    def __init__(
        self, key: str, kind: Any, name: str, metavar: str | None, help: str, **details: Any
    ) -> None:
        self.key = key
        option = Option(name, metavar=metavar, help=help, **details)
        self.parameter = _optional(key.replace(".", "_"), Annotated[kind | None, option])


def _optional(name: str, annotation: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=annotation)


CLUSTER = (
    Flag("node.name", str, "--node", "NAME", "This node's name. Default: the host name."),
    Flag("registry.cluster", str, "--cluster", "NAME", "The cluster's name. Default: default."),
    Flag(
        "registry.url",
        str,
        "--registry",
        "URL",
        "sqlite:///PATH, etcd://HOST:PORT,... (etcds:// for TLS) or kubernetes://NAMESPACE.",
    ),
)
TASK = (
    Flag("node.job", str, "--job", "NAME", "The job to join. Default: worker."),
    Flag("node.task", int, "--task", "N", "The task index. Default: the lowest free one."),
    Flag(
        "node.address",
        str,
        "--address",
        "HOST:PORT",
        "Where peers reach this task. Default: this machine's address, port 2222.",
    ),
)
DISKS = (
    Flag("disks.block", int, "--block", "N", "Leave the disks with an index below N raw."),
    Flag("disks.fs_type", str, "--fs-type", "ext4|xfs", "What to put on blank disks."),
    Flag("disks.raid0", bool, "--raid0/--no-raid0", None, "Stripe the disks that are not raw."),
    Flag(
        "disks.spec",
        str,
        "--spec",
        "GROUPS",
        "Use the Kubernetes script's roles and paths, as in '2,scsi,fs;1,nvme,block'.",
    ),
    Flag("disks.expect", int, "--expect", "N", "Wait for N disks, and fail with fewer."),
)
TIMEOUT = Flag(
    "registry.wait_timeout",
    float,
    "--timeout",
    "SECONDS",
    "How long to wait. Default: 600. 0 looks once.",
)

ClusterSettings = Annotated[Settings, *CLUSTER]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command for typer, with flags in place of the parameter that takes settings."""
    own = dict(inspect.signature(command).parameters)
    for name, parameter in own.items():
        wanted, *flags = get_args(parameter.annotation) or [parameter.annotation]
        if wanted in (Settings, Config, Loader):
            del own[name]
            break
    else:
        return command

    @functools.wraps(command)
    def run(config: Path | None, **arguments: object) -> None:
        given = {flag.key: arguments.pop(flag.parameter.name) for flag in flags}

        def loader(more: Mapping[str, object] | None = None) -> Config:
            loaded = load(config, {**given, **(more or {})})
            log.configure(loaded.settings.log.level)
            return loaded

        if wanted is Loader:
            command(**arguments, **{name: loader})
        else:
            command(**arguments, **{name: loader() if wanted is Config else loader().settings})

    shared = [*(flag.parameter for flag in flags), _optional("config", ConfigOption)]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own.values(), *shared)]
    parameters.sort(key=lambda each: each.annotation is JsonOption)
    vars(run)["__signature__"] = inspect.Signature(parameters)
    # typer reads both, and the command's own annotations would hide those of the same name here.
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def duration_option(name: str, help: str) -> Any:
    """Make an option that gives its command a duration in seconds, as a `float | None`."""
    return Option(name, metavar="DURATION", help=help, parser=parse_duration)


def parse_duration(text: str) -> float:
    """Read 90s, 15m, 1.5h, 1h30m or "7 days" as seconds. A bare number is ambiguous."""
    term = r"([0-9]{1,12}(?:\.[0-9]+)?)\s*([a-z]+)\s*"
    tidy = "0s" if text.strip() == "0" else text.strip().lower()
    terms = re.findall(term, tidy) if re.fullmatch(f"(?:{term})+", tidy) else []
    if not terms or any(unit not in UNIT_SECONDS for _, unit in terms):
        raise BadParameter(f"{text!r:.80} is not a number with a unit, such as 90s, 15m, 2h or 7d")
    seconds = sum(float(number) * UNIT_SECONDS[unit] for number, unit in terms)
    if seconds > MAX_DURATION_DAYS * UNIT_SECONDS["d"]:
        raise BadParameter(f"{text!r:.80} is longer than the limit of {MAX_DURATION_DAYS} days")
    return seconds
