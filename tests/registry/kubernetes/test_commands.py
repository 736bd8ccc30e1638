"""Whole nodes, each with its own network, around an API server."""

import sys
import time
from pathlib import Path

import pytest

from lab.daemon import Served
from lab.fleet import TIMEOUT, Fleet
from lab.kubernetes import Kubernetes
from lab.members import Cluster
from lab.namespace import Namespace
from lab.network import HUB_ADDRESS, Network, eventually
from nodeagent.registry.kubernetes.clock import RESOLUTION

TRAINING = Path(__file__).parents[2] / "frameworks/programs/torch_training.py"
FIRST_SAVE = 5
SETTINGS = """\
ttl = 6
[node]
job_size = 2
takeover_after = 1
[supervisor]
silence = 8
grace = 3
"""

pytestmark = pytest.mark.timeout(3 * TIMEOUT)


class KubernetesFleet(Fleet):
    def __enter__(self):
        self.network = self.enter_context(Network(self.folder))
        self.etcd = self.namespace = Namespace(Kubernetes(self.network.hub, host=HUB_ADDRESS))
        self._settings += f'[publish]\nkubeconfig = "{self.namespace.kubeconfig}"\n'
        self.cluster = self.enter_context(Cluster(self.namespace.url, cluster="default"))
        return self


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Nodes a and b are members, and c is a spare. The hub is the operator's bastion."""
    with KubernetesFleet(tmp_path, settings=SETTINGS) as made:
        monkeypatch.setenv("KUBECONFIG", str(made.namespace.kubeconfig))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        made.add(*"abc", advertisement=None)
        made.daemons = {name: Served(node) for name, node in made.nodes.items()}
        yield made


def lose(fleet, name):
    fleet.network.cut(fleet.nodes[name])
    fleet.daemons[name].process.kill()


def test_the_commands_work_as_on_etcd(fleet):
    def bastion(*arguments, **options):
        environment = {"KUBECONFIG": str(fleet.namespace.kubeconfig)}
        line = *arguments, f"--registry={fleet.namespace.url}"
        return fleet.network.hub.json(*line, env=environment, **options)

    def tasks():
        listed = bastion("nodes")
        spares = [each["node"] for each in listed["spares"]]
        return {each["node"]: (each["task"], each["address"]) for each in listed["nodes"]}, spares

    a, _, c = fleet.nodes.values()
    a.nodeagent("up", "--no-disks")
    assert tasks() == ({"a": (0, "10.77.0.2:2222"), "b": (1, "10.77.0.3:2222")}, ["c"])
    bastion("drain", "a", "--reason=new fan")
    assert "drained: new fan" in a.nodeagent("wait", "worker=2", "--timeout=0", status=75).stderr
    bastion("undrain", "a")

    rank = "import os; exit(40 + int(os.environ['NODE_RANK']))"
    waiting = c.start(
        "nodeagent", "exec", "torch", "--wait=worker=2", "--", sys.executable, "-c", rank
    )
    lose(fleet, "b")
    assert waiting.wait(TIMEOUT) == 41
    assert tasks() == ({"a": (0, "10.77.0.2:2222"), "c": (1, "10.77.0.4:2222")}, [])

    lose(fleet, "a")
    with fleet.registry() as registry:
        eventually(lambda: registry.member("a").state == "down")
    time.sleep(2 * RESOLUTION)  # A new process knows the server's time less exactly than this one.
    bastion("evict", "--down-for=0s")
    assert list(tasks()[0]) == ["c"]
    told = [(each["node"], each["kind"]) for each in bastion("events")["events"]]
    assert {("b", "down"), ("b", "replaced"), ("c", "takeover"), ("a", "evicted")} <= set(told)
    fleet.daemons["c"].stop()


@pytest.mark.frameworks
def test_a_pytorch_run_outlives_an_api_server_restart_and_then_a_lost_node(fleet):
    line = "torch", "--size=2", "--max-restarts=0", "--checkpoints"
    env = {"STALLS": "1", "NODEAGENT_CHECKPOINTS_DIR": "/mnt"}
    fleet.run(*line, "--", "python", TRAINING, fleet.shared, env=env)
    victim = fleet.stepped(0, 2)[0].node
    eventually(fleet.committed, TIMEOUT)

    api = fleet.namespace.api
    api.stop()
    eventually(lambda: "the job is left as it is" in fleet.log(victim), TIMEOUT)
    api.start()
    eventually(lambda: "the registry answers again" in fleet.log(victim), TIMEOUT)
    assert (fleet.report().attempt, fleet.incidents()) == (0, [])

    lose(fleet, victim)
    fleet.signal(victim)
    assert [step.step for step in fleet.stepped(1, 2)] == [FIRST_SAVE + 1] * 2
    survivors = [name for name in fleet.nodes if name != victim]
    assert fleet.exit_codes(survivors) == dict.fromkeys(survivors, 0)
    assert (fleet.report().state, fleet.incidents()) == ("succeeded", [(victim, "silent")])
