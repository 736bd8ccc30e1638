"""The commands, in a sandbox whose /sys is a made-up machine."""

import shutil
from pathlib import Path

from lab import nvml
from lab.daemon import Served
from lab.sandbox import NOBODY
from nodeagent.accelerators import memory

SAMPLE = Path(__file__).with_name("samples") / "accelerator-faults-1.json"
TREE = """\
NUMA node 0  CPUs 0-7
├── #0 GPU  NVIDIA H100 80GB HBM3  0000:10:00.0  healthy
│   ├── NVLink: #1 x2, NVSwitch
│   ├── nearest SSDs: ssd0 (not known to be close)
│   └── nearest ports: mlx5_0:1 (same NUMA node)
└── mlx5_0:1  InfiniBand  200 Gb/s  0000:20:00.0  down (Polling)
NUMA node 1  CPUs 8-15
└── #1 GPU  NVIDIA H100 80GB HBM3  0000:11:00.0  unhealthy
    ├── nearest SSDs: ssd0 (not known to be close)
    └── nearest ports: mlx5_0:1 (not known to be close)
NUMA node unknown
└── ssd0  {device}  512 MiB
"""


def test_topology_and_scan_are_the_same_live_and_replayed(machine, sandbox):
    first, second = machine.add_nvidia_gpus(2)
    first.add_links(2, nvml.TO_GPU, second.address)
    first.add_links(1, nvml.TO_SWITCH)
    second.fall_off_the_bus()
    machine.add_rdma_port("mlx5_0", "0000:20:00.0", state="1: DOWN")
    (disk,) = sandbox.add_google_ssds(1)
    machine.install(sandbox)
    tree = TREE.format(device=disk.device)

    assert sandbox.nodeagent("topology").stdout == tree
    live = sandbox.json("scan")["accelerators"]
    sandbox.nodeagent("snapshot", "/run/snapshot.json")
    second.recover()
    assert sandbox.nodeagent("topology", "--from", "/run/snapshot.json").stdout == tree
    assert sandbox.json("scan", "--from", "/run/snapshot.json")["accelerators"] == live
    assert sandbox.hostname not in sandbox.path("/run/snapshot.json").read_text()
    assert sandbox.json("topology")["rdma_ports"][0]["state"] == "DOWN"


def test_a_bare_machine_says_so(machine, sandbox):
    machine.install(sandbox)
    assert "No accelerators, local SSDs or RDMA ports" in sandbox.nodeagent("topology").stdout
    assert '"format_version": 1' in sandbox.nodeagent("snapshot").stdout
    assert sandbox.nodeagent("clear-faults").stdout == "No faults to clear.\n"


def test_a_remembered_fault_withdraws_a_gpu_until_it_is_cleared(machine, sandbox):
    machine.add_nvidia_gpus(2)
    machine.install(sandbox)
    sandbox.path(memory.FILE).parent.mkdir()
    shutil.copy(SAMPLE, sandbox.path(memory.FILE))

    def advertised():
        sandbox.nodeagent("up", "--no-disks")
        return sandbox.nodeagent("devices", "/device:GPU:*").stdout.count("GPU")

    assert "#1: Xid 119: the GSP firmware timed out" in sandbox.nodeagent("scan").stdout
    assert advertised() == 1
    assert "not a PCI address" in sandbox.nodeagent("clear-faults", "GPU:1", status=2).stderr
    sandbox.nodeagent("clear-faults", user=NOBODY, status=77)
    assert sandbox.json("clear-faults", "10:00.0")["cleared"] == []
    assert "Cleared 0000:11:00.0" in sandbox.nodeagent("clear-faults", "11:00.0").stdout
    assert advertised() == 2


def test_a_failed_switch_makes_the_node_unhealthy_until_it_is_cleared(machine, sandbox):
    machine.add_nvidia_gpus(2)
    machine.install(sandbox)
    daemon = Served(sandbox)
    machine.log("nvidia-nvswitch1: SXid (PCI:0000:c0:00.0): 20034, Fatal, Link 48 LTSSM Fault Up")
    daemon.until(lambda: sandbox.json("nodes")["nodes"][0]["health"] == "unhealthy")

    assert "0000:c0:00.0: SXid 20034" in sandbox.nodeagent("scan").stdout
    assert [found["code"] for found in sandbox.json("scan")["conditions"]] == ["fault_sxid_20034"]
    assert sandbox.json("clear-faults", "c0:00.0")["cleared"][0]["pci_address"] == "0000:c0:00.0"
    daemon.until(lambda: sandbox.json("nodes")["nodes"][0]["health"] == "healthy")
