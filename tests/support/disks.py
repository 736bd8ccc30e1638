"""Ways to look at, and interfere with, the disks of a sandbox."""

import hashlib
import os
import random
import struct
import time

from lab.sandbox import BY_ID, MIB
from nodeagent.disks.probe.blank_check import end_samples, middle_samples

STATE = "/var/lib/nodeagent"
AWS = "nvme-Amazon_EC2_NVMe_Instance_Storage_"
LEDGER = f"{STATE}/disks.json"


def digest(disk):
    """A hash of every byte of a disk. Holes in its image count as the zeros that they read as."""
    os.fsync(disk.keeper)
    hashed = hashlib.sha256()
    with disk.image.open("rb") as image:
        for offset in range(0, disk.image.stat().st_size, MIB):
            if (block := os.pread(image.fileno(), MIB, offset)) != bytes(len(block)):
                hashed.update(offset.to_bytes(8) + block)
    return hashed.hexdigest()


def put(disk, data, offset=0):
    """Write through the device. A negative offset counts from the end."""
    with open(disk.device, "r+b") as device:  # noqa: PTH123
        device.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        device.write(data)
        device.flush()
        os.fsync(device.fileno())


def noise(size, seed):
    """Pairs of an offset and random bytes, for each place that the blank test reads."""
    seeded = random.Random(seed)
    return [(at, seeded.randbytes(n)) for at, n in (*middle_samples(size), *end_samples(size))]


def add_noisy_disk(node, serial, size=32 * MIB, also=()):
    """A new disk as AWS gives them: it reads as noise, and nothing has written to it."""
    image = node.folder / f"noise-{time.monotonic_ns()}.img"
    with image.open("wb") as file:
        file.truncate(size)
        for offset, data in (*noise(size, f"{serial} {len(list(node.folder.iterdir()))}"), *also):
            os.pwrite(file.fileno(), data, offset % size)
    return node.add_disk(f"{AWS}{serial}", image=image, unwritten=True)


def fill_with_ciphertext(disk):
    put(disk, random.Random(disk.links[0]).randbytes(disk.image.stat().st_size))


def reboot_with_counts_cleared(node):
    """Reboot, and have the kernel forget the writes to each disk, as a real one does."""
    node.reboot()
    for disk in list(node.disks):
        os.fsync(disk.keeper)
        node.remove_disk(disk)
        node.add_disk(*disk.links, image=disk.image, unwritten=True)


def make_raid_member(disk, name="other:scratch", array=1):
    """This kernel may lack md, so write the version 1.2 superblock that mdadm would."""
    block = struct.pack("<4I16s32s", 0xA92B4EFC, 1, 0, 0, bytes([array] * 16), name.encode())
    block = block.ljust(144, b"\0") + struct.pack("<Q", 8)
    total = sum(struct.unpack("<64I", block.ljust(256, b"\0")))
    checksum = (total & 0xFFFFFFFF) + (total >> 32)
    put(disk, block.ljust(216, b"\0") + struct.pack("<I", checksum), 4096)


def exchange_links(node, first, second):
    """Give two disks each other's links, now and in later boots."""
    first.links, second.links = second.links, first.links
    for disk in (first, second):
        for name in disk.links:
            node.path(f"{BY_ID}/{name}").unlink()
            node.path(f"{BY_ID}/{name}").symlink_to(os.path.relpath(disk.device, BY_ID))


def mounts(node):
    """The block devices that are mounted, as sorted (target, source) pairs."""
    lines = node.shell("findmnt --raw --noheadings --nofsroot --output TARGET,SOURCE").splitlines()
    pairs = (tuple(line.split(" ")) for line in lines)
    return sorted(pair for pair in pairs if pair[0] != "/" and pair[1].startswith("/dev/"))


def outcomes(report):
    return {disk["index"]: disk["outcome"] for disk in report["disks"]}


def codes(report, index):
    (disk,) = (disk for disk in report["disks"] if disk["index"] == index)
    return [reason["code"] for reason in disk["reasons"]]


def wrap(node, program, script):
    """Put a script in front of a program, which it can run as `real`. Returns the environment."""
    real = node.shell(f"command -v {program}").strip()
    node.write(f"/run/wrappers/{program}", f'#!/bin/bash\nreal() {{ {real} "$@"; }}\n{script}\n')
    node.path(f"/run/wrappers/{program}").chmod(0o755)
    return {"PATH": f"/run/wrappers:{node.shell('echo $PATH').strip()}"}


def wait_for_file(node, path):
    deadline = time.monotonic() + 60
    while not node.path(path).exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.02)


def hold(node, script, *wrapper):
    """Leave a `sleep` running with whatever this shell script opened."""
    marker = f"/run/held-{time.monotonic_ns()}"
    process = node.start(*wrapper, "bash", "-euc", f"{script}; touch {marker}; exec sleep 600")
    wait_for_file(node, marker)
    return process
