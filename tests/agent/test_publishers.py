import os

from lab.daemon import METRICS, Served
from lab.etcd import Etcd

NFD = "[publish]\nnfd_file = '/run/nfd/nodeagent'\n"


def labels(sandbox):
    file = sandbox.path("/run/nfd/nodeagent")
    return file.read_text() if file.is_file() else ""


def test_a_failing_and_a_hanging_publisher_stop_nothing_else(sandbox, gpus):
    os.mkfifo(sandbox.path("/run/gres.conf"))
    sandbox.write("/run/nfd", "a file where a folder should be")
    sandbox.configure(
        f"{NFD}targets = ['kubernetes', 'slurm', 'nfd']\nslurm_file = '/run/gres.conf'\n"
        "kubeconfig = '/run/absent'\nkubernetes_timeout = 0.1"
    )
    daemon = Served(sandbox, "--metrics", METRICS, env={"WATCHDOG_USEC": "400000"})
    daemon.until(lambda: "not responding part=slurm" in daemon.log)
    daemon.until(lambda: daemon.metric("part_errors_total", part="nfd") > 1)
    assert daemon.log.count("will be retried part=nfd") == 1

    sandbox.path("/run/nfd").unlink()
    daemon.until(lambda: "working again part=nfd" in daemon.log)
    parts = ("kubernetes", "slurm", "nfd", "registry")
    daemon.until(lambda: [daemon.metric("part_up", part=part) for part in parts] == [0, 0, 1, 1])

    fed = daemon.notifications.count("WATCHDOG=1")
    gpus[0].log_xid(79)
    daemon.until(lambda: "gpu.count=2" in labels(sandbox))
    daemon.until(lambda: daemon.notifications.count("WATCHDOG=1") > fed + 2)

    daemon.stop()
    assert "ready=false" in labels(sandbox)
    assert sandbox.json("nodes")["nodes"][0]["state"] == "down"


def test_a_fault_is_published_while_the_registry_is_away(sandbox, gpus, tmp_path):
    sandbox.configure(f"{NFD}targets = ['nfd']")
    with Etcd(tmp_path / "etcd", sandbox, host="127.0.0.1") as etcd:
        daemon = Served(sandbox, "--registry", etcd.url)
        daemon.until(lambda: "gpu.count=3" in labels(sandbox))
    gpus[0].log_xid(79)
    daemon.until(lambda: "gpu.count=2" in labels(sandbox))


def test_labels_are_refreshed_with_and_without_a_task(sandbox):
    sandbox.configure(f"{NFD}targets = ['nfd']\nrefresh_seconds = 0.2")
    daemon = Served(sandbox, "--ttl", "1")
    daemon.until(lambda: "task=0" in labels(sandbox))
    first = labels(sandbox)
    daemon.until(lambda: labels(sandbox) != first)

    sandbox.nodeagent("leave")
    daemon.until(lambda: "ready=false" in labels(sandbox))
    sandbox.path("/run/nfd/nodeagent").unlink()
    assert "task=" not in daemon.until(lambda: labels(sandbox))


def test_hardware_is_published_though_the_registry_has_never_answered(sandbox, gpus):
    sandbox.configure(f"{NFD}targets = ['nfd', 'slurm']")
    daemon = Served(sandbox, "--registry", "etcd://127.0.0.1:1")
    gres = sandbox.path("/var/lib/nodeagent/gres.conf")
    daemon.until(lambda: gres.exists() and "gpu.count=3" in labels(sandbox))
    assert gres.read_text().count("File=/dev/nvidia") == 3
    assert "ready=false" in labels(sandbox)
