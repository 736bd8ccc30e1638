import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from lab.daemon import METRICS, Served
from lab.sandbox import CHECKOUT, MIB
from nodeagent.settings.service import listen_address

ALERTS = CHECKOUT / "systemd/alerts.yml"
READY_SAMPLE = Path(__file__).with_name("samples") / "ready-1.json"


def promtool(*arguments, stdin=None):
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_describes_devices_ssds_and_membership(sandbox, gpus):
    gpus[0].answer(name='a "quoted" \\ model')
    sandbox.add_google_ssds(3)
    sandbox.nodeagent("mount-ssds", "--block", "1")
    sandbox.shell("fallocate -l 100M /mnt/disks/ssd1/file")
    sandbox.nodeagent("up", "--no-disks", "--node", "other")
    daemon = Served(sandbox, "--metrics", METRICS)

    assert daemon.metric("devices", type="GPU", health="healthy") == 3
    assert daemon.metric("devices", type="GPU", health="unhealthy") == 0
    assert daemon.metric("device_info", model='a "quoted" \\ model') == 1
    assert daemon.metric("ssd_state", state="ready") == 3
    assert daemon.metric("ssd_size_bytes", index="0") == 512 * MIB
    used = daemon.metric("ssd_filesystem_used_bytes", target="/mnt/disks/ssd1")
    assert 100 * MIB <= used < 110 * MIB
    assert daemon.metric("member_info", node="sandbox", job_name="worker", task="1") == 1
    assert (daemon.metric("cluster_members"), daemon.metric("cluster_heartbeats")) == (2, 1)
    assert (daemon.metric("ready"), daemon.metric("registry_errors_total")) == (1, 0)

    text = daemon.scrape()
    promtool("check", "metrics", stdin=text)
    exported = set(re.findall(r"^# TYPE (\S+)", text, re.MULTILINE))
    assert all(name.startswith("nodeagent_") for name in exported)
    for file in (ALERTS, CHECKOUT / "docs/service.md"):
        assert set(re.findall(r"nodeagent_[a-z_]+[a-z]\b", file.read_text())) <= exported


def test_time_to_ready_counts_from_boot_and_outlives_a_restart(sandbox):
    began = time.clock_gettime(time.CLOCK_BOOTTIME)
    daemon = Served(sandbox, "--metrics", METRICS)
    first = daemon.metric("time_to_ready_seconds")
    assert began < first < time.clock_gettime(time.CLOCK_BOOTTIME)
    daemon.stop()

    daemon = Served(sandbox, "--metrics", METRICS)
    assert daemon.metric("time_to_ready_seconds") == first
    daemon.stop()

    sandbox.write("/run/nodeagent/ready/sandbox.json", READY_SAMPLE.read_text())
    daemon = Served(sandbox, "--metrics", "[::1]:9477")
    assert "nodeagent_time_to_ready_seconds 41.5\n" in daemon.scrape("[::1]:9477")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (":9477", "0.0.0.0:9477"),
        (" 0.0.0.0:80 ", "0.0.0.0:80"),
        ("[::]:9477", "[::]:9477"),
        ("LocalHost:1", "localhost:1"),
    ],
)
def test_addresses_to_listen_on(typed, meant):
    assert str(listen_address(typed)) == meant


@pytest.mark.parametrize("typed", ["9477", "[::1]", ":0", ":70000", "::1:80", "http://a:1", "a:"])
def test_what_is_no_address_to_listen_on(typed):
    with pytest.raises(ValueError, match=r"port|PORT"):
        listen_address(typed)


def test_alerts_fire_for_a_fault_and_not_for_a_drain(tmp_path):
    gpu = {"type": "GPU", "pci_address": "0000:12:00.0", "health": "unhealthy", "reason": "lost"}
    labels = ",".join(f'{name}="{value}"' for name, value in gpu.items())
    fired = {
        "exp_labels": gpu | {"instance": "a", "severity": "critical"},
        "exp_annotations": {"summary": "GPU 0000:12:00.0 on a is withdrawn: lost"},
    }
    port = {"instance": "a", "code": "port_down", "subject": "mlx5_0:1", "health": "unhealthy"}
    of_port = ",".join(f'{name}="{value}"' for name, value in port.items())
    unhealthy = {
        "exp_labels": port | {"severity": "critical"},
        "exp_annotations": {"summary": "a is unhealthy: port_down on mlx5_0:1"},
    }
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f'nodeagent_device_info{{instance="a",{labels}}}', "values": "1x20"},
            {"series": f"nodeagent_condition{{{of_port}}}", "values": "1x20"},
            {"series": 'nodeagent_not_ready_reasons{code="drained"}', "values": "1x20"},
        ],
        "alert_rule_test": [
            {"eval_time": "15m", "alertname": name, "exp_alerts": alerts}
            for name, alerts in (
                ("NodeAgentAcceleratorUnhealthy", [fired]),
                ("NodeAgentUnhealthy", [unhealthy]),
                ("NodeAgentNotReady", []),
            )
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))

    promtool("check", "rules", ALERTS)
    promtool("test", "rules", tmp_path / "test.yml")
