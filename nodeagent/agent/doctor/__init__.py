"""`doctor`: checks what commonly goes wrong, changes nothing, and gives a remedy for each fault."""

import functools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from nodeagent.agent.describe import Description
from nodeagent.agent.doctor import cluster, disks, health, kubernetes, machine
from nodeagent.agent.doctor.results import problem
from nodeagent.agent.observe import observe
from nodeagent.agent.pod import in_pod
from nodeagent.errors import NodeAgentError
from nodeagent.model.condition import Condition
from nodeagent.settings import Settings

Check = Callable[[Settings], Iterator[Condition]]


def examine(settings: Settings, *, here: bool) -> list[Condition]:
    """The subject of each result is the name of its check.

    Of a node that is not `here`, only the record can be checked.
    """
    look = functools.cache(functools.partial(observe, settings))

    def of_machine(check: Callable[[Description], Iterator[Condition]]) -> Check:
        def run(_: Settings) -> Iterator[Condition]:
            yield from check(look())

        return run

    member = cluster.MemberChecks()
    checks: dict[str, Check] = {
        "tools": disks.tools,
        "udev links": disks.udev_links,
        "mounts": disks.mounts,
        "mount namespace": disks.mount_namespace,
        "driver": of_machine(machine.driver),
        "health": of_machine(health.conditions),
        "permissions": machine.permissions,
        "certificates": cluster.certificates,
        **kubernetes.checks(settings),
        "registry": member.registry,
        "address": member.address,
        "port": member.port,
    }
    if in_pod():
        del checks["mount namespace"]
        checks["pod"] = kubernetes.pod_view
    if not here:
        other = cluster.RecordChecks()
        checks = {
            "certificates": cluster.certificates,
            "registry": other.registry,
            "health": other.health,
        }
    # What stops several checks, such as a damaged file, is one finding.
    found: dict[str, Condition] = {}
    for name, check in checks.items():
        for result in _contained(check(settings)):
            found.setdefault(result.message, replace(result, subject=name))
    return list(found.values())


def _contained(results: Iterator[Condition]) -> Iterator[Condition]:
    """An error is one more finding, and stops no other check."""
    try:
        yield from results
    except NodeAgentError as error:
        yield problem(error.message, error.hint or "Fix that, and run `nodeagent doctor` again.")
    except OSError as error:
        yield problem(str(error), "Check that it exists and that this user may read it.")
