"""`doctor`: checks what commonly goes wrong, changes nothing, and gives a remedy for each fault."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from nodeagent.agent.doctor import cluster, machine
from nodeagent.agent.doctor.check import Result, Verdict, problem
from nodeagent.errors import NodeAgentError
from nodeagent.settings import Settings


class Check(Struct, frozen=True):
    name: str
    result: Result
    message: str
    remedy: str | None


def examine(settings: Settings) -> list[Check]:
    member = cluster.MemberChecks()
    checks: dict[str, Callable[[Settings], Iterator[Verdict]]] = {
        "tools": machine.tools,
        "udev links": machine.udev_links,
        "mounts": machine.mounts,
        "mount namespace": machine.mount_namespace,
        "driver": machine.driver,
        "permissions": machine.permissions,
        "certificates": cluster.certificates,
        "registry": member.registry,
        "address": member.address,
        "port": member.port,
    }
    # What stops several checks, such as a damaged file, is one finding.
    found: dict[str, Check] = {}
    for name, check in checks.items():
        for verdict in _contained(check(settings)):
            found.setdefault(
                verdict.message, Check(name, verdict.result, verdict.message, verdict.remedy)
            )
    return list(found.values())


def _contained(verdicts: Iterator[Verdict]) -> Iterator[Verdict]:
    """An error is one more finding, and stops no other check."""
    try:
        yield from verdicts
    except NodeAgentError as error:
        yield problem(error.message, error.hint or "Mend that, and run `nodeagent doctor` again.")
    except OSError as error:
        yield problem(str(error), "Check that it exists and that this user may read it.")
