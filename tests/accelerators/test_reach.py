"""Devices that are on the bus, but that this process was not given."""

import os
from types import SimpleNamespace

import pytest

from lab import nvml
from lab.machines import KFD_NODES, verdicts
from lab.sandbox import NOBODY


def add_gpus(machine, *in_nvml):
    for bus, listed in enumerate(in_nvml):
        machine.add_nvidia_gpu(f"0000:0{bus}:00.0", in_nvml=listed)


@pytest.mark.parametrize(
    ("files", "variable", "container"),
    [
        ([], None, False),
        ([".dockerenv"], None, False),
        (["run/.containerenv"], None, True),
        (["run/systemd/system", "run/systemd/container"], None, True),
        (["run/systemd/system"], "KUBERNETES_SERVICE_HOST", False),
        ([], "KUBERNETES_SERVICE_HOST", True),
        ([], "container", True),
    ],
)
def test_without_files_or_nvml_only_a_host_advertises_gpus(
    machine, monkeypatch, files, variable, container
):
    add_gpus(machine, False, False)
    for file in files:
        machine.write(file)
    if variable:
        monkeypatch.setenv(variable, "set")
    verdict = "unavailable no_device_file" if container else "unknown nvml_missing"
    assert verdicts(machine.scan()) == [verdict] * 2


def test_docker_is_known_by_its_file_and_a_read_only_sys(machine, monkeypatch):
    add_gpus(machine, False)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_RDONLY))
    assert verdicts(machine.scan()) == ["unknown nvml_missing"]
    machine.write(".dockerenv")
    assert verdicts(machine.scan()) == ["unavailable no_device_file"]


def test_a_container_without_nvml_advertises_the_gpu_that_it_was_given(machine):
    add_gpus(machine, False, False)
    machine.write("run/.containerenv")
    machine.write("dev", nvidia1="", nvidiactl="")
    assert verdicts(machine.scan()) == ["unavailable no_device_file", "unknown nvml_missing"]
    assert machine.scan().accelerators[1].runtime_index == 0


def test_a_gpu_that_nvml_omits_has_failed_only_if_its_file_is_there(machine):
    add_gpus(machine, False, True)
    machine.write("dev", nvidia1="")
    assert verdicts(machine.scan()) == ["unavailable no_device_file", "healthy"]
    machine.write("dev", nvidia0="")
    assert verdicts(machine.scan()) == ["unhealthy not_seen_by_driver", "healthy"]


def test_other_vendors_need_their_files_in_a_container(machine):
    machine.add_tpus(2)
    machine.write("run/.containerenv")
    machine.write("dev/vfio", **{"1": ""})
    assert [chip.usable for chip in machine.scan().accelerators] == [False, True]


def test_what_this_process_may_not_open_is_not_unhealthy(machine, sandbox, tmp_path):
    machine.add_nvidia_gpu("0000:01:00.0", in_nvml=False)
    machine.add_amd_gpu("0000:02:00.0")
    machine.add_amd_gpu("0000:03:00.0")
    (machine.root / KFD_NODES / "1/properties").chmod(0o600)
    machine.install(sandbox)
    sandbox.shell("install -m 600 /dev/null /dev/nvidia0")
    found = sandbox.json("scan", user=NOBODY)["accelerators"]
    assert [[reason["code"] for reason in gpu["reasons"]] for gpu in found] == [
        ["no_permission"],
        ["no_permission"],
        [],
    ]
    assert (found[1]["health"], found[2]["runtime_index"]) == ("unavailable", 0)


def test_mig_instances_that_may_not_be_opened_are_not_called_missing(machine):
    machine.add_nvidia_gpu("0000:01:00.0").add_mig_instance(0, 1, handle=nvml.NO_PERMISSION)
    assert verdicts(machine.scan()) == ["unavailable no_permission"]


def test_wsl_is_said_to_be_unsupported_and_the_remedy_works(machine):
    machine.add_function("5f3a:00:00.0", "1414:008e", "0302", "dxgkrnl")
    assert verdicts(machine.scan()) == ["unavailable unsupported"]
    assert [device.type for device in machine.offer(types={"1414:008e": "GPU"}).devices] == ["GPU"]
