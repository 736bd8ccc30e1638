"""Made-up members, which join real registries through the product's code."""

import contextlib
import itertools

from lab.network import eventually
from nodeagent.model.condition import Condition
from nodeagent.model.device import Device
from nodeagent.model.disk import Disk
from nodeagent.model.node import Advertisement
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import ConflictError, JobFullError
from nodeagent.settings import Settings
from nodeagent.settings.cluster import NodeSettings, RegistrySettings

CLUSTER_NUMBERS = itertools.count()
CPU = Advertisement(devices=(Device("CPU", 0),))
EIGHT_GPUS = Advertisement(
    devices=(
        Device("CPU", 0),
        *(
            Device(
                "GPU",
                ordinal,
                vendor="nvidia",
                model="NVIDIA H100 80GB HBM3",
                uuid=f"GPU-{ordinal:08x}-0000-4000-8000-000000000000",
                pci_address=f"0000:{ordinal + 4:02x}:00.0",
                numa_node=ordinal // 4,
                memory_bytes=80 * 2**30,
                compute_capability="9.0",
                health="healthy",
            )
            for ordinal in range(8)
        ),
    ),
    disks=tuple(Disk(n, "filesystem", f"/mnt/disks/ssd{n}", "ready", 375 * 2**30) for n in (0, 1)),
    scratch_dirs=("/mnt/disks/ssd0", "/mnt/disks/ssd1"),
)
_NO_GPUS = Condition("too_few", "0 of 8 GPUs", "degraded")
SHORT = Advertisement(reasons=(_NO_GPUS,), conditions=(_NO_GPUS,))
UNHEALTHY = Advertisement(
    conditions=(Condition("xid", "Xid 48", "unhealthy", "0000:04:00.0", 1.0),)
)
DEGRADED = Advertisement(conditions=(Condition("slow", "at 8 of 16 lanes", "degraded", "mlx5_0"),))


def beat(*heartbeats):
    return [heartbeat.beat(CPU) for heartbeat in heartbeats]


def settings_for(url, name="observer", *, registry=None, **node):
    """By default a node's address is <name>.test:2222, which nothing ever connects to."""
    return Settings(
        node=NodeSettings(name=name, **{"address": f"{name}.test:2222"} | node),
        registry=RegistrySettings(url=url, **registry or {}),
    )


class Cluster(contextlib.ExitStack):
    """Acts for any node of one cluster."""

    def __init__(self, url, **options):
        super().__init__()
        self.url = url
        self.options = {"cluster": f"c{next(CLUSTER_NUMBERS)}", "timeout": 60} | options
        self.registry = self.enter_context(open_registry(self.settings("observer")))

    def settings(self, name, ttl=60, **node):
        return settings_for(self.url, name, registry=self.options | {"ttl": ttl}, **node)

    def join(self, name, advertisement=CPU, **node):
        settings = self.settings(name, **node)
        with open_registry(settings) as registry:
            return registry.join(settings, advertisement)

    def check(self, name, **node):
        self.registry.check_join(self.settings(name, **node))

    def heartbeat(self, name, **node):
        settings = self.settings(name, **node)
        return self.enter_context(open_registry(settings)).heartbeat(settings)

    def serve(self, name, **node):
        """A heartbeat that has beaten once. Left alone, it is a machine that has died."""
        heartbeat = self.heartbeat(name, **node)
        heartbeat.beat(CPU)
        return heartbeat

    def tasks(self):
        return {member.node: member.task for member in self.registry.membership().members}

    def spares(self):
        return [spare.node for spare in self.registry.membership().spares]

    def wait_until_replaceable(self, name, **node):
        def replaceable():
            with contextlib.suppress(ConflictError, JobFullError):
                self.check("any-newcomer", **node)
                return True

        eventually(lambda: self.state(name) == "down" and replaceable())

    def state(self, name):
        return self.registry.member(name).state
