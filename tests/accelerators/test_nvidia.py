import os

import pytest

from lab import nvml
from lab.machines import MIB, Machine, verdicts
from nodeagent import command
from nodeagent.model.accelerator import Accelerator, Interconnect

# Long enough for a loaded machine to start Python and question the GPUs that do answer.
DEADLINE = 4
QUERIES = ("address", "uuid", "name", "memory", "uncorrected_errors", "clock_events", "temperature")


def test_a_gpu_is_described_in_full(machine):
    gpu = machine.add_nvidia_gpu("0000:9b:00.0", numa_node=1, minor=5)
    assert machine.scan().accelerators == (
        Accelerator(
            type="GPU",
            vendor="nvidia",
            model="NVIDIA H100 80GB HBM3",
            pci_address="0000:9b:00.0",
            uuid=gpu.uuid,
            numa_node=1,
            health="healthy",
            pci_id="10de:2330",
            cpus="8-15",
            driver="nvidia",
            driver_version="580.105.08",
            memory_bytes=81559 * MIB,
            compute_capability="9.0",
            runtime_index=0,
            device_files=("/dev/nvidia5",),
        ),
    )


def test_answers_are_joined_by_address_and_sorted_by_number(machine):
    addresses = ["10000:00:04.0", "2000:00:00.0", "0000:af:00.0", "000a:01:00.0"]
    for minor, address in zip((2, 3, 0, 1), addresses, strict=True):
        machine.add_nvidia_gpu(address, minor=minor, memory=minor + 1)
    found = [(g.pci_address, g.memory_bytes, *g.device_files) for g in machine.scan().accelerators]
    assert found == [
        ("0000:af:00.0", 1, "/dev/nvidia0"),
        ("000a:01:00.0", 2, "/dev/nvidia1"),
        ("2000:00:00.0", 4, "/dev/nvidia3"),
        ("10000:00:04.0", 3, "/dev/nvidia2"),
    ]


def test_without_nvml_procfs_names_the_gpu_and_it_is_advertised(machine):
    gpu = machine.add_nvidia_gpu("0000:01:00.0", name="Tesla T4: rev 2", minor=3, in_nvml=False)
    (device,) = machine.offer().devices
    assert (device.model, device.uuid, device.health) == ("Tesla T4: rev 2", gpu.uuid, "unknown")
    assert machine.scan().accelerators[0].device_files == ("/dev/nvidia3",)


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\xff\x00\xfe",
        b"Model: \t Unknown\nGPU UUID: \t GPU-????????-????\n",
        b"Model:\nIRQ: 1",
    ],
)
def test_procfs_without_facts_leaves_them_unknown(machine, text):
    machine.add_nvidia_gpu("0000:01:00.0", in_nvml=False).information.write_bytes(text)
    offered = machine.offer()
    assert [(device.model, device.uuid) for device in offered.devices] == [(None, None)]
    assert offered.mask == {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.mark.parametrize("content", [b"", b"\n", b"\xff\xfe", b"0x", "²".encode(), b"9" * 9000])
@pytest.mark.parametrize(
    ("file", "field"), [("numa_node", "numa_node"), ("local_cpulist", "cpus"), ("vendor", None)]
)
def test_a_garbled_file_costs_at_most_its_own_attribute(machine, file, field, content):
    gpu = machine.add_nvidia_gpu("0000:01:00.0", in_nvml=False)
    (machine.function(gpu.address) / file).write_bytes(content)
    (found,) = machine.scan().accelerators
    known = {"numa_node": 0, "cpus": "0-7", "pci_id": "10de:2330"}
    assert {name: getattr(found, name) for name in known} == {
        name: None if name == field else value for name, value in known.items()
    }


def test_a_library_with_few_functions_gives_what_it_has(tmp_path):
    machine = Machine(tmp_path, minimal_nvml=True)
    machine.add_nvidia_gpu("0000:01:00.0")
    (gpu,) = machine.scan().accelerators
    assert (gpu.health, gpu.memory_bytes, gpu.compute_capability) == ("healthy", 81559 * MIB, None)


@pytest.mark.parametrize(
    ("answers", "verdict"),
    [
        ({"memory": nvml.NOT_SUPPORTED, "minor": nvml.UNKNOWN_ERROR}, "healthy"),
        ({"address": nvml.NOT_SUPPORTED}, "healthy"),
        ({"fabric": "3 0 0 0", "remapping": "0 0", "recovery_action": 0}, "healthy"),
        ({"all": nvml.LOST}, "unhealthy lost"),
        ({"memory": nvml.LOST}, "unhealthy lost"),
        ({"name": nvml.RESET_REQUIRED}, "unhealthy reset_required"),
        ({"recovery_action": 2}, "unhealthy reset_required"),
        ({"recovery_action": 3}, "degraded recovery_pending"),
        ({"handle": nvml.UNKNOWN_ERROR}, "unhealthy driver_error"),
        (dict.fromkeys(QUERIES, nvml.UNKNOWN_ERROR), "unhealthy driver_error"),
        (dict.fromkeys(QUERIES[3:], nvml.TIMEOUT), "unhealthy driver_error"),
        ({"handle": nvml.NO_PERMISSION}, "unavailable no_permission"),
        ({"uncorrected_errors": 2}, "unhealthy ecc_uncorrected"),
        ({"uncorrected_errors": 2, "remapping": "1 0"}, "degraded row_remap_pending"),
        ({"remapping": "1 1"}, "unhealthy row_remap_failed row_remap_pending"),
        ({"retirement_pending": 1}, "degraded page_retirement_pending"),
        ({"fabric": "1 0 0 0"}, "unhealthy fabric_not_ready"),
        ({"fabric": "2 0 0 0"}, "unhealthy fabric_not_ready"),
        ({"fabric": "3 999 0 0"}, "unhealthy fabric_failed"),
        ({"mig_mode": 1}, "unavailable mig_without_instances"),
    ],
)
def test_one_gpu_is_judged_alone(machine, answers, verdict):
    gpus = machine.add_nvidia_gpus(3)
    gpus[1].answer(**answers)
    inventory = machine.scan()
    assert verdicts(inventory) == ["healthy", verdict, "healthy"]
    assert [found.uuid for found in inventory.accelerators] == [gpu.uuid for gpu in gpus]


@pytest.mark.parametrize(
    ("answer", "verdict", "advertised"),
    [
        (nvml.MISMATCH, "unhealthy driver_mismatch", 0),
        ("error 9", "unknown nvml_failed", 2),
        (nvml.UNKNOWN_ERROR, "unknown nvml_failed", 2),
        (nvml.CRASH, "unknown nvml_failed", 2),
    ],
)
def test_nvml_that_does_not_start(machine, answer, verdict, advertised):
    machine.add_nvidia_gpus(2)
    machine.nvml.set(init=answer)
    assert verdicts(machine.scan()) == [verdict] * 2
    assert len(machine.offer().devices) == advertised


def test_a_gpu_that_the_driver_omits_is_unhealthy(machine):
    machine.add_nvidia_gpu("0000:01:00.0", in_nvml=False)
    machine.add_nvidia_gpu("0000:02:00.0")
    assert verdicts(machine.scan()) == ["unhealthy not_seen_by_driver", "healthy"]


def test_a_lost_gpu_beside_an_omitted_one_withdraws_both(machine):
    machine.add_nvidia_gpu("0000:01:00.0", in_nvml=False)
    machine.add_nvidia_gpu("0000:02:00.0").fall_off_the_bus()
    machine.add_nvidia_gpu("0000:03:00.0")
    assert [device.pci_address for device in machine.offer().devices] == ["0000:03:00.0"]


def test_an_excluded_gpu_is_unavailable(machine):
    machine.add_nvidia_gpu("0000:01:00.0", in_nvml=False).information.write_text(
        "GPU Excluded:\t Yes\n"
    )
    machine.add_nvidia_gpu("0000:02:00.0")
    assert verdicts(machine.scan()) == ["unavailable excluded", "healthy"]


def test_gpus_without_their_driver_are_unavailable_and_start_no_child(machine, monkeypatch):
    monkeypatch.delattr(command, "run")
    for bus, driver in enumerate((None, "vfio-pci", "nouveau")):
        machine.add_function(f"0000:0{bus}:00.0", "10de:2330", "0302", driver)
    assert verdicts(machine.scan()) == [
        "unavailable no_driver",
        "unavailable reserved",
        "unavailable wrong_driver",
    ]


def test_a_hung_nvml_leaves_gpus_unknown_and_hides_no_other_vendor(machine):
    gpus = machine.add_nvidia_gpus(2)
    machine.add_amd_gpu("0000:20:00.0")
    machine.nvml.set(init=nvml.HANG)
    inventory = machine.scan(timeout=DEADLINE)
    assert verdicts(inventory) == ["unknown nvml_timeout", "unknown nvml_timeout", "healthy"]
    assert inventory.accelerators[1].uuid == gpus[1].uuid


def test_one_hung_gpu_holds_up_no_other(machine):
    gpus = machine.add_nvidia_gpus(3)
    gpus[0].answer(all=nvml.HANG)
    gpus[0].information.unlink()
    os.mkfifo(gpus[0].information)
    assert verdicts(machine.scan(timeout=DEADLINE)) == [
        "unhealthy not_responding",
        "healthy",
        "healthy",
    ]


def test_links_are_counted_by_where_they_lead(machine):
    first, second = machine.add_nvidia_gpus(2)
    machine.add_function("0000:c0:00.0", "10de:1af1", "0680", "nvidia-nvswitch")
    first.add_links(2, nvml.TO_GPU, second.address)
    first.add_links(1, nvml.TO_CPU, "0006:00:00.0")
    first.add_links(3, nvml.TO_SWITCH)
    first.add_links(1, nvml.TO_UNKNOWN, "0000:c0:00.0")
    assert machine.scan().accelerators[0].links == (
        Interconnect("NVLink", "accelerator", second.address, 2),
        Interconnect("NVLink", "cpu", None, 1),
        Interconnect("NVLink", "switch", None, 4),
    )


def test_mig_instances_are_found_across_gaps_with_their_device_files(machine):
    gpu = machine.add_nvidia_gpu("0000:01:00.0", minor=1)
    first = gpu.add_mig_instance(0, gpu_instance=3)
    gpu.add_mig_instance(4, gpu_instance=5, uuid=None)
    minors = "config 1\ngpu0/gi3/access 30\ngpu1/gi3/access 165\ngpu1/gi3/ci0/access 166"
    machine.write("proc/driver/nvidia-caps", **{"mig-minors": minors})
    parts = machine.scan().accelerators[0].partitions
    assert [part.uuid for part in parts] == [first, f"MIG-{gpu.uuid}/5/0"]
    caps = "/dev/nvidia-caps/nvidia-cap"
    assert parts[0].device_files == ("/dev/nvidia1", f"{caps}165", f"{caps}166")
