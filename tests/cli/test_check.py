import pytest

from lab.daemon import METRICS, Served
from lab.machines import Machine
from lab.sandbox import NOBODY

CHECKS = "/etc/nodeagent/checks.d"
PORT = "sys/class/infiniband/mlx5_0/ports/1"


@pytest.fixture
def machine(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.add_rdma_port("mlx5_0", "0000:20:00.0")
    machine.install(sandbox)
    return machine


def add_check(sandbox, name, script):
    sandbox.write(f"{CHECKS}/{name}", f"#!/bin/sh\n{script}\n")
    sandbox.path(f"{CHECKS}/{name}").chmod(0o755)


def codes(document):
    return sorted(each["code"] for each in document["conditions"])


def test_the_verdict_is_one_line_and_needs_no_daemon_or_registry(sandbox, machine):
    sandbox.configure("[registry]\nurl = 'etcd://127.0.0.1:1'")
    assert sandbox.nodeagent("check").stdout == "healthy\n"

    add_check(sandbox, "fans", "echo fan 3 is slow; exit 1")
    add_check(sandbox, "theirs", "exit 2")
    sandbox.run("chown", "nobody", f"{CHECKS}/theirs")
    sandbox.nodeagent("check", "--run", user=NOBODY, status=77)
    line = sandbox.nodeagent("check", "--run").stdout
    assert line.startswith(f"degraded: fans: fan 3 is slow (and 1 more). {CHECKS}/fans says more.")

    machine.write(PORT, state="1: DOWN")
    found = sandbox.json("check", status=1)
    assert (found["health"], found["ready"]) == ("unhealthy", True)
    assert codes(found) == ["check_failed", "check_not_run", "port_down"]
    assert found["conditions"][0].keys() >= {"code", "health", "subject", "message", "since"}
    assert sandbox.json("check", user=NOBODY, status=1) == found
    assert "mlx5_0:1: the link was up" in sandbox.nodeagent("doctor", status=1).stdout

    assert "mlx5_0:1" in sandbox.nodeagent("clear-faults").stdout
    line = sandbox.nodeagent("check", env={"NODEAGENT_ACCELERATORS_EXPECT": "1"}, status=1).stdout
    assert line.startswith("unhealthy, not ready: ")


def test_a_jobs_mask_does_not_change_the_verdict(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.add_nvidia_gpus(2)
    machine.install(sandbox)
    sandbox.configure("[accelerators]\nexpect = 2")
    assert sandbox.nodeagent("check", env={"CUDA_VISIBLE_DEVICES": "1"}).stdout == "healthy\n"


def test_the_daemon_agrees_and_stays_ready(sandbox, machine):
    first, _ = sandbox.add_google_ssds(2)
    sandbox.nodeagent("mount-ssds", "--fs-type", "xfs")
    daemon = Served(sandbox, "--metrics", METRICS)
    assert daemon.metric("condition") is None

    machine.write(PORT, state="1: DOWN")
    error = "I/O error, dev {}, sector 8 op 0x1:(WRITE) flags 0x0 phys_seg 1 prio class 2"
    for number in range(10_000):
        machine.log(error.format(first.device[5:] if number == 5000 else f"sd{number}"))
    daemon.until(lambda: daemon.metric("condition", code="disk_io_error"))
    sandbox.shell(
        "cd /mnt/disks/ssd1; fallocate -l $(($(df --output=avail . | tail -1) - 999))K all"
    )
    add_check(sandbox, "fans", "exit 1")
    sandbox.nodeagent("check", "--run", status=1)
    expected = ["check_failed", "disk_full", "disk_io_error", "port_down"]
    daemon.until(lambda: all(daemon.metric("condition", code=code) for code in expected))
    node = daemon.until(lambda: codes(it := sandbox.json("nodes")["nodes"][0]) == expected and it)
    verdict = sandbox.json("check", user=NOBODY, status=1)
    assert (node["health"], node["ready"]) == (verdict["health"], True)
    assert node["conditions"] == verdict["conditions"]
    assert "mlx5_0:1" in sandbox.nodeagent("events").stdout

    sandbox.shell(f"rm {CHECKS}/fans /mnt/disks/ssd1/all; nodeagent clear-faults")
    daemon.until(lambda: daemon.metric("health", health="healthy"))

    sandbox.run("xfs_io", "-x", "-c", "shutdown", "/mnt/disks/ssd1")
    assert sandbox.json("check", status=1)["health"] == "unhealthy"
    daemon.stop()
