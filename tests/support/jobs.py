"""Clusters of made-up members, as values or in a real SQLite registry, for what jobs are told."""

import contextlib

from lab.network import entered
from nodeagent import config
from nodeagent.jobs.task_view import TaskView
from nodeagent.model.device import Device
from nodeagent.model.node import Advertisement, Member, Membership
from nodeagent.registry.connect import open_registry
from nodeagent.registry.kv.store import Write


def with_gpus(count, **fields):
    """What a node with this many NVIDIA GPUs advertises."""
    gpus = [
        Device("GPU", i, "nvidia", "Tesla T4", f"GPU-{i}abc", f"0000:0{i}:00.0", 0, 2**34, "7.5")
        for i in range(count)
    ]
    mask = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)} if gpus else {}
    return Advertisement(**{"devices": (Device("CPU", 0), *gpus), "mask": mask} | fields)


def member(job, task, **fields):
    name = f"{job}{task}"
    usual = {"address": f"{name}.example:2222", "advertisement": with_gpus(0)}
    return Member(name, job, task, **usual | fields)


def view(me, *others, bad_records=()):
    members = tuple(sorted((me, *others), key=lambda each: (each.job, each.task)))
    return TaskView(Membership("default", 7, members, bad_records), me)


class StoredCluster:
    """Members are added from this process, which is quicker than `up` and needs no hardware."""

    def __init__(self, folder):
        self.path = folder / "registry.db"
        self.url = f"sqlite://{self.path}"
        self._network = contextlib.nullcontext
        self.config = folder / "cluster.toml"
        self.config.write_text(f'[registry]\nurl = "{self.url}"\n')

    def add(self, node, job="worker", task=None, advertisement=None, down=False, address=None):
        flags = {"node.name": node, "node.job": job, "node.task": task}
        flags["node.address"] = address or f"{node}.example"
        settings = config.load(self.config, flags, {}).settings
        with self._network(), open_registry(settings) as registry:
            if down:
                heartbeat = registry.heartbeat(settings)
                heartbeat.beat(advertisement or with_gpus(0))
                heartbeat.stop()
            else:
                registry.join(settings, advertisement or with_gpus(0))

    def damage(self, node):
        with open_registry(config.load(self.config, {}, {}).settings) as registry:
            registry.space.store.transact([], [Write(registry.space.keys.record(node), b"{")])

    def install(self, sandbox):
        sandbox.configure(self.config.read_text())
        self._network = lambda: entered(sandbox)
        return self
