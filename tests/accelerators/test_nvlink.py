"""NVLinks, NVSwitches and their fabric."""

import pytest

from lab import nvml
from lab.machines import verdicts

SWITCH = "0000:c0:00.0"
# As a healthy GB200 has it: bandwidth, routes and time-outs are each "false".
WELL = 0b10101010
NO_PATH, PATH_TURNED_OFF = 5, 4


@pytest.fixture
def board(machine):
    machine.make_kernel_log()
    machine.add_function(SWITCH, "10de:22a3", "0680", "nvidia-nvswitch")
    gpus = machine.add_nvidia_gpus(3)
    for gpu in gpus:
        gpu.add_links(18, nvml.TO_SWITCH)
        gpu.answer(fabric="3 0 0 0")
    return gpus


@pytest.mark.parametrize(("cut", "health"), [(1, "degraded"), (9, "degraded"), (18, "unhealthy")])
def test_a_gpu_with_fewer_links_than_its_like(machine, board, cut, health):
    board[1].cut_links(cut)
    inventory = machine.scan()
    assert verdicts(inventory) == ["healthy", f"{health} nvlink_down", "healthy"]
    assert inventory.accelerators[1].reasons[0].message == f"{18 - cut} of its 18 NVLinks are up"


def test_links_that_all_gpus_lose_are_missed_until_that_is_accepted(machine, board):
    machine.check()
    for gpu in board:
        gpu.cut_links(4)
    assert machine.check() == verdicts(machine.scan()) == ["degraded nvlink_down"] * 3
    machine.clear_faults(board[0].address)
    assert machine.check() == ["healthy", *["degraded nvlink_down"] * 2]


def test_links_that_mig_turns_off_or_that_cannot_be_read_are_not_down(machine, board):
    machine.check()
    board[0].cut_links(18)
    board[0].add_mig_instance(0, gpu_instance=1)
    board[1].answer(link3=nvml.UNKNOWN_ERROR)
    assert machine.check() == ["healthy"] * 3


def test_cards_without_a_bridge_and_other_models_are_not_compared(machine):
    first, second, _ = machine.add_nvidia_gpus(3)
    first.add_links(12, nvml.TO_GPU, second.address)
    second.add_links(12, nvml.TO_GPU, first.address)
    machine.add_nvidia_gpu("0000:20:00.0", pci_id="10de:2230").add_links(4, nvml.TO_CPU)
    assert machine.check() == ["healthy"] * 4
    first.cut_links(12)
    assert machine.check()[0] == "degraded nvlink_down"


@pytest.mark.parametrize(
    "report", ["20034, Fatal, Link 48 LTSSM Fault Up", "23001, Data {0x50610002, 0x10100030}"]
)
def test_a_fatal_sxid_is_a_fault_of_the_node(machine, board, report):
    machine.log(f"nvidia-nvswitch1: SXid (PCI:{SWITCH}): {report}")
    assert machine.check() == ["degraded nvswitch_failed"] * 3
    (found,) = machine.scan().conditions
    assert (found.code, found.subject, found.health) == (
        f"fault_sxid_{report[:5]}",
        SWITCH,
        "unhealthy",
    )
    assert [found.health for found in machine.scan(report_only=("sxid",)).conditions] == [
        "degraded"
    ]
    assert len(machine.clear_faults(SWITCH)) == 1
    assert (machine.check(), machine.scan().conditions) == (["healthy"] * 3, ())


def test_a_non_fatal_sxid_is_none(machine, board):
    for report in "12028, Non-fatal, Link 32 egress non-posted PRIV error", "12028, Data {0x1}":
        machine.log(f"nvidia-nvswitch3: SXid (PCI:{SWITCH}): {report}")
    assert (machine.check(), machine.scan().conditions) == (["healthy"] * 3, ())


@pytest.mark.parametrize(
    ("processes", "path", "verdict"),
    [
        (["kthreadd", "nv-fabricmanage"], None, "healthy"),
        (["kthreadd"], None, "unhealthy fabric_not_ready"),
        (["kthreadd"], 0, "unhealthy fabric_not_ready"),
        # In a container, which does not see the host's processes.
        (["python"], 0, "healthy"),
        (["python"], NO_PATH, "unhealthy fabric_not_ready"),
        (["python"], PATH_TURNED_OFF, "degraded fabric_manager_not_found"),
        (["python"], None, "degraded fabric_manager_not_found"),
    ],
)
def test_fabric_manager_before_hopper(machine, board, processes, path, verdict):
    for pid, name in enumerate(processes):
        machine.write(f"proc/{pid}", comm=name)
    for gpu in board:
        gpu.answer(fabric=None, p2p_status=path)
    assert verdicts(machine.scan()) == [verdict] * 3


def test_no_fabric_manager_is_needed_where_the_switches_are_elsewhere(machine, board):
    machine.write("proc/2", comm="kthreadd")
    assert verdicts(machine.scan()) == ["healthy"] * 3
    machine.bind(SWITCH, "vfio-pci")
    for gpu in board:
        gpu.answer(fabric=None)
    assert verdicts(machine.scan()) == ["healthy"] * 3


@pytest.mark.parametrize(
    ("mask", "verdict"),
    [
        (0, "healthy"),
        (WELL | 1 << 8, "healthy"),
        (WELL ^ 0b11, "degraded fabric_bandwidth_degraded"),
        (WELL ^ 0b11 << 2, "degraded fabric_route_recovery"),
        (WELL ^ 0b11 << 4, "unhealthy fabric_route_unhealthy"),
        (WELL ^ 0b11 << 6, "unhealthy fabric_timeout_recovery"),
        (WELL | 5 << 8, "unhealthy fabric_misconfigured"),
        (0x21AA, "unhealthy fabric_no_partition"),
    ],
)
def test_the_fabrics_health_mask(machine, board, mask, verdict):
    board[0].answer(fabric="3 0 171 2", fabric_health=mask)
    inventory = machine.scan()
    assert verdicts(inventory)[0] == verdict
    assert inventory.accelerators[0].fabric == "ab" + "0" * 30 + ".2"
