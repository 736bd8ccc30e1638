"""The last steps of `exec`: see that the task's port is free, then become the job."""

import errno
import os
import signal
import socket
import sys
from collections.abc import Sequence
from typing import NoReturn

from nodeagent.cluster.record import Member
from nodeagent.errors import NodeAgentError
from nodeagent.publish.frameworks import Variables
from nodeagent.settings.cluster import Address


class CannotRunError(NodeAgentError):
    """The exit codes of this and the next are a shell's."""

    exit_code = 126


class NoSuchCommandError(NodeAgentError):
    exit_code = 127


def check_port(member: Member) -> None:
    """Frameworks listen on every interface, and say little when the port is taken."""
    port = Address.parse(member.address).port
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.socket(family) as probe:
        # The closing connections of an earlier run are no obstacle.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if both:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        try:
            probe.bind(("", port))
        except OSError as error:
            raise NodeAgentError(
                f"{member.job}/{member.task} cannot listen on port {port}: {error.strerror}",
                hint=f"`ss -anp sport = :{port}` shows what holds it. "
                "For a command that does not listen, pass --no-check-port.",
            ) from error


def become(command: Sequence[str], variables: Variables) -> NoReturn:
    """Replace this process, so that signals and the exit code need no passing on."""
    environment = {
        name: value for name, value in (os.environ | variables).items() if value is not None
    }
    if not command[0]:
        raise NoSuchCommandError("the command's name is empty")
    sys.stdout.flush()
    sys.stderr.flush()
    # Python ignores these two, and a program inherits what is ignored.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        kind = NoSuchCommandError if error.errno == errno.ENOENT else CannotRunError
        raise kind(f"cannot run {command[0]}: {error.strerror}") from error
