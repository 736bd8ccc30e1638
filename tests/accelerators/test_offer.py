import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from lab import nvml
from nodeagent.accelerators import masks
from nodeagent.accelerators.bus import LOST
from nodeagent.accelerators.offer import Offer, offer
from nodeagent.model.accelerator import Accelerator, Inventory
from nodeagent.model.device import Link
from nodeagent.settings.accelerators import AcceleratorSettings

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
UUIDS = ["GPU-8932f937", "GPU-89aa0000", "GPU-c0ffee00", "GPU-d00d0000"]


def gpus(vendor="nvidia", uuids=UUIDS, indices=range(4), lost=()):
    return Inventory(
        tuple(
            Accelerator(
                type="GPU",
                vendor=vendor,
                pci_address=f"0000:0{n}:00.0",
                uuid=uuid,
                runtime_index=index,
            ).with_conditions([LOST] if n in lost else [])
            for n, (uuid, index) in enumerate(zip(uuids, indices, strict=True))
        )
    )


def offered(inventory, environ=None, **settings):
    return offer(inventory, AcceleratorSettings(**settings), environ or {})


def buses(result):
    return [int(device.pci_address[5:7], 16) for device in result.devices]


def test_a_machine_without_accelerators_is_ready_and_has_no_mask():
    assert offered(Inventory(), {CUDA: "0"}) == Offer((), (), {}, (), {})


def test_ordinals_close_up_over_a_lost_gpu():
    result = offered(gpus(lost=[1]))
    assert [(d.ordinal, d.uuid) for d in result.devices] == list(enumerate([UUIDS[0], *UUIDS[2:]]))
    assert result.mask[CUDA] == "GPU-8932f937,GPU-c0ffee00,GPU-d00d0000"
    assert result.reasons == ()


@pytest.mark.parametrize(
    ("value", "visible"),
    [
        ("", []),
        ("-1", []),
        ("all", []),
        ("2,1", [1, 2]),
        (" 3 , 0,", [0, 3]),
        ("0,2,-1,1", [0, 2]),
        ("0,9,1", [0]),
        ("0,,1", [0]),
        ("0,1,0", []),
        ("1gpu2,2ampere", [1, 2]),
        ("GPU-8932", [0]),
        ("GPU-c0,GPU-89,GPU-d0", [2]),
        ("GPU-c0,GPU-ffff,GPU-d0", [2]),
        ("GPU-c0,GPU-c0ffee", []),
        ("GPU-c0,1", [2]),
        ("1,GPU-c0", [1]),
        ("MIG-c0", []),
        ("9" * 5000, []),
    ],
)
def test_cudas_variable_is_read_as_cuda_reads_it(value, visible):
    assert buses(offered(gpus(), {CUDA: value})) == visible


@pytest.mark.parametrize(
    ("environ", "visible"),
    [
        ({ROCR: "0"}, [3]),
        ({ROCR: "gpu-C0FF,1"}, [0, 2]),
        ({ROCR: "1,0,1,2"}, [0, 3]),
        ({ROCR: ""}, []),
        ({HIP: "1,1,2"}, [0, 1]),
        ({ROCR: "2,3", HIP: "1"}, [2]),
        ({ROCR: "1", CUDA: "1"}, []),
        ({HIP: "0", CUDA: "1"}, [3]),
    ],
)
def test_rocms_variables_count_in_kfd_order_and_stack(environ, visible):
    assert buses(offered(gpus("amd", indices=[1, 2, 3, 0]), environ)) == visible


@given(
    vendor=st.sampled_from(["nvidia", "amd"]),
    uuids=st.sampled_from([UUIDS, [None, *UUIDS[1:]], [UUIDS[0]] * 4]),
    indices=st.permutations(range(4)),
    lost=st.sets(st.integers(0, 3)),
    value=st.text("0123,,,-+ GPUMIc9²") | st.lists(st.sampled_from("0123")).map(",".join),
)
def test_the_mask_shows_exactly_the_advertised_devices(vendor, uuids, indices, lost, value):
    with capture_logs():
        result = offered(gpus(vendor, uuids, indices, lost), {CUDA: value})
    assert [device.ordinal for device in result.devices] == list(range(len(result.devices)))
    assert buses(result) == sorted(set(buses(result)) - lost)
    assert buses(offered(gpus(vendor, uuids, indices), result.mask)) == buses(result)
    assert result.mask.keys() <= masks.VARIABLES


def test_a_bad_mask_is_explained_once_and_a_good_one_not_at_all():
    with capture_logs() as logs:
        for value in ("3,seven", "3,seven", "", "-1", "1,", "3,3"):
            offered(gpus(), {CUDA: value})
    assert [entry["event"] for entry in logs] == [
        f"{CUDA}='3,seven': 'seven' names no single device, so it ends the list",
        f"{CUDA}='3,3': '3' names a device again, which hides every device",
    ]


def test_select_picks_by_number_address_or_uuid_within_the_mask():
    result = offered(gpus(), {CUDA: "0,1,3"}, select=("GPU-D00D", "0000:01:00.0", "2"))
    assert buses(result) == [1, 3]
    assert result.withheld == {
        "0000:00:00.0": "not in accelerators.select",
        "0000:02:00.0": f"hidden by {CUDA}",
    }


def test_a_selected_accelerator_that_is_not_there_is_a_reason():
    (reason,) = offered(gpus(), select=("0", "7")).reasons
    assert reason.code == "accelerator_not_found"


def test_one_vendor_has_each_type_and_types_count_apart(machine):
    machine.add_amd_gpu("0000:01:00.0")
    machine.add_tpus(1)
    machine.add_nvidia_gpu("0000:02:00.0")
    result = machine.offer()
    assert [(d.vendor, d.ordinal) for d in result.devices] == [("google", 0), ("nvidia", 0)]
    assert result.mask[ROCR] == ""
    assert [d.vendor for d in machine.offer(select=("1",)).devices] == ["amd"]


def test_amd_partitions_that_share_a_uuid_are_masked_by_index_in_pci_order(machine):
    machine.add_amd_gpu("0000:63:00.0", partitions=2)
    machine.add_amd_gpu("0000:03:00.0", partitions=2)
    mask = machine.offer().mask
    assert mask == {ROCR: "2,3,0,1"}
    assert masks.conflicting_variables(mask) == [HIP, CUDA, "GPU_DEVICE_ORDINAL"]


@pytest.mark.parametrize(
    ("version", "advertised"), [("580.1", [0, 2, 3]), ("535.54.03", [0]), (None, [0])]
)
def test_only_mig_instances_that_one_process_can_use_are_advertised(machine, version, advertised):
    first, second = machine.add_nvidia_gpus(2)
    machine.nvml.set(version=version)
    uuids = [
        first.add_mig_instance(0, gpu_instance=1),
        first.add_mig_instance(1, gpu_instance=1, compute_instance=1),
        first.add_mig_instance(2, gpu_instance=2),
        second.add_mig_instance(0, gpu_instance=1),
    ]
    result = machine.offer()
    assert [device.uuid for device in result.devices] == [uuids[n] for n in advertised]
    assert result.mask[CUDA] == ",".join(uuids[n] for n in advertised)


def test_whole_gpus_and_mig_instances_are_never_mixed(machine):
    split, whole = machine.add_nvidia_gpus(2)
    instances = [split.add_mig_instance(n, gpu_instance=n + 1) for n in range(2)]
    assert machine.offer().mask[CUDA] == whole.uuid
    assert machine.offer(select=(instances[1],)).mask[CUDA] == instances[1]
    for name in (instances[1], f"MIG-{split.uuid}/2/0"):
        assert machine.offer({CUDA: name}).mask[CUDA] == instances[1]


def test_part_of_a_tpu_host_is_masked_with_its_shape(machine):
    machine.add_tpus(4, "0076", functions=2)
    assert machine.offer().mask == {"TPU_VISIBLE_CHIPS": "0,1,2,3"}
    half = machine.offer({"TPU_VISIBLE_CHIPS": "3,2"})
    assert (len(half.devices), half.reasons) == (4, ())
    assert half.mask["TPU_VISIBLE_CHIPS"] == "2,3"
    assert half.mask["TPU_CHIPS_PER_PROCESS_BOUNDS"] == "1,2,1"
    (reason,) = machine.offer({"TPU_VISIBLE_CHIPS": "0,1,2"}).reasons
    assert reason.code == "unusable_tpu_count"


def test_links_name_advertised_ordinals_and_cross_switches(machine):
    first, lost, third, fourth = machine.add_nvidia_gpus(4)
    first.add_links(4, nvml.TO_GPU, lost.address)
    first.add_links(2, nvml.TO_GPU, third.address)
    third.add_links(2, nvml.TO_GPU, first.address)
    first.add_links(6, nvml.TO_SWITCH)
    fourth.add_links(5, nvml.TO_SWITCH)
    lost.fall_off_the_bus()
    assert machine.offer().devices[0].links == (Link(1, "NVLink", 2), Link(2, "NVLink", 5))


@pytest.mark.parametrize(("vendor", "variable"), [("nvidia", CUDA), ("amd", ROCR)])
def test_the_mask_is_by_index_while_nothing_is_withheld(vendor, variable):
    assert offered(gpus(vendor)).mask[variable] == "0,1,2,3"
    assert offered(gpus(vendor), select=("1",)).mask[variable] == UUIDS[1]


def test_an_integrated_gpu_is_offered_only_alone_or_by_name(machine):
    machine.add_amd_gpu("0000:0e:00.0", target=100306, memory=2**29)
    assert buses(machine.offer()) == [0x0E]
    machine.add_amd_gpu("0000:03:00.0", target=110000)
    assert buses(machine.offer()) == buses(machine.offer({ROCR: "0,1"})) == [3]
    assert buses(machine.offer(select=("1",))) == [0x0E]


def test_a_lost_gpu_brings_no_change_of_vendor(machine):
    machine.add_amd_gpu("0000:01:00.0")
    machine.add_nvidia_gpu("0000:02:00.0").fall_off_the_bus()
    assert machine.offer().devices == ()
    machine.bind("0000:02:00.0", "nouveau")
    assert buses(machine.offer()) == [1]


def test_only_an_nvlink_domain_is_advertised_as_a_fabric(machine):
    machine.add_nvidia_gpu("0000:02:00.0").answer(fabric="3 0 1 7")
    assert machine.offer().devices[0].fabric.endswith(".7")
    hive = Accelerator(type="GPU", vendor="amd", pci_address="0000:01:00.0", fabric="af")
    assert offered(Inventory((hive,))).devices[0].fabric is None
