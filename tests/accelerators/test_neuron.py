import fcntl
import os
import struct
from pathlib import Path

import pytest

from lab.machines import verdicts

ERROR = "NEURON_HW_ERR={} instance-id=i-05 hostname=secret-host nd-id={} nc-id=0 action=TERMINATE"
# In PCI order, each with the driver's number for it, as on a Trn2.
NUMBERS = {0xB5: 1, 0xCC: 0}


@pytest.fixture
def trn2(machine):
    machine.make_kernel_log()
    for bus in NUMBERS:
        machine.add_function(f"0000:{bus:02x}:00.0", "1d0f:7364", "0880", "neuron-driver")
    return machine


@pytest.fixture
def driver(trn2, monkeypatch):
    """Answers as ncdev_device_bdf_ext does."""

    def ioctl(descriptor, request, argument):
        assert request == 2 << 30 | 8 << 16 | ord("N") << 8 | 106
        assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
        bus = int(Path(f"/proc/self/fd/{descriptor}").read_text())
        return argument[:4] + struct.pack("IIBBxx", 0, bus, 0, 0)

    trn2.write("dev", **{f"neuron{number}": bus for bus, number in NUMBERS.items()})
    monkeypatch.setattr(fcntl, "ioctl", ioctl)


def assert_numbered_as_by_the_driver(machine):
    files = [each.device_files for each in machine.scan().accelerators]
    assert files == [("/dev/neuron1",), ("/dev/neuron0",)]
    offered = machine.offer(select=("0000:b5:00.0",))
    assert (offered.mask, offered.reasons) == ({"NEURON_RT_VISIBLE_CORES": "4,5,6,7"}, ())


def test_the_driver_gives_the_numbers(trn2, driver):
    assert_numbered_as_by_the_driver(trn2)


def test_its_log_gives_them_where_the_files_cannot_be_opened(trn2):
    for bus, number in NUMBERS.items():
        trn2.log(f"neuron:neuron_pci_get_device_id_v3: ** BDF: {bus:x}:00.0 => nd[{number}] (ro")
    trn2.check()
    assert_numbered_as_by_the_driver(trn2)


def test_numbers_are_not_guessed(trn2):
    whole, part = trn2.offer(), trn2.offer(select=("0",))
    assert (len(whole.devices), whole.mask, whole.reasons) == (8, {}, ())
    assert [reason.code for reason in part.reasons] == ["unknown_device_numbers"]


@pytest.mark.parametrize(
    ("error", "health"),
    [("SRAM_UNCORRECTABLE_ERROR", "unhealthy"), ("DMA_ERROR", "unhealthy"), ("NEW", "degraded")],
)
def test_a_logged_error_marks_its_device(trn2, driver, error, health):
    trn2.log(ERROR.format(error, 0))
    trn2.log("neuron:npid_detach: pid=90193, slot=0")
    assert trn2.check() == [
        "unknown not_checked",
        f"{health} fault_neuron_{error.lower()} not_checked",
    ]
    assert trn2.scan().conditions == ()


def test_an_error_that_names_no_known_device_is_the_nodes(trn2):
    trn2.log(ERROR.format("HBM_UNCORRECTABLE_ERROR", 1))
    trn2.check()
    assert [(it.subject, it.health) for it in trn2.scan().conditions] == [
        ("/dev/neuron1", "unhealthy")
    ]


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ([0, 0], "healthy"),
        ([0, 1], "unhealthy fault_neuron_ecc"),
        ([2, 0, 2], "degraded fault_neuron_ecc_earlier"),
    ],
)
def test_counted_errors(trn2, driver, counts, verdict):
    for count in counts:
        trn2.write("sys/class/neuron_device/neuron1/stats/hardware", mem_ecc_uncorrected=count)
        trn2.check()
    assert verdicts(trn2.scan())[0] == verdict
