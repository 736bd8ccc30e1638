"""Whatever happens to names, settings and saved state, a disk that holds data is not written over.

Each seed is a history of faults on real loop disks, with a run of `mount-ssds` after each few.
"""

import itertools
import random
import shutil

import pytest

from lab import release
from lab.sandbox import MIB
from tests.support.disks import (
    STATE,
    add_noisy_disk,
    digest,
    exchange_links,
    fill_with_ciphertext,
    hold,
    mounts,
    put,
    reboot_with_counts_cleared,
)

SIZE = 96 * MIB
ROUNDS = 7
RULES = ("ata-*", "wwn-*", "*-disk-*")
SEEDS = range(3)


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


class CloudHistory:
    """An AWS machine with a bound directory, whose users also take disks for themselves."""

    BOUND = "/var/lib/app/file"

    def __init__(self, sandbox, seed, command):
        self.node, self.command, self.random = sandbox, command, random.Random(seed)
        self.serials = (f"AWS{number:03}" for number in itertools.count())
        sandbox.configure('[disks]\nbind = ["/var/lib/app"]')
        sandbox.write(self.BOUND, "original")
        self.event_stop_and_start()

    def play(self):
        events = [name for name in dir(self) if name.startswith("event_")]
        self.run()
        for name in self.random.sample(events, len(events)):
            getattr(self, name)()
            self.run()

    def run(self):
        node = self.node
        node.run(self.command, "mount-ssds", status=None if self.theirs else 0)
        targets = dict(mounts(node))
        for index, disk in enumerate(node.disks):
            file = f"/mnt/disks/ssd{index}/file"
            if index in self.theirs:
                assert digest(disk) == self.theirs[index], "data was written over"
                continue
            assert targets.get(f"/mnt/disks/ssd{index}") == disk.device, "a new disk was refused"
            if index not in self.files:
                node.write(file, self.files.setdefault(index, self.random.randbytes(8).hex()))
            assert node.path(file).read_text() == self.files[index], "a file was lost"
        shown = node.run("cat", self.BOUND, status=None).stdout
        assert shown == self.bound, "the directory went back in time"
        self.bound = self.random.randbytes(8).hex()
        node.write(self.BOUND, self.bound)

    def wipe_one(self):
        """The first disk holds the directory, and stays."""
        index = self.random.choice([it for it in (1, 2, 3) if it not in self.theirs] or [1])
        self.node.run(self.command, "wipe-ssds", index, "--yes")
        self.files.pop(index, None)
        self.theirs.pop(index, None)
        return index, self.node.disks[index]

    def event_wipe(self):
        self.wipe_one()

    def event_ciphertext(self):
        index, disk = self.wipe_one()
        fill_with_ciphertext(disk)
        self.theirs[index] = digest(disk)
        self.event_reboot()

    def event_foreign_filesystem(self):
        index, disk = self.wipe_one()
        self.node.run("mkfs.ext4", "-q", disk.device)
        self.theirs[index] = digest(disk)

    def event_writer(self):
        index, disk = self.wipe_one()
        put(disk, b"rows", 8 * MIB)
        self.theirs[index] = digest(disk)
        self.node.shell(f"cp -a {disk.device} /run/volume")
        hold(self.node, "exec 3<>/run/volume")
        self.run()
        self.event_reboot()

    def event_job_empties_scratch(self):
        self.node.shell("find /mnt/disks/ssd0 -mindepth 1 -delete")
        del self.files[0]

    def event_lost_state(self):
        shutil.rmtree(self.node.path(STATE))
        self.event_reboot()

    def event_reboot(self):
        reboot_with_counts_cleared(self.node)

    def event_stop_and_start(self):
        self.node.reboot()
        for disk in list(self.node.disks):
            self.node.remove_disk(disk)
        for serial in itertools.islice(self.serials, 4):
            add_noisy_disk(self.node, serial)
        self.files, self.theirs, self.bound = {}, {}, "original"


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_in_a_cloud_costs_a_byte_or_a_new_disk(sandbox, seed):
    CloudHistory(sandbox, seed, "nodeagent").play()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_costs_a_byte(sandbox, seed):
    History(sandbox, seed, "nodeagent").play()


def test_such_a_history_finds_the_faults_of_the_last_release(sandbox):
    with pytest.raises(AssertionError, match=r"written over|went back in time"):
        CloudHistory(sandbox, SEEDS[0], release.command(release.LAST)).play()
