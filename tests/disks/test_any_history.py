"""Whatever happens to names, settings and saved state, a disk that holds data is not written over.

Each seed is a history of faults on real loop disks, with a run of `mount-ssds` after each few.
"""

import random
import shutil

import pytest

from lab import release
from lab.sandbox import MIB
from tests.support.disks import STATE, digest, exchange_links, mounts, put

SIZE = 96 * MIB
ROUNDS = 7
RULES = ("ata-*", "wwn-*", "*-disk-*")
SEEDS = range(5)


class History:
    def __init__(self, sandbox, seed, command):
        self.node, self.command, self.random = sandbox, command, random.Random(seed)
        self.names = [(f"ata-disk-{n}", f"wwn-disk-{9 - n}") for n in range(4)]
        self.disks = [sandbox.add_disk(*links, size=SIZE) for links in self.names]
        self.block, self.rule = 2, RULES[0]
        self.raw_data = {}  # The digest of each disk whose bytes must never change again.
        self.files = {}  # What the filesystem on each disk holds.
        self.states = []

    def play(self):
        faults = [getattr(self, name) for name in dir(self) if name.startswith("fault_")]
        for round_number in range(ROUNDS):
            self.run_beside_a_blank_disk(round_number)
            self.use_disks()
            saved = self.node.folder / f"state{round_number}"
            self.states.append(shutil.copytree(self.node.path(STATE), saved))
            self.node.reboot()
            for fault in self.random.sample(faults, 2):
                fault()

    def run_beside_a_blank_disk(self, round_number):
        node = self.node
        blank = node.add_disk(f"google-local-ssd-{20 + round_number}", size=32 * MIB)
        node.configure(f'[disks]\nblock = {self.block}\nmatch = [{{ by_id = "{self.rule}" }}]')
        assert node.run(self.command, "mount-ssds", status=None).returncode in (0, 65)
        targets = {source: target for target, source in mounts(node)}
        assert blank.device in targets, "the blank disk did not come up"
        node.run("umount", blank.device)
        node.remove_disk(blank)

        handed_out = node.shell("realpath -qe /dev/disk/nodeagent/* || true").split()
        for disk in self.disks:
            if disk.device in self.raw_data:
                assert digest(disk) == self.raw_data[disk.device], "data was written over"
            elif disk.device in self.files:
                assert disk.device not in handed_out, "a filesystem was handed out raw"
                found = f"{targets[disk.device]}/file" if disk.device in targets else disk.device
                kept = node.run("grep", "-qa", self.files[disk.device], found, status=None)
                assert kept.returncode == 0, "data was written over"
        self.targets, self.handed_out = targets, handed_out

    def use_disks(self):
        for disk in self.disks:
            if disk.device in self.raw_data | self.files or self.random.random() < 0.2:
                continue
            if disk.device in self.targets:
                self.files[disk.device] = token = self.random.randbytes(16).hex()
                self.node.write(f"{self.targets[disk.device]}/file", token)
            elif disk.device in self.handed_out:
                early = self.random.random() < 0.5
                length, end = (MIB, 64 * MIB) if early else (SIZE // 256, SIZE - MIB)
                put(disk, self.random.randbytes(length), self.random.randrange(MIB, end - length))
                self.raw_data[disk.device] = digest(disk)

    def fault_exchanged_links(self):
        exchange_links(self.node, *self.random.sample(self.disks, 2))

    def fault_missing_link(self):
        disk = self.random.choice(self.disks)
        lost = {link for links in self.names for link in links}
        lost -= {link for each in self.disks for link in each.links}
        disk.links = (*disk.links[1:], *sorted(lost))
        self.node.reboot()

    def fault_changed_rule(self):
        self.rule = self.random.choice(RULES)

    def fault_changed_block(self):
        self.block = self.random.randrange(4)

    def fault_lost_state(self):
        shutil.rmtree(self.node.path(STATE), ignore_errors=True)

    def fault_stale_state(self):
        self.fault_lost_state()
        shutil.copytree(self.random.choice(self.states), self.node.path(STATE))

    def fault_foreign_state(self):
        self.fault_stale_state()
        self.node.write("/etc/machine-id", self.random.randbytes(16).hex())

    def fault_zeroed_ends(self):
        disk = self.random.choice(self.disks)
        for offset in self.random.choice([(0,), (0, -MIB)]):
            put(disk, bytes(MIB), offset)
        if disk.device in self.raw_data | self.files:
            self.files.pop(disk.device, None)
            self.raw_data[disk.device] = digest(disk)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_costs_a_byte(sandbox, seed):
    History(sandbox, seed, "nodeagent").play()


def test_the_last_release_did_not_survive_such_a_history(sandbox):
    with pytest.raises(AssertionError, match=r"written over|handed out raw"):
        History(sandbox, SEEDS[0], release.command(release.FIRST)).play()
