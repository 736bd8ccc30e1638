"""Captures of real machines, checked against the counts that are published with them."""

import gzip
import re
import subprocess
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lab import nvml
from lab.machines import KFD_NODES, MIB, Machine, verdicts
from nodeagent.disks.status import Storage
from nodeagent.hardware.topology import survey
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.settings import Settings

ABOVE = Path(__file__).resolve().parents
CAPTURES = next((it for up in ABOVE if (it := up / "shared/data/hardware").is_dir()), None)
NUMBERS = {
    "temperature": "temperature/gpu_temp",
    "margin": "temperature/gpu_temp_tlimit",
    "gpu_limit": "temperature/gpu_temp_max_gpu_threshold",
    "slowdown_limit": "temperature/gpu_temp_slow_threshold",
    "memory_temperature": "temperature/memory_temp",
    "memory_limit": "temperature/gpu_temp_max_mem_threshold",
    "uncorrected_errors": "ecc_errors/volatile/dram_uncorrectable",
}
CLOCK_EVENTS = {"gpu_idle": 0x1, "sw_power_cap": 0x4}
pytestmark = pytest.mark.skipif(not CAPTURES, reason="the captures are not here")


def unpack(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (archive,) = CAPTURES.glob(f"{name}.tar.*")
    subprocess.run(["tar", "--exclude=mtab", "-xf", archive, "-C", folder], check=True)


def captured(name, folder):
    unpack(name, folder)
    return Machine(folder if (folder / "sys").exists() else next(folder.iterdir()))


def xml(name):
    content = (CAPTURES / name).read_bytes()
    return ElementTree.fromstring(gzip.decompress(content) if name.endswith(".gz") else content)


def mebibytes(element):
    return int(element.findtext("fb_memory_usage/total").removesuffix(" MiB")) * MIB


def feed_health(gpu, entry):
    def number(path):
        found = re.match(r"\d+", entry.findtext(path) or "")
        return found and int(found[0])

    gpu.answer(**{answer: number(path) for answer, path in NUMBERS.items()})
    active = [each.tag for each in entry.find("clocks_event_reasons") if each.text == "Active"]
    gpu.answer(clock_events=sum(CLOCK_EVENTS[tag.partition("_reason_")[2]] for tag in active))
    gpu.machine.write(
        gpu.machine.function(gpu.address),
        current_link_width=number(".//current_link_width"),
        max_link_width=number(".//max_link_width"),
    )


def feed_from_nvidia_smi(machine, name):
    log = xml(name)
    machine.nvml.set(version=log.findtext("driver_version"))
    for entry in log.iter("gpu"):
        gpu = machine.add_nvidia_gpu(
            entry.get("id").lower()[4:],
            name=entry.findtext("product_name"),
            memory=mebibytes(entry),
            minor=int(entry.findtext("minor_number")),
            gpu_uuid=entry.findtext("uuid"),
        )
        if entry.findtext("fabric/state") == "Completed":
            cluster = int(entry.findtext("fabric/clusterUuid")[:8], 16)
            gpu.answer(fabric=f"3 0 {cluster} {entry.findtext('fabric/cliqueId')}")
        feed_health(gpu, entry)
        for mig in entry.iter("mig_device"):
            ids = (mig.findtext(tag) for tag in ("index", "gpu_instance_id", "compute_instance_id"))
            gpu.add_mig_instance(*map(int, ids), uuid=None, memory=mebibytes(mig))


def feed_from_hwloc(machine, name, bandwidth_of_a_link):
    """Build the PCI devices, and the NVLinks of the capture's bandwidth matrix."""
    topology, ends = xml(name), {}
    for node, package in enumerate(topology.iterfind(".//object[@type='Package']")):
        ends[f"Package:{package.get('gp_index')}"] = (nvml.TO_CPU,)
        for function in package.iterfind(".//object[@type='PCIDev']"):
            address = function.get("pci_busid")
            pci_class, pci_id = re.match(r"(\w+) \[(\S+)]", function.get("pci_type")).groups()
            if (found := function.find("object/info[@name='NVIDIAUUID']/..")) is None:
                machine.add_function(address, pci_id, pci_class, numa_node=node)
                ends[f"PCIDev:{function.get('gp_index')}"] = (nvml.TO_SWITCH, address)
                continue
            info = {entry.get("name"): entry.get("value") for entry in found}
            gpu = machine.add_nvidia_gpu(
                address, name=info["GPUModel"], gpu_uuid=info["NVIDIAUUID"], numa_node=node
            )
            ends[f"OSDev:{found.get('gp_index')}"] = (nvml.TO_GPU, address, gpu)
    matrix = topology.find("distances2hetero[@name='NVLinkBandwidth']")
    keys, values = (
        " ".join(part.text for part in matrix.iter(tag)).split() for tag in ("indexes", "u64values")
    )
    for cell, bandwidth in enumerate(values):
        origin, target = (ends[keys[n]] for n in divmod(cell, len(keys)))
        if origin[0] == nvml.TO_GPU and origin is not target:
            origin[2].add_links(int(bandwidth) // bandwidth_of_a_link, *target[:2])


@pytest.mark.parametrize(
    "name",
    [
        "sysfs-bmc-vga-only",
        "sysfs-vm-class12-testdev",
        "sysfs-radeon-hdmi",
        "sysfs-pci-domain-32bit",
    ],
)
def test_machines_with_only_look_alikes(tmp_path, name):
    machine = captured(name, tmp_path)
    source = machine.source()
    assert machine.scan(source).accelerators == ()
    assert len(source.readings.folders["/sys/bus/pci/devices"]) > 5


def test_a_p100_is_advertised_without_nvml(tmp_path):
    machine = captured("sysfs-vm-p100", tmp_path)
    (gpu,) = machine.scan().accelerators
    assert (gpu.pci_address, gpu.pci_id, gpu.numa_node) == ("0000:06:00.0", "10de:15f8", None)
    assert [(device.type, device.ordinal) for device in machine.offer().devices] == [("GPU", 0)]


def test_power9_gpus_are_found_without_their_ids(tmp_path):
    gpus = captured("sysfs-power9-gpu-numa", tmp_path).scan().accelerators
    assert [gpu.vendor for gpu in gpus] == ["nvidia"] * 6
    assert len({gpu.cpus for gpu in gpus} - {None}) == 2


def test_mi210s_are_in_pci_order_and_two_hives(machine):
    unpack("kfd-mi210", (machine.root / KFD_NODES).parent)
    gpus = machine.scan().accelerators
    assert " ".join(gpu.pci_address[5:7] for gpu in gpus) == "03 26 43 63 83 a3 c3 e3"
    assert [gpu.runtime_index for gpu in gpus] == [2, 3, 1, 0, 6, 7, 5, 4]
    assert {(gpu.model, gpu.compute_capability) for gpu in gpus} == {
        ("AMD Instinct MI210", "gfx90a")
    }
    assert list(Counter(gpu.fabric for gpu in gpus).values()) == [4, 4]
    assert [link.ordinal for link in machine.offer().devices[5].links] == [4, 6, 7]


def test_mi300x_partitions_are_grouped_by_gpu(machine):
    unpack("kfd-mi300x-cpx", (machine.root / KFD_NODES).parent)
    assert sorted(len(gpu.partitions) for gpu in machine.scan().accelerators) == [7] + [8] * 7
    offered = machine.offer()
    assert len(offered.devices) == len(set(offered.mask["ROCR_VISIBLE_DEVICES"].split(","))) == 63


@pytest.mark.parametrize(
    ("name", "count", "mib", "clique"),
    [("h100", 8, 81559, None), ("gb200", 4, 189471, "2"), ("t4", 1, 15360, None)],
)
def test_nvidia_smi_reports(machine, name, count, mib, clique):
    feed_from_nvidia_smi(machine, f"nvidia-smi-{name}.xml.gz")
    inventory = machine.scan()
    assert verdicts(inventory) == ["healthy"] * count
    assert len({gpu.uuid for gpu in inventory.accelerators}) == count
    for gpu in inventory.accelerators:
        assert name.upper() in gpu.model
        assert gpu.memory_bytes == mib * MIB
        assert (gpu.fabric and gpu.fabric.partition(".")[2]) == clique


def test_an_a100_in_mig_mode(machine):
    feed_from_nvidia_smi(machine, "nvidia-smi-a100-mig.xml")
    (gpu,) = machine.scan().accelerators
    assert (gpu.health, gpu.device_files) == ("healthy", ("/dev/nvidia1",))
    assert [(part.gpu_instance, part.memory_bytes) for part in gpu.partitions] == [
        (instance, 19968 * MIB) for instance in (3, 4, 5, 6)
    ]


def test_every_gpu_of_a_dgx2_reaches_every_other_through_switches(machine):
    feed_from_hwloc(machine, "hwloc-dgx2.xml", 25000)
    devices = machine.offer().devices
    assert {device.health for device in devices} == {"healthy"}
    assert [device.numa_node for device in devices] == [0] * 8 + [1] * 8
    assert [[link.count for link in device.links] for device in devices] == [[6] * 15] * 16


def test_power8_gpus_are_linked_in_pairs(machine):
    feed_from_hwloc(machine, "hwloc-power8-p100.xml", 20000)
    assert machine.check() == ["healthy"] * 4
    assert [
        (device.pci_address[:4], *((link.ordinal, link.count) for link in device.links))
        for device in machine.offer().devices
    ] == [("0002", (1, 2)), ("0003", (0, 2)), ("000a", (3, 2)), ("000b", (2, 2))]


def test_nvswitches_in_an_lspci_listing_are_not_gpus(machine):
    listing = (CAPTURES / "lspci-8xa100-nvswitch.txt").read_text()
    for address, pci_class, pci_id in re.findall(
        r"(?m)^(\S+) .*?\[(\w{4})]:.*\[(\w+:\w+)]", listing
    ):
        machine.add_function(address, pci_id, pci_class)
    assert [gpu.pci_id for gpu in machine.scan().accelerators] == ["10de:20b2"] * 8


@pytest.mark.parametrize(("name", "ports"), [("nccl-azure-ndv5.xml", 8), ("nccl-aws-p4d.xml", 4)])
def test_each_gpu_is_given_the_port_on_its_switch(machine, name, ports):
    expected = {}
    for cpu in xml(name).iter("cpu"):
        for switch in cpu:
            place = {"numa_node": int(cpu.get("numaid")), "bridges": [switch.get("busid").lower()]}
            port = f"rdma{len(set(expected.values()))}"
            for function in switch:
                if function.get("class") == "0x030200":
                    machine.add_nvidia_gpu(function.get("busid"), in_nvml=False, **place)
                    expected[function.get("busid")] = (f"{port}:1",)
                else:
                    machine.add_rdma_port(port, function.get("busid"), **place)
    topology = survey(machine.source(), machine.scan(), [])
    assert (len(topology.accelerators), len(topology.rdma_ports)) == (8, ports)
    assert {at: near.rdma_ports.names for at, near in topology.nearest.items()} == expected


def test_a_kernel_log_with_firmware_timeouts(machine):
    machine.make_kernel_log()
    for address in "0000:9a:00.0", "0000:9b:00.0":
        machine.add_nvidia_gpu(address)
    for line in (CAPTURES / "dmesg-xid119.log").read_text().splitlines():
        machine.log(line.partition("] ")[2])
    assert machine.check() == ["healthy", "unhealthy fault_xid_119"]


@pytest.mark.parametrize(
    "archive", sorted(CAPTURES.glob("*.tar.*")) if CAPTURES else [], ids=lambda path: path.name
)
def test_no_captured_tree_is_unhealthy(machine, tmp_path, archive):
    name = archive.name.partition(".")[0]
    if name.startswith("kfd"):
        unpack(name, (machine.root / KFD_NODES).parent)
    else:
        machine = captured(name, tmp_path / name)
    for _boot in range(2):
        assert set(machine.check()) <= {"healthy", "unknown nvml_missing"}
        assert MachineChecks(Settings(), str(machine.root)).look(Storage(), machine.scan()) == ()
        machine.reboot()


@pytest.mark.parametrize(
    ("name", "devices"), [("sysfs-vm-p100", ["CPU:0", "GPU:0"]), ("sysfs-bmc-vga-only", ["CPU:0"])]
)
def test_a_node_with_a_capture_as_its_sys_advertises_its_gpus(tmp_path, sandbox, name, devices):
    unpack(name, tmp_path / name)
    sandbox.run("mount", "--bind", tmp_path / name / "sys", "/sys")
    sandbox.nodeagent("up", env={"SYSTEMD_DEVICE_VERIFY_SYSFS": "0"})
    assert sandbox.nodeagent("devices").stdout.split() == [
        f"/job:worker/replica:0/task:0/device:{device}" for device in devices
    ]
