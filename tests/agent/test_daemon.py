"""What the daemon advertises follows the hardware."""

import signal
import time

import pytest

from lab.daemon import METRICS, Served, uevents
from lab.etcd import Etcd
from lab.kubernetes import Kubernetes
from lab.machines import Machine
from lab.network import Network

# With beats this far apart, only an event can explain a change in the registry.
QUIET = ("--ttl", "3600", "--metrics", METRICS)


def gpu_names(sandbox, *arguments):
    return sandbox.nodeagent("devices", "/device:GPU:*", *arguments, status=None).stdout.split()


def disk_states(sandbox):
    return [disk["state"] for disk in sandbox.json("nodes")["nodes"][0]["disks"]]


def scans(daemon):
    return daemon.metric("part_runs_total", part="accelerators")


@pytest.mark.parametrize("source", ["log_xid", "send_event"])
def test_a_failed_gpu_stays_withdrawn_until_a_reboot(sandbox, gpus, source):
    daemon = Served(sandbox, *QUIET)
    assert len(gpu_names(sandbox)) == 3

    getattr(gpus[1], source)(48)
    daemon.until(lambda: len(gpu_names(sandbox)) == 2)
    assert f"error: accelerator withdrawn type=GPU pci_address={gpus[1].address}" in daemon.log
    daemon.stop()

    daemon = Served(sandbox, *QUIET)
    assert len(gpu_names(sandbox)) == 2
    assert daemon.metric("device_info", uuid=gpus[1].uuid, health="unhealthy") == 1
    daemon.stop()

    sandbox.reboot()
    gpus[0].machine.install(sandbox)
    Served(sandbox)
    assert len(gpu_names(sandbox)) == 3


def test_one_failed_gpu_of_several_shows_in_the_registry_with_its_time(sandbox, gpus):
    daemon = Served(sandbox, *QUIET)
    began = time.time()
    gpus[1].log_xid(48)
    daemon.until(lambda: len(gpu_names(sandbox)) == 2)

    (node,) = sandbox.json("nodes")["nodes"]
    (fault,) = node["conditions"]
    assert (node["ready"], node["health"]) == (True, "unhealthy")
    assert [fault["subject"]] == node["withdrawn"] == [gpus[1].address]
    assert "48" in fault["message"]
    assert began - 1 <= node["since"] == fault["since"] <= time.time()
    assert daemon.metric("health", health="unhealthy") == 1
    assert daemon.metric("condition_since_seconds", subject=gpus[1].address) == fault["since"]
    assert not sandbox.json("status")["stale"]


def test_the_probe_of_readiness_fails_with_the_cause(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("mount-ssds")
    daemon = Served(sandbox, *QUIET)
    assert daemon.get("/readyz").status == 200

    began = time.time()
    sandbox.run("umount", "/mnt/disks/ssd0")
    daemon.until(lambda: daemon.get("/readyz").status == 503)
    assert b"ssd0 is unmounted" in daemon.get("/readyz").data
    assert daemon.get("/healthz").status == 200
    daemon.until(lambda: disk_states(sandbox) == ["unmounted"])
    assert sandbox.json("status")["since"] >= began - 0.001


def test_a_gpu_that_recovers_returns_long_before_the_slow_rescan(sandbox, gpus):
    gpus[0].answer(uncorrected_errors=1)
    daemon = Served(sandbox, *QUIET)
    assert len(gpu_names(sandbox)) == 2
    gpus[0].answer(uncorrected_errors=0)
    daemon.until(lambda: len(gpu_names(sandbox)) == 3)

    gpus[1].fall_off_the_bus()
    daemon.until(lambda: len(gpu_names(sandbox)) == 2)
    gpus[1].recover()
    daemon.until(lambda: len(gpu_names(sandbox)) == 3)
    assert daemon.log.count("accelerator healthy") == 2


def test_device_events_need_no_udev_daemon(sandbox, gpus):
    daemon = Served(sandbox, *QUIET)
    with uevents(sandbox) as announce:
        gpus[0].machine.add_nvidia_gpu("0000:20:00.0")
        announce("add", "pci")
        daemon.until(lambda: len(gpu_names(sandbox)) == 4)

        gpus[0].machine.remove_function(gpus[0].address)
        announce("remove", "pci")
        daemon.until(lambda: len(gpu_names(sandbox)) == 3)
    daemon.until(lambda: daemon.metric("devices", health="unhealthy") == 1)


def test_a_burst_causes_few_scans_and_no_write(sandbox):
    daemon = Served(sandbox, *QUIET)
    registry = sandbox.path("/var/lib/nodeagent/registry.db")
    before = registry.read_bytes()
    with uevents(sandbox) as announce:
        for _ in range(1000):
            announce("change", "pci")
    daemon.until(lambda: scans(daemon))
    time.sleep(1)

    assert scans(daemon) <= 10
    assert registry.read_bytes() == before


def test_events_go_on_after_the_kernel_dropped_some(sandbox):
    daemon = Served(sandbox, *QUIET)
    with uevents(sandbox) as announce:
        daemon.process.send_signal(signal.SIGSTOP)
        while not dropped_events(sandbox):
            for _ in range(5000):
                announce("change", "net")
        daemon.process.send_signal(signal.SIGCONT)
        assert daemon.until(lambda: scans(daemon)) >= 1

        def is_idle():
            before = daemon.metric("process_cpu_seconds_total")
            time.sleep(1)
            return daemon.metric("process_cpu_seconds_total") - before < 0.1

        daemon.until(is_idle)
        so_far = scans(daemon)
        announce("add", "net")
        time.sleep(0.5)
        assert scans(daemon) == so_far
        announce("add", "pci")
        daemon.until(lambda: scans(daemon) > so_far)


def dropped_events(sandbox):
    return int(sandbox.shell("awk '$2 == 15 {n += $9} END {print n + 0}' /proc/net/netlink"))


@pytest.mark.parametrize("cause", ["interval", "SIGHUP"])
def test_a_rescan_finds_what_no_event_announced(sandbox, gpus, cause):
    sandbox.configure("[service]\nrescan_interval = 0.5" if cause == "interval" else "")
    daemon = Served(sandbox, *QUIET)
    gpus[0].machine.add_nvidia_gpu("0000:20:00.0")
    if cause == "SIGHUP":
        daemon.process.send_signal(signal.SIGHUP)
    daemon.until(lambda: len(gpu_names(sandbox)) == 4)


def test_the_record_follows_the_ssds(sandbox):
    disks = sandbox.add_google_ssds(2)
    daemon = Served(sandbox, *QUIET)
    sandbox.nodeagent("mount-ssds")
    daemon.until(lambda: disk_states(sandbox) == ["ready", "ready"])

    sandbox.run("mount", "-o", "remount,ro", "/mnt/disks/ssd0")
    daemon.until(lambda: disk_states(sandbox) == ["read-only", "ready"])
    assert daemon.status.endswith("1 x SSD. Not ready: ssd0 is read-only")

    sandbox.remove_disk(disks[1])
    daemon.until(lambda: disk_states(sandbox) == ["read-only", "missing"])

    sandbox.add_disk("google-local-ssd-2")
    sandbox.nodeagent("mount-ssds", status=None)
    daemon.until(lambda: disk_states(sandbox)[1:] == ["missing", "ready"])


@pytest.mark.kubernetes
def test_a_gpu_off_the_bus_shows_everywhere(tmp_path):
    with Network(tmp_path) as network, Etcd(tmp_path / "etcd", network.hub) as etcd:
        node, peer = network.add_node("gpu-node"), network.add_node("peer")
        machine = Machine(tmp_path / "machine")
        gpus = machine.add_nvidia_gpus(4)
        machine.install(node)
        api = Kubernetes(node)
        api.create_node("gpu-node")
        node.configure(f"[publish]\ntargets = ['kubernetes']\nkubeconfig = '{api.kubeconfig()}'")
        daemon = Served(node, "--registry", etcd.url, *QUIET)

        def condition():
            return api.conditions("gpu-node").get("NodeAgentHealthy", {})

        daemon.until(lambda: condition().get("status") == "True")
        assert len(gpu_names(peer, "--registry", etcd.url)) == 4

        gpus[2].fall_off_the_bus()

        daemon.until(lambda: len(gpu_names(peer, "--registry", etcd.url)) == 3)
        listed = peer.nodeagent("devices", "--json", "--registry", etcd.url).stdout
        assert [gpu.uuid in listed for gpu in gpus] == [True, True, False, True]
        assert daemon.metric("devices", type="GPU", health="unhealthy") == 1
        assert daemon.metric("advertised_devices", type="GPU") == 3
        daemon.until(lambda: condition()["status"] == "False")
        assert gpus[2].address in condition()["message"]
        assert api.node("gpu-node")["status"]["capacity"]["nodeagent.internal/gpu"] == "3"

        daemon.stop()
        assert condition()["status"] == "Unknown"
