import pytest

from lab.machines import KFD_NODES, verdicts
from nodeagent import config
from nodeagent.errors import SettingsError

GIB = 2**30


def test_no_look_alike_is_counted(machine):
    look_alikes = [
        ("10de:1af1", "0680", "nvidia-nvswitch"),
        ("10de:22ba", "0403", "snd_hda_intel"),
        ("1002:6758", "0300", "radeon"),
        ("1002:aa90", "0403", "snd_hda_intel"),
        ("102b:0536", "0300", "mgag200"),
        ("1a03:2000", "0300", "ast"),
        ("8086:46a6", "0300", "i915"),
        ("1b36:0005", "1200", None),
        ("1022:17f0", "1180", "amdxdna"),
        ("1ae0:0042", "0200", "gve"),
        ("1ae0:001f", "0108", "nvme"),
        ("1d0f:ec20", "0200", "ena"),
        ("1d0f:efa0", "0200", "efa"),
        ("15b3:a2dc", "0200", "vfio-pci"),
    ]
    for bus, function in enumerate(look_alikes):
        machine.add_function(f"0000:{bus:02x}:00.0", *function)
    card = machine.add_function("0000:40:00.0", "10de:20b5", "0302")
    for number, pci_id in enumerate(("10de:20b5", "1002:74b5", "8086:56c0"), start=1):
        virtual = machine.add_function(f"0000:40:0{number}.4", pci_id, "0302", "vfio-pci")
        machine.link(virtual / "physfn", card)
    assert [found.pci_address for found in machine.scan().accelerators] == ["0000:40:00.0"]


@pytest.mark.parametrize(
    ("device", "options", "model", "per_chip", "gib_per_device"),
    [
        ("0027", {"subsystem_device": "0x004e", "driver": "accel"}, "TPU v2", 2, 8),
        ("0027", {"subsystem_device": "0x004f", "driver": "accel"}, "TPU v3", 2, 16),
        ("005e", {"driver": "accel"}, "TPU v4", 1, 32),
        ("0062", {}, "TPU v5p", 1, 95),
        ("0063", {}, "TPU v5e", 1, 16),
        ("006f", {}, "TPU v6e", 1, 32),
        ("0076", {"functions": 2}, "TPU 7x", 2, 96),
    ],
)
def test_tpu_chips_are_scanned_and_their_cores_advertised(
    machine, device, options, model, per_chip, gib_per_device
):
    machine.add_tpus(4, device, **options)
    assert [chip.model for chip in machine.scan().accelerators] == [model] * 4
    assert [(d.type, d.ordinal, d.memory_bytes) for d in machine.offer().devices] == [
        ("TPU", ordinal, gib_per_device * GIB) for ordinal in range(4 * per_chip)
    ]


@pytest.mark.parametrize(
    ("device", "options", "files"),
    [
        ("005e", {"driver": "accel"}, ("/dev/accel1",)),
        ("0076", {"functions": 2}, ("/dev/vfio/2", "/dev/vfio/3")),
    ],
)
def test_tpu_device_files(machine, device, options, files):
    machine.add_tpus(2, device, **options)
    assert machine.scan().accelerators[1].device_files == files


def test_a_tpu_without_a_driver_is_unavailable(machine):
    machine.add_tpus(2)
    machine.bind("0000:00:05.0", None)
    assert verdicts(machine.scan()) == ["unknown not_checked", "unavailable no_driver"]


@pytest.mark.parametrize(
    ("pci_id", "driver", "expected", "mask"),
    [
        ("1da3:1020", "habanalabs", ("HPU", "Gaudi 2", 1), {"HABANA_VISIBLE_MODULES": "6"}),
        (
            "1d0f:7064",
            "neuron",
            ("NEURON", "Inferentia", 4),
            {"NEURON_RT_VISIBLE_CORES": "4,5,6,7"},
        ),
        ("8086:0bd5", "i915", ("XPU", "Data Center GPU Max", 1), {"ZE_AFFINITY_MASK": "1"}),
    ],
)
def test_accelerators_known_by_id(machine, pci_id, driver, expected, mask):
    machine.add_function("0000:01:00.0", pci_id, "1200", driver, module_id=7)
    machine.add_function("0000:02:00.0", pci_id, "1200", driver, module_id=6)
    machine.add_function("0000:03:00.0", pci_id, "1200", "vfio-pci")
    assert verdicts(machine.scan()) == [*["unknown not_checked"] * 2, "unavailable reserved"]
    offered = machine.offer(select=("1",))
    assert (offered.devices[0].type, offered.devices[0].model, len(offered.devices)) == expected
    assert offered.mask.items() >= mask.items()


def test_a_setting_gives_any_other_id_a_type(machine):
    machine.add_function("0000:01:00.0", "1e52:401e", "1200", "tenstorrent")
    machine.add_tpus(1)
    variable = {"NODEAGENT_ACCELERATORS_TYPES": '{" 0x1E52:401E" = "tt", "1ae0:0063" = "MINE"}'}
    types = config.load(environ=variable).settings.accelerators.types
    assert [(d.type, d.ordinal) for d in machine.offer(types=types).devices] == [
        ("TPU", 0),
        ("TT", 0),
    ]


@pytest.mark.parametrize(
    ("setting", "value", "complaint"),
    [
        ("TYPES", '{"1e52" = "TT"}', "not a PCI id"),
        ("TYPES", '{"1e52:401e" = "my-type"}', "a letter, then"),
        ("TYPES", '{"1e52:401e" = "cpu"}', "TensorFlow's own"),
        ("TYPES", '{"1e52:401e" = "A", "1E52:401E" = "B"}', "two types"),
        ("SELECT", "0,first", "'first' is not a number from scan"),
        ("SELECT", "[-1]", "'-1' is not a number from scan"),
    ],
)
def test_bad_settings_are_explained(setting, value, complaint):
    with pytest.raises(SettingsError, match=complaint):
        config.load(environ={f"NODEAGENT_ACCELERATORS_{setting}": value})


@pytest.mark.parametrize("typed", [" 1, 00000000:9B:00.0 ,gpu-8932,", '[1, "9b:00", "GPU-8932"]'])
def test_select_takes_every_spelling(typed):
    settings = config.load(environ={"NODEAGENT_ACCELERATORS_SELECT": typed}).settings
    assert settings.accelerators.select == ("1", "0000:9b:00.0", "GPU-8932")


def test_an_amd_gpu_is_described_from_kfd(machine):
    machine.add_amd_gpu("0000:63:00.0", xgmi_to=[2], memory=192 * GIB)
    machine.add_amd_gpu("0000:03:00.0", xgmi_to=[1])
    first, second = machine.scan().accelerators
    assert (second.model, second.compute_capability) == ("AMD Instinct MI300X", "gfx942")
    assert (second.uuid, second.memory_bytes) == ("GPU-6300000000000000", 192 * GIB)
    assert (second.runtime_index, second.device_files) == (0, ("/dev/dri/renderD128",))
    assert [(link.type, link.pci_address) for link in first.links] == [("XGMI", "0000:63:00.0")]


def test_amd_cards_that_kfd_does_not_list(machine):
    machine.add_amd_gpu("0000:01:00.0")
    machine.write(f"{KFD_NODES}/1", properties="\0garbled")
    machine.add_function("0000:02:00.0", "1002:740f", "0380")
    machine.add_amd_gpu("0000:03:00.0")
    expected = ["unhealthy not_seen_by_driver", "unavailable no_driver", "healthy"]
    assert verdicts(machine.scan()) == expected
