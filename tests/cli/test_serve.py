"""The daemon's life: starting, stopping, systemd, and the registry."""

import os
import signal
import time

import pytest

from lab.daemon import METRICS, Served
from lab.etcd import Etcd


def me(sandbox, *arguments):
    (member,) = sandbox.json("nodes", *arguments)["nodes"]
    return member


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_joins_and_is_down_at_once_when_stopped(sandbox, stop):
    (disk,) = sandbox.add_google_ssds(1)
    daemon = Served(sandbox, "--job", "ps", "--task", "2", "--ttl", "600")
    assert daemon.status == "STATUS=ps/2 at 127.0.0.1:2222, CPU only. Ready"
    assert me(sandbox)["ready"]
    assert sandbox.shell("ss -Hltn") == ""

    daemon.process.send_signal(stop)
    daemon.process.wait(60)
    daemon.stop()

    assert daemon.notifications[-1] == "STOPPING=1"
    assert (me(sandbox)["state"], me(sandbox)["task"]) == ("down", 2)
    assert disk.image.stat().st_blocks == 0


def test_a_killed_daemon_lapses_and_a_new_one_keeps_the_task(sandbox):
    sandbox.nodeagent("up", "--task", "5")
    Served(sandbox, "--ttl", "1").process.kill()
    time.sleep(1.1)
    assert me(sandbox)["state"] == "down"

    Served(sandbox)
    assert (me(sandbox)["state"], me(sandbox)["task"]) == ("up", 5)


def test_bad_input_stops_it(sandbox):
    Served(sandbox, "--metrics", METRICS)
    sandbox.write("/run/bad.toml", "[service]\nmetrics = 9477\n")
    sandbox.write("/run/tls.toml", "[registry]\nurl = 'etcds://127.0.0.1'\nca_file = '/absent'\n")
    for arguments, status, cause in [
        ("--config /run/bad.toml", 78, "service.metrics"),
        ("--config /run/tls.toml", 78, "/absent"),
        ("--ttl 0", 2, "registry.ttl"),
        ("--metrics localhost", 2, "a host and a port"),
        (f"--node b --metrics {METRICS}", 1, "Address already in use"),
        ("--node b --task 0", 1, "sandbox"),
        ("", 1, "another live"),
    ]:
        stderr = sandbox.nodeagent("serve", *arguments.split(), status=status).stderr
        (message,) = (line for line in stderr.splitlines() if not line.startswith("hint: "))
        assert cause in message
    assert (me(sandbox)["node"], me(sandbox)["state"]) == ("sandbox", "up")


def test_rides_out_a_registry_that_is_away(sandbox, tmp_path):
    with Etcd(tmp_path / "etcd", sandbox, host="127.0.0.1") as etcd:
        etcd.kill()
        daemon = Served(sandbox, "--registry", etcd.url, "--ttl", "2", "--metrics", METRICS)
        assert "Not a member" in daemon.status
        assert (daemon.metric("registry_up"), daemon.metric("ready")) == (0, 0)

        etcd.start()
        daemon.until(lambda: daemon.status.endswith("Ready"))
        etcd.kill()
        daemon.until(lambda: "Retrying the registry" in daemon.status)
        errors = daemon.metric("registry_errors_total")
        daemon.until(lambda: daemon.metric("registry_errors_total") > errors)

        etcd.start()
        daemon.until(lambda: daemon.metric("registry_up"))
        daemon.until(lambda: me(sandbox, "--registry", etcd.url)["ready"])
        assert daemon.notifications.count("READY=1") == 1
        etcd.kill()
        daemon.stop()
    assert "until its lease lapses" in daemon.log


def test_follows_drain_and_does_not_undo_an_eviction(sandbox):
    daemon = Served(sandbox, "--ttl", "1", "--metrics", METRICS)
    sandbox.nodeagent("drain", "--reason", "new fan")
    daemon.until(lambda: daemon.status.endswith("Not ready, as it is drained: new fan"))
    assert daemon.metric("not_ready_reasons", code="drained") == 1

    sandbox.nodeagent("evict", "sandbox")
    daemon.until(lambda: "lost the task" in daemon.log)
    beats = daemon.metric("part_runs_total", part="registry")
    daemon.until(lambda: daemon.metric("part_runs_total", part="registry") > beats + 2)
    assert sandbox.json("nodes")["nodes"] == []
    assert (daemon.metric("member"), daemon.metric("member_info")) == (0, None)

    sandbox.nodeagent("up")
    daemon.until(lambda: daemon.status.endswith("drained: new fan"))
    sandbox.nodeagent("undrain")
    daemon.until(lambda: daemon.status.endswith("Ready"))
    assert me(sandbox)["heartbeat"]


def test_the_watchdog_is_fed_until_a_vital_part_hangs(sandbox):
    daemon = Served(sandbox, "--metrics", METRICS, env={"WATCHDOG_USEC": "400000"})
    daemon.until(lambda: daemon.notifications.count("WATCHDOG=1") > 3)

    os.mkfifo(sandbox.path("/run/nodeagent/disks.json"))
    daemon.until(lambda: "not responding part=storage" in daemon.log)
    time.sleep(0.3)
    fed = daemon.notifications.count("WATCHDOG=1")
    time.sleep(1)

    assert daemon.notifications.count("WATCHDOG=1") == fed
    assert (daemon.get("/healthz").status, daemon.get("/readyz").status) == (503, 503)
    daemon.stop()


def test_a_spare_is_no_fault_of_the_registry_and_takes_the_task_that_comes_free(sandbox):
    sandbox.configure("[node]\njob_size = 1")
    sandbox.nodeagent("up", "--node", "other")
    daemon = Served(sandbox, "--ttl", "2", "--metrics", "127.0.0.1:9477")
    daemon.until(lambda: "is full" in daemon.status)
    scrape = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9477').read().decode())"
    metrics = sandbox.run("python", "-c", scrape).stdout.splitlines()
    assert "nodeagent_registry_up 1.0" in metrics
    assert 'nodeagent_not_ready_reasons{code="spare"} 1.0' in metrics
    sandbox.nodeagent("doctor")
    sandbox.nodeagent("evict", "other")
    daemon.until(lambda: daemon.status.endswith("Ready"))


def test_a_full_state_disk_loses_nothing(sandbox):
    sandbox.shell("mkdir /var/lib/nodeagent; mount -t tmpfs -o size=1m tmpfs /var/lib/nodeagent")
    sandbox.nodeagent("up", "--node", "other")
    daemon = Served(sandbox, "--ttl", "2")
    fill = "cat /dev/zero >>/var/lib/nodeagent/filler || true"
    daemon.until(lambda: sandbox.shell(fill) or "full" in daemon.status)

    def tasks():
        return [(it["node"], it["task"]) for it in sandbox.json("nodes")["nodes"]]

    assert tasks() == [("other", 0), ("sandbox", 1)]
    sandbox.path("/var/lib/nodeagent/filler").unlink()
    daemon.until(lambda: daemon.status.endswith("Ready"))
    assert tasks() == [("other", 0), ("sandbox", 1)]
