"""The chart and the examples on a real kubelet. The tests are the steps of one node's life."""

import json
import os
from pathlib import Path

import pytest
import yaml

from lab import packages
from lab.machines import Machine
from lab.sandbox import CHECKOUT, Sandbox
from tests.support import kubelet as harness
from tests.support.kubelet import ADDRESS, NAME, Kubelet

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(900)]

CHART, EXAMPLES = CHECKOUT / "packaging/helm/nodeagent", CHECKOUT / "packaging/examples"
TAINT = "nodeagent.internal/not-ready"
DAEMON = "--namespace=nodeagent", "daemonset/nodeagent", "--container=nodeagent"
# Made beforehand, so that nothing but the taint holds back the pod that claims it.
FIRST_VOLUME = f"""
apiVersion: v1
kind: PersistentVolume
metadata: {{name: {NAME}-ssd0}}
spec:
  storageClassName: local-ssd
  capacity: {{storage: 400Mi}}
  accessModes: [ReadWriteOnce]
  local: {{path: /mnt/disks/ssd0}}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [{NAME}]}}]
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("node"), harness.machine_settings()
    try:
        with Sandbox(folder / "sandbox", NAME) as sandbox:
            sandbox.add_google_ssds(2)
            harness.confine(sandbox)
            cluster = Kubelet(sandbox, f"--register-with-taints={TAINT}:NoSchedule")
            cluster.machine = Machine(folder / "machine")
            cluster.gpus = cluster.machine.add_nvidia_gpus(2)
            cluster.machine.install(sandbox)
            sandbox.shell("touch /dev/nvidiactl /dev/nvidia0 /dev/nvidia1")
            harness.check_confined(sandbox)
            yield cluster
    finally:
        assert harness.machine_settings() == before


def install(cluster, **values):
    values |= {"nvmlFolders": ["/absent", str(cluster.machine.root / "lib")]}
    cluster.sandbox.write("/run/values.json", json.dumps(values))
    options = "--namespace=nodeagent", "--create-namespace", "--values=/run/values.json"
    cluster.run("helm", "upgrade", "--install", "nodeagent", CHART, *options)


def nodeagent(cluster, *arguments, **options):
    return cluster.run("kubectl", "exec", *DAEMON, "--", "nodeagent", *arguments, **options)


def agent_is_ready(cluster):
    status = cluster.api.request("GET", "/apis/apps/v1/namespaces/nodeagent/daemonsets/nodeagent")
    current = status["status"].get("observedGeneration") == status["metadata"]["generation"]
    pods = cluster.pods("nodeagent").values()
    ready = [it["ready"] for pod in pods for it in pod["status"].get("containerStatuses", ())]
    return current and status["status"].get("updatedNumberScheduled") and ready == [True, True]


def phase(cluster, pod):
    return cluster.pods()[pod]["status"]["phase"]


def why_unscheduled(cluster, pod):
    conditions = cluster.pods()[pod]["status"].get("conditions", ())
    return "".join(it.get("message", "") for it in conditions if it["type"] == "PodScheduled")


def start_pod(cluster, name, *command):
    image = f"--image={packages.image_name()}"
    cluster.run("kubectl", "run", name, image, "--restart=Never", "--command", "--", *command)


def is_blank(disk):
    with disk.image.open("rb") as image:
        return not any(image.read(2**20))


def test_the_harness_refuses_a_sandbox_that_is_not_confined(sandbox):
    with pytest.raises(harness.NotConfinedError, match=r"/sys is writable.*/proc/sys/vm is"):
        harness.check_confined(sandbox)
    harness.confine(sandbox)
    harness.check_confined(sandbox)

    # A disk that is ours, but that the sandbox does not know of, stands in for a real one.
    sandbox.add_disk()
    disk = sandbox.disks.pop()
    with pytest.raises(harness.NotConfinedError, match=Path(disk.device).name):
        harness.check_confined(sandbox)
    os.close(disk.keeper)


def test_by_default_it_joins_and_leaves_the_disks_and_the_taint_alone(cluster):
    install(cluster, slowChecks={"scripts": {"lustre": "#!/bin/sh\necho slow; exit 1"}})
    cluster.until(lambda: agent_is_ready(cluster))

    (member,) = json.loads(nodeagent(cluster, "nodes", "--json"))["nodes"]
    assert (member["node"], member["task"], member["address"]) == (NAME, 0, f"{ADDRESS}:2222")
    node = cluster.api.node(NAME)
    assert node["metadata"]["labels"]["nodeagent.internal/gpu.memory-mib"] == "81559"
    assert [taint["key"] for taint in node["spec"]["taints"]] == [TAINT]
    assert all(map(is_blank, cluster.sandbox.disks))
    cluster.until(lambda: ("Warning", "Degraded", "lustre: slow") in cluster.api.events(NAME))


def test_even_the_privileged_pod_is_kept_from_the_machine(cluster):
    table = cluster.run("kubectl", "exec", *DAEMON, "--", "cat", "/proc/self/mountinfo")
    mounts = [(*line.split()[4:6], line.split(" - ")[1].split()[0]) for line in table.splitlines()]
    guarded = [
        it for it in mounts if it[0] == "/proc/sys" or it[2] in ("cgroup", "cgroup2", "sysfs")
    ]
    assert "/proc/sys" in [target for target, _, _ in guarded]
    assert [it for it in guarded if "ro" not in it[1].split(",")] == []


def test_a_pending_pod_starts_once_the_ssds_are_mounted_and_writes_to_one(cluster):
    volumes = EXAMPLES / "kubernetes-local-volumes.sh"
    cluster.apply(cluster.run(volumes, "400Mi") + "---" + FIRST_VOLUME)
    cluster.apply((EXAMPLES / "kubernetes-local-volume-pod.yaml").read_text())
    cluster.until(lambda: "untolerated taint" in why_unscheduled(cluster, "scratch"))

    install(
        cluster,
        formatDisks=True,
        settings={"publish": {"startup_taint": TAINT, "cordon": True}, "disks": {"expect": 2}},
        jobs={"readers": [{"namespace": "default", "name": "trainer"}]},
    )
    cluster.until(lambda: phase(cluster, "scratch") == "Succeeded")
    written = cluster.sandbox.path("/mnt/disks/ssd0/hello").read_text()
    assert written.split()[-1] == cluster.sandbox.disks[0].device
    assert "taints" not in cluster.api.node(NAME)["spec"]

    cluster.apply(cluster.run(volumes, "400Mi"))
    made = cluster.api.request("GET", "/api/v1/persistentvolumes")["items"]
    assert [it["spec"]["local"]["path"] for it in made] == ["/mnt/disks/ssd0", "/mnt/disks/ssd1"]


def test_doctor_finds_nothing_in_the_charts_pod_and_says_what_a_plain_pod_lacks(cluster):
    cluster.until(lambda: agent_is_ready(cluster))
    report = nodeagent(cluster, "doctor")
    assert "it has every permission" in report
    assert "it sees the host's" in report

    start_pod(cluster, "plain", "nodeagent", "doctor", "--json")
    cluster.until(lambda: phase(cluster, "plain") in ("Succeeded", "Failed"))
    report = cluster.run("kubectl", "logs", "plain")
    for lacking in ("devices", "kernel log", "mounts", "/var/lib/nodeagent", "processes"):
        assert f"does not see the host's {lacking}" in report


def test_a_training_pod_finds_its_peer(cluster):
    peer = "--registry=kubernetes://nodeagent", "--node=peer", "--address=10.77.0.3", "--no-disks"
    account, job = yaml.safe_load_all((EXAMPLES / "kubernetes-training-job.yaml").read_text())
    job["spec"] |= {"completions": 1, "parallelism": 1, "backoffLimit": 0}
    (container,) = job["spec"]["template"]["spec"]["containers"]
    container |= {"image": packages.image_name(), "args": ["env"]}
    cluster.apply(yaml.safe_dump_all([account, job]))
    cluster.run("nodeagent", "up", *peer)

    pod = cluster.until(lambda: next((it for it in cluster.pods() if "train" in it), None))
    cluster.until(lambda: phase(cluster, pod) in ("Succeeded", "Failed"))
    told = cluster.run("kubectl", "logs", pod, "--container=train").splitlines()
    assert {f"MASTER_ADDR={ADDRESS}", "PET_NNODES=2", "PET_NODE_RANK=0"} <= set(told), told


def test_no_pod_lands_after_a_fatal_xid_until_the_repair(cluster):
    cluster.gpus[1].log_xid(79)
    cluster.until(lambda: cluster.api.node(NAME)["spec"].get("unschedulable"))
    start_pod(cluster, "late", "true")
    cluster.until(lambda: "unschedulable" in why_unscheduled(cluster, "late"))
    described = cluster.run("kubectl", "describe", "node", NAME)
    assert cluster.gpus[1].address in described.partition("Cordoned")[2]
    assert phase(cluster, "late") == "Pending"

    nodeagent(cluster, "clear-faults")
    cluster.until(lambda: phase(cluster, "late") == "Succeeded")


def test_no_pod_lands_until_the_burn_in_passes_even_after_a_reboot(cluster):
    def reason():
        return cluster.api.conditions(NAME)["NodeAgentHealthy"]["reason"]

    def boot():
        """Kubelet and API server stay, and all that nodeagent knows of this boot goes."""
        cluster.sandbox.shell("cd /run/nodeagent; rm -rf checks ready conditions*")
        cluster.run("kubectl", "delete", "pods", "--all", "--namespace=nodeagent")

    burn_in = "#!/bin/sh\n[ -e /var/lib/nodeagent/repaired ] || exit 2"
    settings = {"health": {"boot_checks": ["burn-in"]}, "publish": {"cordon": True}}
    checks = {"scripts": {"burn-in": burn_in}}
    install(cluster, formatDisks=True, settings=settings, slowChecks=checks)
    cluster.until(lambda: reason() == "CheckFailed")
    start_pod(cluster, "eager", "true")
    boot()
    cluster.until(lambda: reason() == "CheckFailed" and why_unscheduled(cluster, "eager"))
    assert phase(cluster, "eager") == "Pending"

    cluster.sandbox.write("/var/lib/nodeagent/repaired", "")
    boot()
    cluster.until(lambda: phase(cluster, "eager") == "Succeeded")


def test_uninstalling_leaves_the_data(cluster):
    cluster.run("helm", "uninstall", "nodeagent", "--namespace=nodeagent")
    cluster.until(lambda: not cluster.pods("nodeagent"))
    assert cluster.sandbox.disks[0].device in cluster.sandbox.shell("cat /mnt/disks/ssd0/hello")
    cluster.sandbox.shell("mountpoint /mnt/disks/ssd0 && mountpoint /mnt/disks/ssd1")


def test_where_the_hosts_unit_sets_up_the_disks_it_only_reads(cluster):
    cluster.sandbox.write("/run/nodeagent/mount-late-ssds", "")
    late = cluster.sandbox.add_disk("google-local-ssd-2")
    install(cluster, formatDisks=True)

    def shown():
        heard = cluster.api.conditions(NAME)["NodeAgentHealthy"]["reason"] != "AgentStopped"
        return heard and cluster.api.node(NAME)["metadata"]["labels"]

    cluster.until(
        lambda: any(it["status"]["phase"] == "Running" for it in cluster.pods("nodeagent").values())
    )
    assert cluster.until(shown)["nodeagent.internal/ssd.count"] == "2"
    assert is_blank(late)
