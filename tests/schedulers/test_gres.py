import json
import re

import pytest

from nodeagent.agent.describe import describe
from nodeagent.errors import NodeAgentError
from nodeagent.health.evaluate import Observations
from nodeagent.model.accelerator import Interconnect, Inventory, Partition
from nodeagent.model.condition import Condition
from nodeagent.schedulers.gres import Socket, gres_conf, unusable
from nodeagent.schedulers.publish import publish
from nodeagent.schedulers.scheduler import NodeView
from nodeagent.settings import Settings
from nodeagent.settings.accelerators import AcceleratorSettings
from nodeagent.settings.publish import PublishSettings
from tests.support.advertised import FELL_OFF, gpu

# The kernel deals CPUs to the two sockets in turn.
SOCKETS = Socket(frozenset({0, 2, 4, 6}), range(2)), Socket(frozenset({1, 3, 5, 7}), range(2, 4))


def lines(*accelerators, **settings):
    return gres_conf(Inventory(accelerators), AcceleratorSettings(**settings), SOCKETS).splitlines()


def records(*accelerators, **settings):
    found = [line for line in lines(*accelerators, **settings) if not line.startswith("#")]
    return [dict(field.split("=") for field in line.split()) for line in found]


def nvlink(peer, count):
    return Interconnect("NVLink", "accelerator", gpu(peer).pci_address, count)


def test_files_go_by_minor_while_lines_and_links_go_by_pci_order():
    first = gpu(0, device_files=("/dev/nvidia2",), cpus="1,3,5,7", links=(nvlink(2, 4),))
    second = gpu(1, device_files=("/dev/nvidia0",), cpus="0,2")
    third = gpu(2, device_files=("/dev/nvidia1",), cpus="0-7", links=(nvlink(0, 4),))
    kind, flags = "Name=gpu Type=nvidia_h100_80gb_hbm3", "Flags=nvidia_gpu_env"
    assert lines(first, second, third)[1:] == [
        "# This node's line in slurm.conf needs Gres=gpu:nvidia_h100_80gb_hbm3:3",
        f"{kind} File=/dev/nvidia2 Cores=2-3 Links=-1,0,4 {flags}",
        f"{kind} File=/dev/nvidia0 Cores=0-1 Links=0,-1,0 {flags}",
        f"{kind} File=/dev/nvidia1 Links=4,0,-1 {flags}",
    ]


def test_a_failed_gpu_keeps_its_line_so_that_the_others_keep_their_places():
    switched = (Interconnect("NVLink", "switch", None, 18),)
    gpus = [gpu(number, links=switched) for number in range(3)]
    installed = lines(*gpus)
    gpus[0] = gpus[0].with_conditions([FELL_OFF])
    assert lines(*gpus) == installed
    assert unusable(Inventory(tuple(gpus)), AcceleratorSettings()) == [gpus[0]]
    assert unusable(Inventory(tuple(gpus)), AcceleratorSettings(select=("1", "2"))) == []


def test_a_gpu_that_is_out_of_reach_is_listed_and_one_that_was_set_aside_is_not():
    waiting = gpu(0).with_conditions([Condition("fabric_not_ready", "", "unavailable")])
    aside = gpu(1).with_conditions([Condition("excluded", "", "unavailable")])
    assert [each["File"] for each in records(waiting, aside)] == ["/dev/nvidia0"]
    assert unusable(Inventory((waiting, aside)), AcceleratorSettings()) == [waiting]


def test_the_file_stays_while_a_failed_gpu_cannot_be_described(tmp_path):
    settings = Settings(publish=PublishSettings(slurm_file=str(tmp_path / "gres.conf")))

    def listed(*accelerators):
        inventory = Inventory(accelerators)
        found = describe(Observations(inventory), settings, ()).advertisement
        publish("slurm", NodeView("a", inventory, found), settings)
        return re.findall(r"File=/dev/nvidia(\d)", (tmp_path / "gres.conf").read_text())

    assert listed(gpu(0), gpu(1)) == ["0", "1"]
    assert listed(gpu(0, device_files=()).with_conditions([FELL_OFF]), gpu(1)) == ["0", "1"]
    assert listed(gpu(1), gpu(2).with_conditions([FELL_OFF])) == ["1", "2"]
    assert listed(gpu(1)) == ["1"]


def test_every_mig_instance_is_a_resource_beside_the_whole_gpus():
    files = [("/dev/nvidia0", f"/dev/nvidia-caps/nvidia-cap{number}") for number in (12, 21)]
    instances = tuple(Partition("mig", model="1g.10gb+me", device_files=each) for each in files)
    *parts, whole = records(gpu(0, partitions=instances), gpu(1))
    assert [part["MultipleFiles"] for part in parts] == [",".join(each) for each in files]
    assert {part["Type"] for part in parts} == {"1g.10gb+me"}
    assert whole["File"] == "/dev/nvidia1"


def test_cores_that_share_a_device_file_are_one_resource():
    chip = gpu(
        0,
        type="TPU",
        vendor="google",
        model="TPU v3",
        device_files=("/dev/accel0",),
        partitions=(Partition("core"),) * 2,
    )
    assert records(chip) == [{"Name": "tpu", "Type": "tpu_v3", "File": "/dev/accel0"}]


def test_an_amd_gpu_gets_only_its_own_mask():
    (found,) = records(gpu(0, vendor="amd", device_files=("/dev/dri/renderD128",)))
    assert found["Flags"] == "amd_gpu_env"


def test_a_model_name_stays_one_field():
    (found,) = records(gpu(0, model='A:1 #2\nFile="x"'))
    assert (found["Type"], found["File"]) == ("a_1_2_file_x", "/dev/nvidia0")


def test_the_selection_counts_but_a_jobs_mask_does_not(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [each["File"] for each in records(gpu(0), gpu(1), select=("1",))] == ["/dev/nvidia1"]


def test_a_gpu_without_a_device_file_is_named():
    with pytest.raises(NodeAgentError, match=gpu(0).pci_address):
        lines(gpu(0, device_files=()))


def test_cores_are_numbered_socket_by_socket(sandbox):
    # Package 1 holds CPU 0, so it comes first. CPU 7 is offline.
    cpus = [(1, "0,4"), (0, "1,5"), (1, "2,6"), (0, "3"), (1, "0,4"), (0, "1,5"), (1, "2,6")]
    sandbox.shell(
        "mount -t tmpfs tmpfs /sys/devices/system/cpu; mkdir /sys/devices/system/cpu/cpu7"
    )
    for number, (package, siblings) in enumerate(cpus):
        topology = f"/sys/devices/system/cpu/cpu{number}/topology"
        sandbox.write(f"{topology}/physical_package_id", f"{package}\n")
        sandbox.write(f"{topology}/thread_siblings_list", f"{siblings}\n")
    show = (
        "from nodeagent.schedulers.gres import read_sockets;"
        "print([[sorted(part) for part in socket] for socket in read_sockets()])"
    )
    found = json.loads(sandbox.run("python", "-c", show).stdout)
    assert found == [[[0, 2, 4, 6], [0, 1]], [[1, 3, 5], [2, 3]]]
