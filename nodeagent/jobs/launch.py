"""The steps of `env` and `exec`: wait for the peers, read the cluster, and become the job."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from nodeagent import command
from nodeagent.config import Config
from nodeagent.errors import NodeAgentError
from nodeagent.jobs.environment import applied, job_environment
from nodeagent.jobs.frameworks.framework import Launch
from nodeagent.jobs.ports import bound
from nodeagent.jobs.task_view import TaskView, read_view, task_view
from nodeagent.model.address import Address
from nodeagent.model.node import Member, Membership
from nodeagent.registry.base import Registry
from nodeagent.registry.connect import open_registry
from nodeagent.registry.identity import is_another_machine, node_name
from nodeagent.settings import Settings

Wait = Callable[[Registry, Mapping[str, int], float, str], Membership]
"""`wait_for`, with whatever shows its progress."""


def prepare(
    framework: str, config: Config, wanted: Mapping[str, int], wait: Wait
) -> tuple[TaskView, Launch]:
    """With tasks to wait for, a spare also waits until it has a task of its own."""
    settings = config.settings
    if wanted:
        node, timeout = node_name(settings), settings.registry.wait_timeout
        with open_registry(settings) as registry:
            view = task_view(registry, wait(registry, wanted, timeout, node), node)
    else:
        view = read_view(settings)
    if not config.from_flag("node.name"):
        _check_name_is_ours(view.me)
    launch = job_environment(framework, view, config, os.environ)
    return view, launch._replace(warnings=(*launch.warnings, *view.surplus(wanted)))


def _check_name_is_ours(me: Member) -> None:
    """A pod that is given its node's name has an address of its own, and so is not checked."""
    if me.node == socket.gethostname().lower() and is_another_machine(me.origin):
        raise NodeAgentError(
            f"the name {me.node} now belongs to another machine, at {me.origin}",
            hint="Give each machine its own host name or node.name, then run `nodeagent up`.",
        )


def become(argv: Sequence[str], me: Member, launch: Launch, settings: Settings) -> NoReturn:
    if launch.listens and settings.frameworks.check_port:
        _check_port(me)
    command.become(argv, applied(launch.variables, os.environ))


def _check_port(member: Member) -> None:
    """Frameworks say little when their port is taken."""
    port = Address.parse(member.address).port
    try:
        bound(port, past_connections=True).close()
    except OSError as error:
        raise NodeAgentError(
            f"{member.job}/{member.task} cannot listen on port {port}: {error.strerror}",
            hint=f"`ss -anp sport = :{port}` shows what holds it. "
            "For a command that does not listen, pass --no-check-port.",
        ) from error
