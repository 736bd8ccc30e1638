"""Runs a script on another node, through whatever `ssh` is on PATH.

The script goes to `sh` on standard input, so no login shell gets to read its words again.
"""

import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from nodeagent.config import VARIABLE_PREFIX
from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.model.address import Address
from nodeagent.registry.base import Registry

# Nobody could answer a hundred prompts at once, and a node that has died must not be waited for.
OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15")
UNKNOWN_NAME = "Could not resolve hostname"
# The settings that say which run is meant. Those of a node are each node's own.
PASSED_SETTINGS = tuple(
    VARIABLE_PREFIX + name
    for name in (
        "REGISTRY_URL",
        "REGISTRY_CLUSTER",
        "REGISTRY_PREFIX",
        "SUPERVISOR_",
        "CHECKPOINTS_",
    )
)


class Destination(NamedTuple):
    node: str
    host: str = ""
    """Its address, for when ssh does not know its name."""

    @property
    def names(self) -> list[str]:
        """What to give ssh, in turn, for as long as it fails with `UNKNOWN_NAME`."""
        return list(dict.fromkeys(filter(None, self)))


class SshError(UnavailableError):
    def __init__(self, node: str, said: str) -> None:
        super().__init__(
            f"ssh cannot reach {node}: {last_line(said) or 'it gave no reason'}",
            hint=f"`ssh {node} true` must work without a prompt.",
        )


def start(name: str, script: str) -> subprocess.Popen[bytes]:
    """Start the script on the machine of this name, with pipes for its output and its errors."""
    options = (word for option in OPTIONS for word in ("-o", option))
    pipe = subprocess.PIPE
    try:
        # In our process group, a Ctrl-C would look like a failure of the connection.
        process = subprocess.Popen(
            ["ssh", *options, name, "sh"], stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
        )
    except OSError as error:
        raise NodeAgentError(
            f"cannot run ssh: {error.strerror}", hint="Install openssh-client."
        ) from error
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(os.fsencode(script))
    process.stdin = None
    return process


@contextmanager
def output_of(where: Destination, script: str) -> Iterator[IO[bytes]]:
    """Yield what a script prints there. Raises UnreachableError."""
    for name in where.names:
        with start(name, f"echo\n{script}") as process:
            assert process.stdout and process.stderr  # noqa: PT018
            try:
                if process.stdout.readline():
                    yield process.stdout
                    return
                said = process.stderr.read().decode(errors="replace")
            finally:
                process.kill()
        if UNKNOWN_NAME not in said:
            break
    raise SshError(where.node, said)


def destination(registry: Registry, node: str) -> Destination:
    with suppress(NodeAgentError):
        found = registry.node(node)
        return Destination(node, Address.parse(found.address).host if found.address else "")
    return Destination(node)


def preamble(environ: Mapping[str, str] = os.environ) -> str:
    """Return shell lines that make a login like this terminal: its folder, PATH and run settings.

    A login over ssh activates no virtual environment, and so would not even find nodeagent.
    """
    passed = {name: value for name, value in environ.items() if name.startswith(PASSED_SETTINGS)}
    lines = [f"export {shlex.quote(f'{name}={value}')}" for name, value in passed.items()]
    if path := environ.get("PATH"):
        lines.append(f'export PATH={shlex.quote(path)}:"$PATH"')
    with suppress(FileNotFoundError):
        lines.append(f"cd {shlex.quote(str(Path.cwd()))} 2>/dev/null")
    return "".join(f"{line}\n" for line in lines)


def nodeagent_script(arguments: Sequence[str], *, detached: bool = False) -> str:
    """Return a script that runs nodeagent with these arguments, with its errors in its output."""
    line = f"{shlex.join(['nodeagent', *arguments])} </dev/null 2>&1"
    return preamble() + (f"setsid {line} &\n" if detached else f"exec {line}\n")


def last_line(said: str) -> str:
    return said.strip().rpartition("\n")[2].strip().removeprefix("ssh: ")
