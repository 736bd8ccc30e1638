"""Faults, repairs, reboots, jumps of the clock and drains in any order, against a simple model."""

import random

import pytest
from msgspec.structs import replace

from nodeagent.health.evaluate import Observations, evaluate

BOOT_CHECK, CHECKS = "burn-in", ("burn-in", "fans")
CHIP = "0000:00:05.0"


class Life:
    def __init__(self, node, choices):
        self.node, self.choices = node, choices
        node.add_tpus(2)
        (self.port,) = node.add_ports(1)
        node.configure(boot_checks=(BOOT_CHECK,))
        for name in CHECKS:
            node.add_check(name, f"[ ! -e {node.root}/broken-{name} ] || exit 2")
        self.offer = node.offer()
        self.broken, self.failed = set(), set()
        self.burnt_in, self.drained, self.seconds = False, None, 0
        self.chip = self.chip_expected = self.link = self.link_expected = True

    def break_or_repair(self):
        self.broken ^= {name := self.choices.choice(CHECKS)}
        flag = self.node.root / f"broken-{name}"
        flag.touch() if name in self.broken else flag.unlink()

    def run_checks(self):
        self.node.run()
        ran = set(CHECKS) - {BOOT_CHECK} if self.burnt_in else set(CHECKS)
        self.failed = self.failed - ran | ran & self.broken
        self.burnt_in |= BOOT_CHECK not in self.broken

    def reboot(self):
        self.node.reboot()
        self.burnt_in = False

    def reboot_with_or_without_a_chip(self):
        self.chip = not self.chip
        if self.chip:
            self.node.add_function(CHIP, "1ae0:0063", "ff00", "vfio-pci")
        else:
            self.node.remove_function(CHIP)
        self.chip_expected |= self.chip
        self.reboot()

    def pull_or_plug_the_cable(self):
        self.link = not self.link
        self.node.write(self.port, state="4: ACTIVE" if self.link else "1: DOWN")
        self.link_expected |= self.link
        self.seconds = 13 * 3600  # Or it would count as flapping.

    def let_a_month_pass(self):
        self.seconds = 30 * 24 * 3600

    def drain_or_undrain(self):
        self.drained = None if self.drained else "repairs"

    def clear_faults(self):
        self.node.clear()
        self.failed, self.chip_expected, self.link_expected = set(), self.chip, self.link

    def check(self):
        node = self.node
        node.inventory = node.scan()
        node.look(after=self.seconds)
        seen = Observations(checked=node.conditions)
        fitness = evaluate(seen, self.offer, node.settings.accelerators)
        whole = self.chip == self.chip_expected and self.link == self.link_expected
        due = self.burnt_in and whole and not self.failed and not self.drained
        assert replace(fitness, drained=self.drained).fit == due, (vars(self), node.conditions)
        self.seconds = 1
        return due


@pytest.mark.parametrize("seed", range(6))
def test_a_node_is_fit_exactly_while_no_failure_is_open(node, seed):
    life = Life(node, random.Random(seed))
    toggles = [life.break_or_repair, life.reboot_with_or_without_a_chip]
    toggles += [life.pull_or_plug_the_cable, life.drain_or_undrain]
    steps = [*toggles, life.reboot, life.let_a_month_pass, life.clear_faults]
    verdicts = {life.check()}
    for step in [life.run_checks, *life.choices.choices([*steps, *[life.run_checks] * 3], k=60)]:
        step()
        verdicts.add(life.check())
    assert verdicts == {True, False}
