"""Tells from sysfs whether a disk is reached over a network.

The model cannot tell: a drive behind a fabric may show its own model and serial.
"""

import re
from pathlib import Path

from nodeagent.disks.facts import BlockDevice

NETWORK_DRIVERS = {
    "nbd": "NBD",
    "rbd": "Ceph RBD",
    "drbd": "DRBD",
    "rnbd": "RNBD",
    "etherd": "ATA over Ethernet",
}
# A SCSI host that is in one of these classes of /sys/class uses that transport.
NETWORK_HOST_CLASSES = {"iscsi_host": "iSCSI", "fc_host": "Fibre Channel", "srp_host": "SRP"}


def network_transport(device: BlockDevice) -> str | None:
    """The name of the network transport that reaches this disk, or None for a local one."""
    sys_root, _, place = device.sys_path.rpartition("/devices/")
    name = Path(place).name
    for prefix, transport in NETWORK_DRIVERS.items():
        if name.startswith(prefix):
            return transport
    for host in re.findall(r"/(host\d+)(?=/)", place):
        for kind, transport in NETWORK_HOST_CLASSES.items():
            if Path(f"{sys_root}/class", kind, host).exists():
                return transport
    return _nvme_fabric(Path(device.sys_path).parent) if name.startswith("nvme") else None


def _nvme_fabric(parent: Path) -> str | None:
    """`parent` is the controller or, under native multipath, a subsystem that links to several."""
    files = [*parent.glob("transport"), *parent.glob("nvme*/transport")]
    transports = {file.read_bytes().decode(errors="replace").strip() for file in files}
    if remote := transports - {"pcie"}:
        return f"NVMe over {'/'.join(sorted(remote))}"
    # Only a fabric's namespace outlives the last of its controllers.
    return "NVMe over Fabrics" if parent.name.startswith("nvme-subsys") and not files else None
