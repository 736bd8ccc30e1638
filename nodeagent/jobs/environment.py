"""The whole environment of a job."""

import re
from collections.abc import Mapping

from nodeagent.accelerators import masks
from nodeagent.accelerators.masks import HIP, ROCR
from nodeagent.config import Config
from nodeagent.errors import NodeAgentError
from nodeagent.jobs import network
from nodeagent.jobs import run_variables as run
from nodeagent.jobs.frameworks import FRAMEWORKS
from nodeagent.jobs.frameworks.framework import Launch, LaunchContext, Slot, Variables
from nodeagent.jobs.task_view import TaskView
from nodeagent.model.node import Member
from nodeagent.registry.connect import registry_url

ALONE = Slot()
# These would send torchrun, or a program under it, to another job's rendezvous.
OF_AN_OUTER_LAUNCHER = re.compile(
    r"PET_(RDZV_(ENDPOINT|ID|CONF)|STANDALONE)|TORCHELASTIC_(RUN_ID|USE_AGENT_STORE|RESTART_COUNT)"
    r"|ROLE_(RANK|WORLD_SIZE)|GROUP_WORLD_SIZE"
)


def job_environment(
    framework: str, view: TaskView, config: Config, environ: Mapping[str, str], slot: Slot = ALONE
) -> Launch:
    me, settings = view.me, config.settings
    _check_record(me)
    host, interface = network.local_end(me.address, settings)
    launch = FRAMEWORKS[framework].launch(view, LaunchContext(environ, interface, slot))
    peers = (member.address for member in view.membership.members)
    routes = network.nccl_interface(interface, environ) | network.proxy_exemptions(peers, environ)
    mask = me.advertisement.mask
    masking: Variables = {**mask, **dict.fromkeys(masks.conflicting_variables(mask))}
    if ROCR in mask:
        # Ray refuses the one without the other. HIP counts within what ROCr has left.
        masking[HIP] = ",".join(map(str, range(view.count("GPU"))))
    ours: Variables = {
        run.NODE: me.node,
        run.CLUSTER: view.membership.cluster,
        run.REGISTRY: str(registry_url(settings)),
        run.CONFIG: str(config.file.absolute()) if config.file else "",
        run.GENERATION: str(view.membership.generation),
        run.JOB: me.job,
        run.TASK: str(me.task),
        run.HOST: host,
        run.SCRATCH_DIRS: ":".join(me.advertisement.scratch_dirs),
    }
    overruled = tuple(
        f"the inherited {name}={environ[name]} gives way to the mask for the advertised devices"
        for name, value in masking.items()
        if name in environ and environ[name] != value
    )
    outer = sorted(name for name in environ if OF_AN_OUTER_LAUNCHER.fullmatch(name))
    if outer:
        overruled += (f"left out {', '.join(outer)}, which another launcher seems to have set",)
    variables = dict.fromkeys(outer) | masking | launch.variables | routes | ours
    return Launch(variables, launch.listens, launch.warnings + overruled)


def applied(variables: Variables, environ: Mapping[str, str]) -> dict[str, str]:
    merged = {**environ, **variables}
    return {name: value for name, value in merged.items() if value is not None}


def _check_record(member: Member) -> None:
    """Whoever can write to the registry must not get to set LD_PRELOAD, or to steer a terminal."""
    offer = member.advertisement
    strange = [name for name in offer.mask if name not in masks.VARIABLES] + [
        value for value in (*offer.mask.values(), *offer.scratch_dirs) if not value.isprintable()
    ]
    if strange:
        raise NodeAgentError(
            f"the record of {member.node} holds {strange[0]!r:.200}, "
            "which belongs in neither a device mask nor a scratch directory",
            hint="`nodeagent up`, or a restart of the service, writes the record afresh.",
        )
