import contextlib
import os
import select
import shutil
import subprocess
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
from structlog.testing import capture_logs

from lab import nvml
from lab.machines import settings_with, verdicts
from nodeagent.accelerators import memory
from nodeagent.accelerators.watch import FaultWatch
from nodeagent.errors import NodeAgentError
from nodeagent.settings import Settings

SAMPLE = Path(__file__).with_name("samples") / "accelerator-faults-1.json"


def memory_of(machine):
    return Path(f"{machine.root}{memory.FILE}")


@contextlib.contextmanager
def daemon(machine, **settings):
    with FaultWatch(settings_with(**settings), str(machine.root)) as watch:
        rescan(watch)
        yield watch


def rescan(watch):
    watch.follow(inventory := watch.scan())
    return verdicts(inventory)


def await_verdicts(watch, expected):
    """Scan whenever the watch asks for it. A scan in a hurry may lack NVML's latest answers."""
    found = None
    while found != expected and select.select([watch], [], [], 30)[0]:
        if watch.read():
            found = rescan(watch)
    assert found == expected


@pytest.fixture
def listeners():
    """Lists the children started since the test began."""
    earlier = psutil.Process().children()
    return lambda: [child for child in psutil.Process().children() if child not in earlier]


@pytest.mark.parametrize(
    ("xid", "verdict"),
    [
        (79, "unhealthy fault_lost"),
        (119, "unhealthy fault_xid_119"),
        (62, "unhealthy fault_xid_62"),
        (94, "degraded fault_xid_94"),
    ],
)
def test_an_xid_marks_its_gpu_even_after_a_restart(machine, gpus, xid, verdict):
    with daemon(machine) as watch:
        gpus[0].log_xid(13)
        gpus[1].log_xid(xid)
        await_verdicts(watch, ["healthy", verdict])
    with daemon(machine) as watch:
        assert rescan(watch) == ["healthy", verdict]
    memory_of(machine).unlink()  # As a reboot does.
    assert verdicts(machine.scan()) == ["healthy", "healthy"]


def test_harmless_and_repeated_xids_ask_for_no_scan(machine, gpus):
    with daemon(machine, ignore_xids=(48,)) as watch:
        gpus[0].log_xid(48)
        assert not watch.read()
        for xid in 119, 145:
            gpus[0].log_xid(xid, "RLW_CTRL Nonfatal XC0")
            assert watch.read()
            gpus[0].log_xid(xid, "RLW_CTRL Nonfatal XC0")
            assert not watch.read()


def test_a_changed_recovery_action_is_read_from_nvml(machine, gpus):
    with daemon(machine) as watch:
        gpus[0].answer(recovery_action=1)
        gpus[0].log_xid(154)
        await_verdicts(watch, ["unhealthy reset_required", "healthy"])


def test_nvml_events_report_xids_and_ecc_errors(machine, gpus, listeners):
    with daemon(machine) as watch:
        gpus[1].send_event(48)
        await_verdicts(watch, ["healthy", "unhealthy fault_xid_48"])
        gpus[0].answer(uncorrected_errors=1)
        gpus[0].send_event(0, nvml.DOUBLE_BIT_EVENT)
        await_verdicts(watch, ["unhealthy ecc_uncorrected", "unhealthy fault_xid_48"])
        assert not listeners()


def test_a_lost_gpu_stays_withdrawn_while_nvml_is_silent_and_returns_when_reset(machine, gpus):
    with daemon(machine) as watch:
        # The delivery of this harmless event shows that the listener has opened the GPUs.
        gpus[1].send_event(13)
        select.select([watch], [], [], 30)
        gpus[0].fall_off_the_bus()
        await_verdicts(watch, ["unhealthy lost", "healthy"])
        machine.nvml.set(init=nvml.UNKNOWN_ERROR)
        assert rescan(watch)[0] == "unhealthy fault_lost nvml_failed"
        machine.nvml.set(init="ok")
        gpus[0].recover()
        assert rescan(watch) == ["healthy", "healthy"]
    assert memory.MemoryFile(str(machine.root)).recall().faults == ()


def test_a_gpu_lost_between_a_scan_and_the_listeners_start_is_noticed(machine, gpus):
    stale = machine.scan()
    gpus[0].fall_off_the_bus()
    with FaultWatch(Settings(), str(machine.root)) as watch:
        watch.follow(stale)
        await_verdicts(watch, ["unhealthy lost", "healthy"])


def test_a_reset_clears_a_fault_that_the_driver_confirmed(machine, gpus):
    with daemon(machine) as watch:
        gpus[0].answer(recovery_action=1)
        gpus[0].log_xid(95)
        await_verdicts(watch, ["unhealthy reset_required fault_xid_95", "healthy"])
    gpus[0].answer(recovery_action=0)
    assert verdicts(machine.scan()) == ["healthy", "healthy"]


def test_a_gpu_that_leaves_the_bus_is_still_listed_until_it_returns(machine, gpus):
    with daemon(machine) as watch:
        machine.remove_function(gpus[1].address)
        assert rescan(watch) == ["healthy", "unhealthy lost"]
        assert machine.scan().accelerators[1].uuid == gpus[1].uuid
        machine.add_function(gpus[1].address, "10de:2330", "0302", "nvidia")
        assert rescan(watch) == ["healthy", "healthy"]


def test_the_backlog_counts_but_does_not_revive_a_cleared_fault(machine, gpus):
    gpus[0].log_xid(119, sequence=40)
    with daemon(machine) as watch:
        assert rescan(watch) == ["unhealthy fault_xid_119", "healthy"]
    machine.clear_faults(gpus[0].address)
    gpus[0].log_xid(119, sequence=40)
    gpus[1].log_xid(74, sequence=41)
    with daemon(machine) as watch:
        assert rescan(watch) == ["healthy", "unhealthy fault_xid_74"]


def test_a_listener_runs_only_when_there_is_something_to_hear(machine, monkeypatch, listeners):
    monkeypatch.setenv(*machine.environment.popitem())
    machine.add_tpus(1)
    with capture_logs() as logs, daemon(machine) as watch:
        assert (listeners(), logs) == ([], [])
        machine.add_nvidia_gpu("0000:10:00.0")
        rescan(watch)
        assert len(listeners()) == 1
        assert [entry["event"] for entry in logs if entry["log_level"] == "warning"] == [
            "cannot follow /dev/kmsg for Xid errors: No such file or directory"
        ]
    with daemon(machine, nvml_events=False):
        assert not listeners()


def test_a_dead_listener_is_replaced_at_the_next_scan(machine, gpus, listeners):
    with daemon(machine) as watch:
        listeners()[0].kill()
        assert select.select([watch], [], [], 30)[0]
        assert not watch.read()
        assert not select.select([watch], [], [], 0)[0]
        rescan(watch)
        gpus[0].send_event(79)
        await_verdicts(watch, ["unhealthy fault_lost", "healthy"])


def test_a_pipe_as_kernel_log_outlives_its_writers(machine, gpus):
    machine.close_kernel_log()
    with daemon(machine) as watch:
        for gpu in gpus:
            (machine.root / "dev/kmsg").write_text(f"4,1,0,-;NVRM: Xid (PCI:{gpu.address}): 64,\n")
            assert watch.read()
            assert not select.select([watch], [], [], 0)[0]


def test_format_1_is_still_read(machine, gpus):
    memory_of(machine).parent.mkdir(parents=True)
    shutil.copy(SAMPLE, memory_of(machine))
    assert verdicts(machine.scan()) == ["healthy", "unhealthy fault_xid_119"]


def test_a_damaged_memory_is_reported_and_kept(machine):
    memory_of(machine).parent.mkdir(parents=True)
    memory_of(machine).write_text("{")
    with pytest.raises(NodeAgentError, match="is damaged"):
        machine.scan()
    with pytest.raises(NodeAgentError, match="is damaged"):
        machine.clear_faults()
    assert memory_of(machine).read_text() == "{"


def test_a_fault_is_dated_when_it_was_logged_and_keeps_that_date(machine, gpus):
    gpus[0].log_xid(119)
    with daemon(machine) as watch:
        start = time.time()
        gpus[1].log_xid(119)
        assert watch.read()
        end = time.time()
        gpus[1].log_xid(119)
        watch.read()
        earlier, live = (gpu.reasons[0].since for gpu in watch.scan().accelerators)
    assert earlier == pytest.approx(time.time() - time.monotonic(), abs=5)
    assert start <= live <= end


def test_a_fault_withdraws_its_gpu_while_run_is_full_and_is_stored_later(machine, gpus, sandbox):
    sandbox.shell("mkdir /mnt/small; mount -t tmpfs -o size=16k tmpfs /mnt/small")
    (machine.root / "run").symlink_to(small := sandbox.path("/mnt/small"))
    with capture_logs() as logs, daemon(machine) as watch:
        sandbox.run("sh", "-c", "cat /dev/zero >/mnt/small/filler", status=1)
        gpus[0].log_xid(48)
        await_verdicts(watch, ["unhealthy fault_xid_48", "healthy"])
        assert rescan(watch) == ["unhealthy fault_xid_48", "healthy"]
        assert verdicts(machine.scan()) == ["healthy", "healthy"]
        (small / "filler").unlink()
        rescan(watch)
    assert verdicts(machine.scan()) == ["unhealthy fault_xid_48", "healthy"]
    (complaint,) = (entry["event"] for entry in logs if entry["log_level"] == "error")
    assert "No space left" in complaint


def test_a_slow_nvml_gives_its_verdict_late(machine, gpus):
    machine.nvml.set(init="sleep 2")
    gpus[1].answer(uncorrected_errors=1)
    with daemon(machine, timeout=1, nvml_events=False) as watch:
        assert rescan(watch) == ["unknown nvml_timeout"] * 2
        await_verdicts(watch, ["healthy", "unhealthy ecc_uncorrected"])
        gpus[1].answer(uncorrected_errors=0)
        rescan(watch)
        await_verdicts(watch, ["healthy", "healthy"])


def test_an_xid_does_not_wait_for_a_gpu_that_hangs_nvml(machine, gpus, listeners):
    with daemon(machine, timeout=250, nvml_events=False) as watch:
        gpus[0].answer(memory=nvml.HANG)
        gpus[0].log_xid(119)
        await_verdicts(watch, ["unhealthy fault_xid_119", "healthy"])
        (probe,) = listeners()
        probe.kill()


def test_a_flood_of_messages_hides_no_fault_and_is_read_in_portions(machine, gpus):
    noise = "4,1,0,-;NVRM: Xid (PCI:0000:10:00): 13, " + "Graphics Exception " * 20
    fault = "4,2,0,-;NVRM: Xid (PCI:0000:11:00): 48, DBE"
    script = f"(yes '{noise}' | head -20000; echo '{fault}'; yes 4,3,0,-) >{machine.root}/dev/kmsg"
    with daemon(machine) as watch:
        flood = subprocess.Popen(["sh", "-c", script], process_group=0)
        try:
            await_verdicts(watch, ["healthy", "unhealthy fault_xid_48"])
        finally:
            os.killpg(flood.pid, 9)
            flood.wait()


def test_records_that_a_flood_pushed_out_call_for_a_scan(machine, gpus, monkeypatch):
    with daemon(machine, nvml_events=False) as watch:
        # As /dev/kmsg answers once the record that was next has been overwritten.
        monkeypatch.setattr(os, "read", mock.Mock(side_effect=[BrokenPipeError, BlockingIOError]))
        assert watch.read()
        monkeypatch.undo()
        assert not watch.read()


@pytest.mark.parametrize(
    "message",
    [
        "amdgpu 0000:63:00.0: amdgpu: 1 uncorrectable hardware errors detected in umc block",
        "pcieport 0000:00:01.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible",
    ],
)
def test_messages_about_counted_errors_call_for_a_scan(machine, gpus, message):
    with daemon(machine, nvml_events=False) as watch:
        machine.log("pcieport 0000:00:01.0: PCIe Bus Error: severity=Corrected, type=Physical")
        assert not watch.read()
        machine.log(message)
        assert watch.read()


def test_a_device_that_leaves_between_two_checks_is_lost_until_it_is_cleared(machine):
    machine.add_tpus(2)
    machine.check()
    machine.remove_function("0000:00:05.0")
    assert machine.check() == ["unknown not_checked", "unhealthy lost"]
    machine.clear_faults()
    assert machine.check() == ["unknown not_checked"]


def test_a_type_that_is_taken_out_of_the_settings_is_not_lost(machine):
    machine.add_function("0000:01:00.0", "1e52:401e", "1200", "tenstorrent")
    assert machine.check(types={"1e52:401e": "TT"}) == ["unknown not_checked"]
    assert machine.check() == []
