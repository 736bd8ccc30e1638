import pytest

from lab import nvml
from nodeagent.accelerators.reports import Reader
from nodeagent.accelerators.vendor import Rescan
from nodeagent.hardware.kernel_log import KernelMessage
from nodeagent.settings.accelerators import AcceleratorSettings

OFF_THE_BUS = [
    "NVRM: The NVIDIA GPU 0000:b3:00.0",
    "NVRM: (PCI ID: 10de:26b5) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
]


def reports(messages, **settings):
    records = [KernelMessage(1, 0, message) for message in messages]
    return [
        report
        for _, report in Reader(AcceleratorSettings(**{"ignore_xids": ()} | settings)).read(records)
    ]


def outcome(xid, details="details", **settings):
    message = f"NVRM: Xid (PCI:0008:01:00): {xid}, pid=1, name=train, {details}"
    (report,) = reports([message], **settings) or [None]
    return report and ("scan" if isinstance(report, Rescan) else report.condition.health)


@pytest.mark.parametrize(
    ("messages", "alarms"),
    [
        (
            ["NVRM: Xid (PCI:0000:b3:00): 79, pid='<unknown>', GPU has fallen off the bus."],
            ["lost"],
        ),
        (["NVRM: Xid (PCI:0000:b3:00 GPU-I:01 GPU-CI:00): 94, Contained"], ["xid_94"]),
        (["NVRM: Xid (0000:B3:00): 48, DBE"], ["xid_48"]),
        (["NVRM: GPU 0000:b3:00.0: GPU has fallen off the bus.", "NVRM: serial 1"], ["lost"]),
        (["NVRM: GPU at 0000:b3:00.0 has fallen off the bus."], ["lost"]),
        (
            [
                "NVRM: GPU at PCI:0000:01:00: GPU-5096",
                "NVRM: GPU 0000:b3:00.0: GPU has fallen off the bus.",
            ],
            ["lost"],
        ),
        ([r"\x0a".join(OFF_THE_BUS)], ["lost"]),
        ([*OFF_THE_BUS, "NVRM: API mismatch"], ["lost"]),
        ([OFF_THE_BUS[0], "NVRM: is not supported by this driver."], []),
        (["python[7]: NVRM: Xid (PCI:0000:b3:00): 79,", "NVRM: Xid (PCI:::): 79,"], []),
    ],
)
def test_kernel_messages(messages, alarms):
    assert [fault.key for fault in reports(messages)] == [("0000:b3:00.0", code) for code in alarms]


@pytest.mark.parametrize(
    ("xids", "expected"),
    [
        ((8, 13, 14, 31, 32, 43, 45, 68, 69, 93, 105, 108, 121, 135, 137, 157, 161, 162), None),
        ((63, 92, 94, 78, 159), "degraded"),
        ((1, 142, 172, 999), "degraded"),
        ((46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), "unhealthy"),
        ((48, 54, 74, 79, 151), "unhealthy"),
        ((154,), "scan"),
    ],
)
def test_xids_follow_the_catalogue(xids, expected):
    assert {xid: outcome(xid) for xid in xids} == dict.fromkeys(xids, expected)


@pytest.mark.parametrize("xid", [144, 145, 150])
@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ("RLW_SRC_TRACK Nonfatal XC1 i0 Link 05 (0x040868e2 0x00000008)", "scan"),
        ("Fatal, RLW_SRC_TRACK Nonfatal XC1 i0 Link 05", "scan"),
        ("NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6 0x00000000)", "unhealthy"),
        ("a form that is new", "degraded"),
    ],
)
def test_nvlink_xids_go_by_the_word_in_the_message(xid, details, expected):
    assert outcome(xid, details) == expected


def test_any_xid_can_be_ignored():
    assert [outcome(xid, ignore_xids=(79, 109, 999)) for xid in (79, 109, 999)] == [None] * 3


@pytest.mark.parametrize(
    ("xid", "answers", "verdict"),
    [
        (79, {}, "healthy"),
        (79, {"all": nvml.LOST}, "unhealthy lost"),
        (48, {"uncorrected_errors": 0}, "healthy"),
        (
            48,
            {"uncorrected_errors": 1, "recovery_action": 0},
            "unhealthy ecc_uncorrected fault_xid_48",
        ),
        (48, {}, "unhealthy fault_xid_48"),
        (119, {"recovery_action": 0}, "healthy"),
        (119, {"uncorrected_errors": 0}, "unhealthy fault_xid_119"),
        (109, {"recovery_action": 0}, "degraded fault_xid_109"),
    ],
)
def test_an_xid_from_the_backlog_counts_unless_a_reset_shows(machine, gpus, xid, answers, verdict):
    gpus[0].answer(**answers)
    gpus[0].log_xid(xid, sequence=7)
    assert machine.check() == [verdict, "healthy"]
    gpus[0].log_xid(xid, sequence=7)
    assert machine.check() == [verdict, "healthy"]


def test_an_xid_from_the_backlog_waits_for_nvml_to_answer(machine, gpus):
    gpus[0].log_xid(79)
    machine.nvml.set(init=nvml.UNKNOWN_ERROR)
    assert machine.check()[0] == "unhealthy fault_lost nvml_failed"
    machine.nvml.set(init="ok")
    assert machine.check()[0] == "healthy"


def test_one_contained_error_leaves_every_mig_instance(machine, gpus):
    for number in range(7):
        gpus[0].add_mig_instance(number, gpu_instance=number + 1)
    gpus[0].answer(uncorrected_errors=1)
    machine.log("NVRM: Xid (PCI:0000:10:00 GPU-I:05): 94, pid=7194, Contained: CE User Channel")
    assert machine.check()[0] == "degraded ecc_contained fault_xid_94"
    assert len(machine.offer(select=("0",)).devices) == 7
    gpus[0].log_xid(95)
    assert machine.check()[0].startswith("unhealthy fault_xid_95")


def test_mig_that_this_user_may_not_open_still_explains_errors_and_links(machine, gpus):
    machine.add_function("0000:c0:00.0", "10de:1af1", "0680", "nvidia-nvswitch")
    gpus[1].add_links(12, nvml.TO_SWITCH)
    gpus[1].answer(p2p_status=5)
    gpus[0].add_mig_instance(0, gpu_instance=1, handle=nvml.NO_PERMISSION)
    gpus[0].answer(uncorrected_errors=1)
    health, *codes = machine.check()[0].split()
    assert health == "unavailable"
    assert set(codes) - {"fabric_manager_not_found"} == {"no_permission", "ecc_contained"}


def test_a_remembered_xid_obeys_its_checks_mode(machine, gpus):
    gpus[0].log_xid(74)
    assert machine.check(report_only=("xid",))[0] == "degraded fault_xid_74"
    assert machine.check(off=("xid",))[0] == "healthy"
    assert machine.check()[0] == "unhealthy fault_xid_74"
