import pytest

from nodeagent.hardware.locality import Locality, locality
from nodeagent.hardware.topology import AttachedSsd, Nearest, Neighbours, survey

ROOT_PORT, SWITCH = "0000:00:01.0", "0000:01:00.0"


def add_ssd(machine, index, address, **place):
    function = machine.add_function(address, "144d:a80a", "0108", "nvme", **place)
    block = machine.write(function / f"nvme/nvme{index}/nvme{index}n1")
    return AttachedSsd(index, f"/dev/nvme{index}n1", 2**30, f"/{block.relative_to(machine.root)}")


def test_a_disk_is_located_by_its_controller(machine):
    ssd = add_ssd(machine, 0, "0000:02:00.0", numa_node=1, bridges=[ROOT_PORT, SWITCH])
    assert locality(ssd.sys_path, machine.source()) == Locality(
        1, "8-15", "0000:02:00.0", ("pci0000:00", ROOT_PORT, SWITCH)
    )
    assert locality("/sys/devices/virtual/block/loop0", machine.source()) == Locality()


@pytest.mark.parametrize(
    ("mask", "cpus"), [("00000001,80000f05", "0,2,8-11,31-32"), ("0", None), ("zz", None)]
)
def test_cpus_come_from_the_mask_where_there_is_no_list(machine, mask, cpus):
    ssd = add_ssd(machine, 0, "0000:02:00.0", numa_node=-1, local_cpus=mask)
    (machine.function("0000:02:00.0") / "local_cpulist").unlink()
    assert locality(ssd.sys_path, machine.source())[:2] == (None, cpus)


def test_the_nearest_devices_share_the_most_with_a_gpu(machine):
    machine.add_amd_gpu("0000:02:00.0", bridges=[ROOT_PORT, SWITCH])
    machine.add_amd_gpu("0000:80:00.0", numa_node=1)
    ssds = [
        add_ssd(machine, 0, "0000:03:00.0", bridges=[ROOT_PORT, SWITCH]),
        add_ssd(machine, 1, "0000:00:05.0"),
        add_ssd(machine, 2, "0000:c0:00.0", numa_node=1),
        add_ssd(machine, 3, "0000:c1:00.0", numa_node=1),
    ]
    machine.add_rdma_port("mlx5_0", "0000:00:06.0")
    assert list(survey(machine.source(), machine.scan(), ssds).nearest.values()) == [
        Neighbours(Nearest(("ssd0",), "PCI switch"), Nearest(("mlx5_0:1",), "host bridge")),
        Neighbours(Nearest(("ssd2", "ssd3"), "NUMA node"), Nearest(("mlx5_0:1",), "machine")),
    ]


def test_a_flat_virtual_bus_does_not_join_numa_nodes(machine):
    machine.add_amd_gpu("0000:00:04.0", numa_node=1)
    ssds = [add_ssd(machine, 0, "0000:00:05.0", numa_node=0)]
    (near,) = survey(machine.source(), machine.scan(), ssds).nearest.values()
    assert near == Neighbours(Nearest(("ssd0",), "machine"), None)


def test_ports_show_their_kind_and_state(machine):
    machine.add_rdma_port("mlx5_10", "0000:01:00.0", state="1: DOWN")
    machine.add_rdma_port("mlx5_2", "0000:02:00.0", state="\0")
    machine.add_rdma_port("rdmap16s27", "0000:10:1b.0", efa=True)
    ports = survey(machine.source(), machine.scan(), []).rdma_ports
    assert [(port.name, port.type, port.state, port.rate) for port in ports] == [
        ("mlx5_2:1", "InfiniBand", None, "200 Gb/s"),
        ("mlx5_10:1", "InfiniBand", "DOWN", "200 Gb/s"),
        ("rdmap16s27:1", "EFA", "ACTIVE", "200 Gb/s"),
    ]


def test_a_drive_with_native_multipath_is_placed_by_its_controller(machine):
    function = machine.add_function("0000:81:00.0", "144d:a824", "0108", "nvme", numa_node=1)
    subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys3"
    machine.link(f"{subsystem}/nvme3", function / "nvme/nvme3")
    machine.link("sys/block/nvme3n1", f"{subsystem}/nvme3n1")
    found = locality("/sys/block/nvme3n1", machine.source())
    assert (found.pci_address, found.numa_node) == ("0000:81:00.0", 1)
