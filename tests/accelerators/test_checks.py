"""Heat, PCIe, AMD's counters and faults that recur."""

import json

import pytest

from lab.machines import verdicts

ROOT_PORT, SWITCH = "0000:00:01.0", "0000:01:00.0"


@pytest.mark.parametrize(
    ("answers", "verdict"),
    [
        ({"clock_events": 0x08}, "degraded hardware_slowdown"),
        ({"clock_events": 0x48}, "degraded hardware_slowdown"),
        ({"clock_events": 0x80}, "degraded hardware_slowdown"),
        ({"clock_events": 0x01 | 0x04 | 0x20}, "healthy"),
        ({"clock_events": 0, "clock_events_once": 0x08}, "healthy"),
        ({"temperature": 86, "gpu_limit": 85, "slowdown_limit": 89}, "degraded too_hot"),
        ({"temperature": 90, "slowdown_limit": 89}, "degraded too_hot"),
        ({"memory_temperature": 96, "memory_limit": 95}, "degraded too_hot"),
        ({"temperature": 90, "margin": -3}, "degraded too_hot"),
        ({"temperature": 85, "gpu_limit": 85, "margin": 0}, "healthy"),
        ({"temperature": 99, "memory_temperature": 99, "memory_limit": 0}, "healthy"),
    ],
)
def test_slowdown_and_heat(machine, answers, verdict):
    machine.add_nvidia_gpu("0000:01:00.0").answer(**answers)
    assert verdicts(machine.scan()) == [verdict]


def test_checks_that_are_off_or_only_report_withdraw_nothing(machine):
    machine.add_nvidia_gpu("0000:01:00.0").answer(uncorrected_errors=1, clock_events=0x40)
    modes = {"off": ("gpu_slowdown",), "report_only": ("gpu_memory",)}
    assert verdicts(machine.scan(**modes)) == ["degraded ecc_uncorrected"]


def add_card(machine, bus, current, most=16, **place):
    machine.add_amd_gpu(address := f"0000:{bus}:00.0", **place)
    return machine.write(machine.function(address), current_link_width=current, max_link_width=most)


def test_a_link_narrower_than_its_like_is_found_also_above_the_card(machine):
    add_card(machine, 10, 16)
    add_card(machine, 11, 8)
    machine.add_function(ROOT_PORT, "8086:352a", "0604", current_link_width=4, max_link_width=16)
    add_card(machine, 12, 16, bridges=[ROOT_PORT])
    assert verdicts(machine.scan()) == ["healthy", *["degraded pcie_link_narrow"] * 2]


def test_a_narrow_slot_and_a_made_up_link_are_no_faults(machine):
    add_card(machine, 10, 16)
    machine.add_function(ROOT_PORT, "8086:352a", "0604", current_link_width=4, max_link_width=4)
    add_card(machine, 11, 4, bridges=[ROOT_PORT])
    add_card(machine, 12, 0)
    add_card(machine, 13, 63)
    assert verdicts(machine.scan()) == ["healthy"] * 4


def test_half_the_lanes_are_a_fault_only_if_there_were_more_in_this_boot(machine):
    card = add_card(machine, 10, 8)
    assert machine.check() == ["healthy"]
    machine.write(card, current_link_width=4)
    assert machine.check() == ["degraded pcie_link_narrow"]
    machine.write(card, current_link_width=8)
    assert machine.check() == ["healthy"]


def count_errors(machine, address, **totals):
    for kind, total in totals.items():
        file = machine.function(address) / f"aer_dev_{kind}"
        file.unlink(missing_ok=True)
        if total is not None:
            file.write_text(f"Undefined 0\nUnsupReq 7\nTOTAL_ERR_{kind.upper()} {total}\n")


@pytest.mark.parametrize("end", [SWITCH, "0000:10:00.0"])
@pytest.mark.parametrize(
    ("kind", "totals", "verdict"),
    [
        ("fatal", [0, 1], "unhealthy fault_pcie_fatal"),
        ("fatal", [0, None, 1, 0], "unhealthy fault_pcie_fatal"),
        ("fatal", [1, 1], "degraded fault_pcie_fatal_earlier"),
        ("nonfatal", [3, 4], "degraded fault_pcie_nonfatal"),
        ("nonfatal", [9, 0, 1], "degraded fault_pcie_nonfatal"),
        ("nonfatal", [3, None, "garbled", 3], "healthy"),
        ("nonfatal", [2**64 - 1, 0], "healthy"),
        ("correctable", [0, 5000], "healthy"),
    ],
)
def test_pcie_errors_count_when_they_rise(machine, end, kind, totals, verdict):
    machine.add_function(SWITCH, "1000:c030", "0604", bridges=[ROOT_PORT])
    machine.add_amd_gpu("0000:10:00.0", bridges=[ROOT_PORT, SWITCH])
    for total in totals:
        count_errors(machine, end, **{kind: total})
        found = machine.check()
    assert found == verdicts(machine.scan()) == [verdict]


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"umc_err_count": "ue: 1\nce: 0"}, "unhealthy fault_ras_uncorrected"),
        ({"aca_xgmi_wafl": "ue: 2\nce: 0\nde: 0"}, "unhealthy fault_ras_uncorrected"),
        ({"umc_err_count": "ue: 0\nce: 0\nde: 1"}, "degraded fault_ras_deferred"),
        (
            {"gpu_vram_bad_pages": "0x01 : 0x1000 : R\n0x02 : 0x1000 : P"},
            "degraded bad_page_pending",
        ),
        ({"gpu_vram_bad_pages": "0x01 : 0x1000 : F"}, "degraded bad_page_not_retired"),
        ({"gpu_vram_bad_pages": "0x01 : 0x1000 : R", "umc_err_count": "ue: 0\nce: 412"}, "healthy"),
        ({"gfx_err_count": "Query currently inaccessible", "features": "ue: 1"}, "healthy"),
    ],
)
def test_amd_ras_counters(machine, files, verdict):
    machine.write(add_card(machine, 10, 16) / "ras", **files)
    assert verdicts(machine.scan()) == [verdict]


def test_an_amd_error_outlasts_a_counter_that_resets_and_a_cleared_one_stays_cleared(machine):
    ras = machine.write(add_card(machine, 10, 16) / "ras", umc_err_count="ue: 1")
    assert len(machine.clear_faults()) == 1
    assert machine.check() == ["healthy"]
    machine.write(ras, umc_err_count="ue: 2")
    machine.check()
    machine.write(ras, umc_err_count="ue: 0")
    assert machine.check() == ["unhealthy fault_ras_uncorrected"]


def test_a_check_that_is_off_reads_nothing(machine):
    machine.write(add_card(machine, 10, 16) / "ras", umc_err_count="ue: 1")
    assert verdicts(machine.scan(source := machine.source(), off=("amd_ras",))) == ["healthy"]
    assert not any("ras" in path for path in source.readings.files)


def fail_in_boots(machine, gpu, count, **answers):
    for _ in range(count):
        gpu.answer(**answers)
        machine.check()
        last = machine.check()
        gpu.answer(**dict.fromkeys(answers))
        machine.reboot()
    return last


def test_a_gpu_that_fails_in_three_boots_is_named_until_it_is_replaced(machine, gpus):
    assert (
        fail_in_boots(machine, gpus[0], 2, uncorrected_errors=1)[0] == "unhealthy ecc_uncorrected"
    )
    assert machine.check() == ["healthy", "healthy"]
    assert fail_in_boots(machine, gpus[0], 1, recovery_action=1)[0].endswith("recurring_fault")
    machine.clear_faults()
    (reason,) = machine.scan().accelerators[0].reasons
    assert reason.message.endswith(
        "in 3 boots of the last 30 days (ecc_uncorrected, reset_required)"
    )
    gpus[0].answer(uuid="GPU-new")
    assert verdicts(machine.scan()) == ["healthy", "healthy"]
    gpus[0].answer(uuid=gpus[0].uuid)
    machine.clear_faults(gpus[0].address, with_history=True)
    assert verdicts(machine.scan()) == ["healthy", "healthy"]


def test_a_fabric_that_starts_late_at_each_boot_is_not_held_against_a_gpu(machine, gpus):
    assert fail_in_boots(machine, gpus[0], 3, fabric="2 0 0 0")[0] == "unhealthy fabric_not_ready"


@pytest.mark.parametrize(
    ("times", "verdict"), [([9e9] * 3, "degraded recurring_fault"), ([1e9, 9e9, 9e9], "healthy")]
)
def test_the_history_has_format_1_and_forgets_old_boots(machine, gpus, times, verdict):
    gpu = {"uuid": gpus[0].uuid, "pci_address": "0000:99:00.0", "code": "lost"}
    failures = [gpu | {"time": time, "boot": boot} for boot, time in enumerate(times, start=1)]
    file = machine.write("var/lib/nodeagent") / "accelerator-history.json"
    file.write_text(json.dumps({"format_version": 1, "failures": failures}))
    assert verdicts(machine.scan())[0] == verdict


def test_a_damaged_history_is_kept_and_stops_nothing(machine, gpus):
    (file := machine.write("var/lib/nodeagent") / "accelerator-history.json").write_text("{")
    gpus[0].fall_off_the_bus()
    assert (machine.check(), file.read_text()) == (["unhealthy lost", "healthy"], "{")
