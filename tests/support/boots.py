"""Boots of a guest whose disk unit is as shipped."""

import hashlib

from tests.support.disks import LEDGER

UNIT = "nodeagent-ssds.service"
ARRAY = "/mnt/disks/array"


def boot(node, status=0):
    node.boot()
    unit = node.unit(UNIT)
    assert (unit["ExecMainCode"], unit["ExecMainStatus"]) == ("1", str(status)), node.journal()


def reboot_with_disks_reordered(node, status=0):
    node.shut_down()
    node.disks.reverse()
    boot(node, status)


def stop_and_start(node):
    """Every disk comes back blank, and on AWS under a new serial."""
    node.shut_down()
    for disk in list(node.disks):
        node.replace_disk(disk, disk.serial.replace("AWS1", "AWS2"))
    boot(node)


def cut_power_in(node, program, afterwards=":"):
    """Boot, and pull the plug once this program has run and the script has undone part of it."""
    wrapper = node.before_first_boot(f"/usr/local/sbin/{program}")
    wrapper.write_text(
        f'#!/bin/bash\n[[ -e /cut || $1 == --[edi]* ]] && exec /usr/sbin/{program} "$@"\n'
        f'/usr/sbin/{program} "$@"; {afterwards}\n'
        "touch /cut; sync /cut /; touch /run/cut; sleep 600\n"
    )
    wrapper.chmod(0o755)
    node.boot(wait=False)
    node.wait_until("test -e /run/cut", timeout=400)
    assert "_intent" in node.shell(f"cat {LEDGER}")
    node.cut_power()


def digest(disk):
    with disk.image.open("rb") as image:
        return hashlib.file_digest(image, "sha256").digest()
