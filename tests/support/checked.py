"""A made-up machine under the health checks, in this process and with a clock of its own."""

import re
import shutil
import time

from lab.machines import Machine
from nodeagent.disks.status import Storage
from nodeagent.hardware.kernel_log import KernelMessage
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.health.checks.slow import run_slow_checks
from nodeagent.model.accelerator import Inventory
from nodeagent.model.disk import Disk
from nodeagent.settings import Settings
from nodeagent.settings.health import HealthSettings


class Checked(Machine):
    def __init__(self, root):
        super().__init__(root)
        self.storage = Storage()
        self.inventory = Inventory()
        self._skipped = 0
        self._records = 0
        self.configure()

    def configure(self, **settings):
        """Like a restart of the daemon, this leaves the checks only what they have saved."""
        self.settings = Settings(health=HealthSettings(**settings))
        self.checks = self.another_process()

    def reboot(self):
        shutil.rmtree(self.root / "run/nodeagent", ignore_errors=True)
        self.checks = self.another_process()

    def another_process(self):
        return MachineChecks(self.settings, str(self.root), self._now)

    def _now(self):
        return time.monotonic() + self._skipped

    def look(self, after=20):
        """Each condition as "health code subject", so many seconds after the last look."""
        self._skipped += after
        self.conditions = self.checks.look(self.storage, self.inventory)
        assert all(each.remedy for each in self.conditions)
        return [f"{each.health} {each.code} {each.subject}" for each in self.conditions]

    def run(self, **options):
        self._skipped = 0
        run_slow_checks(self.settings, self.storage, str(self.root), **options)
        return self.look(after=0)

    def clear(self):
        return [each.code for each in self.another_process().forget(self.storage, self.inventory)]

    def log(self, *messages, sequence=None):
        pattern, take = self.checks.kernel_log.subscriber
        for message in messages:
            self._records += 1
            if re.match(pattern, message):
                take([KernelMessage(sequence or self._records, 0, message)])

    def add_ports(self, count, **options):
        """Called mlx5_0 and so on, at 0000:20:00.0 and so on. Returns their folders."""
        for number in range(count):
            self.add_rdma_port(f"mlx5_{number}", f"0000:{0x20 + number:02x}:00.0", **options)
        return [self.root / f"sys/class/infiniband/mlx5_{n}/ports/1" for n in range(count)]

    def add_disks(self, *names, role="filesystem"):
        disks = (Disk(n, role, f"/mnt/disks/ssd{n}", "ready") for n in range(len(names)))
        devices = {index: f"/dev/{name}" for index, name in enumerate(names)}
        self.storage = Storage(tuple(disks), devices=devices)

    def add_check(self, name, script, mode=0o755):
        path = self.write("etc/nodeagent/checks.d") / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(mode)
        return path
