"""Real frameworks on two nodes, each in a network namespace of its own, around a real etcd."""

import json
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from lab.etcd import Etcd
from lab.machines import Machine
from lab.network import Network, eventually
from lab.sandbox import CHECKOUT

PROGRAMS = Path(__file__).with_name("programs")
TIMEOUT = 300

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(TIMEOUT + 100)]


@pytest.fixture
def nodes(tmp_path):
    with Network(tmp_path) as network, Etcd(tmp_path / "etcd", network.hub) as etcd:
        for name in ("first", "second"):
            node = network.add_node(name)
            node.configure(f'[registry]\nurl = "{etcd.url}"\ntimeout = 60')
            # As Debian installs it, and useless to a peer.
            node.write("/etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        yield network.nodes


def sums(framework, wait, *jobs):
    """Start each node's command with `exec`, and return the lines with results."""
    processes = [
        node.start("nodeagent", "exec", framework, "--wait", wait, "--", *command, stdout=PIPE)
        for node, *command in jobs
    ]
    outputs = [process.communicate(timeout=TIMEOUT)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(jobs)
    return [line for text in outputs for line in text.splitlines() if line.startswith("sum")]


def test_tensorflow_serves_our_server_defs_and_has_the_devices_that_we_advertise(nodes):
    worker, ps = nodes
    for node, job in ((worker, "worker"), (ps, "ps")):
        node.nodeagent("up", "--job", job, env={"NODEAGENT_FRAMEWORKS_XLA_DEVICES": "true"})
    python = ["nodeagent", "exec", "tensorflow", "--", sys.executable]
    server_def = ps.start("nodeagent", "server-def", "--format=binary", stdout=PIPE)
    ps.start(*python, PROGRAMS / "tf_server.py", stdin=server_def.stdout)
    remote = worker.nodeagent("devices", "/job:ps").stdout.split()

    result = worker.run(*python, PROGRAMS / "tf_client.py", *remote, timeout=TIMEOUT)

    report = json.loads(result.stdout)
    assert report["placed"] == {
        "/job:ps/replica:0/task:0/device:CPU:0": [49, True],
        "/job:ps/replica:0/task:0/device:XLA_CPU:0": [49, True],
    }
    assert sorted(report["served"]) == sorted(worker.nodeagent("devices").stdout.split())
    for device in report["theirs"]:
        del device["incarnation"]
        device["name"] = "/job:worker/replica:0/task:0" + device["name"]
    assert report["ours"] == report["theirs"]


def test_multi_worker_mirrored_strategy_reduces_while_the_evaluator_is_absent(nodes):
    chief, worker = nodes
    chief.nodeagent("up", "--job=chief")
    worker.nodeagent("up")
    worker.nodeagent("up", "--job=evaluator", "--node=judge")
    program = ("python", PROGRAMS / "tf_collective.py")
    jobs = (chief, *program), (worker, *program, "resolver")
    assert sums("tensorflow", "chief=1,worker=1", *jobs) == ["sum 11.0"] * 2


def test_jax_finishes_a_psum(nodes):
    for node in nodes:
        node.nodeagent("up")
    jobs = ((node, "python", PROGRAMS / "jax_collective.py") for node in nodes)
    assert sums("jax", "worker=2", *jobs) == ["sum 11.0"] * 2


def test_torchrun_starts_a_process_for_each_gpu_or_one_and_they_reduce(nodes, tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.add_nvidia_gpus(2)
    machine.install(nodes[1])
    for node in nodes:
        node.nodeagent("up")
    jobs = ((node, "torchrun", PROGRAMS / "torch_collective.py") for node in nodes)
    assert sums("torch", "worker=2", *jobs) == ["sum 111.0"] * 3


def test_torch_reduces_without_torchrun_and_meets_over_ipv6(nodes):
    for node in nodes:
        node.nodeagent("up", "--address", f"[{node.address6}]:2300")
    jobs = ((node, "python", PROGRAMS / "torch_collective.py") for node in nodes)
    assert sums("torch", "worker=2", *jobs) == ["sum 11.0"] * 2


def test_the_recipe_for_ray_makes_one_cluster_of_the_nodes(nodes):
    recipes = (CHECKOUT / "docs/recipes.md").read_text()
    recipe = recipes.partition("## Ray")[2].split("```")[1].removeprefix("sh")
    for node in nodes:
        node.nodeagent("up")
        node.write("/run/home/.ray/auth_token", "5eed" * 16)
    # Ray looks for a cloud over HTTP. Nothing listens there, in the node's own network namespace.
    offline = {"RAY_USAGE_STATS_ENABLED": "0", "http_proxy": "http://127.0.0.1:9"}
    for node in nodes:
        small = "--block --num-cpus 1 --object-store-memory 80000000 --temp-dir /run/ray"
        line = recipe.replace("=4", "=2").replace("--block", small)
        node.start("sh", "-c", line, env=offline)
    eventually(nodes[0].path("/run/ray/ray_current_cluster").exists, TIMEOUT)
    found = nodes[0].run("python", PROGRAMS / "ray_tasks.py", nodes[0].address, env=offline)
    assert found.stdout.splitlines()[-1] == "first second"
