"""`nodes`, `wait`, `drain`, `undrain`, `leave` and `evict`, as people run them."""

import json
import subprocess

import pytest

from lab.members import EIGHT_GPUS, Cluster
from nodeagent.model.condition import Condition
from nodeagent.model.node import Advertisement
from nodeagent.registry.kv.store import Write


@pytest.fixture
def cluster(sandbox, tmp_path):
    with Cluster(f"sqlite://{tmp_path}/registry.db", cluster="default") as made:
        sandbox.configure(f"registry.url = '{made.url}'")
        yield made


def test_nodes_shows_states_and_hardware_and_keeps_others_text_harmless(sandbox, cluster):
    cluster.join("big", EIGHT_GPUS)
    odd = (Condition("x", "\x1b[2J[bold]ssd1", "degraded"),)
    cluster.join("odd", Advertisement(reasons=odd, conditions=odd), job="ps")
    cluster.serve("gone").stop()
    key = cluster.registry.space.keys.record("\x1b[2Jbad")
    cluster.registry.space.commit([Write(key, b"{")], {})

    shown = sandbox.nodeagent("nodes")
    assert "generation 3: 1 of 3 nodes ready" in shown.stdout
    assert "8 x NVIDIA H100 80GB HBM3, 2 SSDs (750 GiB)" in shown.stdout
    assert r"odd is not ready: \x1b[2J[bold]ssd1" in shown.stdout
    assert "bad is malformed" in shown.stderr
    assert "\x1b" not in shown.stdout + shown.stderr

    document = sandbox.json("nodes")
    assert [
        [node[k] for k in ("node", "job", "task", "state", "ready")] for node in document["nodes"]
    ] == [
        ["odd", "ps", 0, "up", False],
        ["big", "worker", 0, "up", True],
        ["gone", "worker", 1, "down", False],
    ]
    assert document["nodes"][1]["devices"][-1] == "/job:worker/replica:0/task:0/device:GPU:7"
    assert document["nodes"][1]["address"] == "big.test:2222"
    assert [bad["key"] for bad in document["bad_records"]] == [key]


def test_watch_prints_a_line_of_json_for_each_change(sandbox, cluster):
    watch = sandbox.start("nodeagent", "nodes", "--watch", "--json", stdout=subprocess.PIPE)
    assert json.loads(watch.stdout.readline())["nodes"] == []
    cluster.join("a")
    assert json.loads(watch.stdout.readline())["generation"] == 1


def test_wait_times_out_on_a_drained_node_and_returns_when_it_is_undrained(sandbox, cluster):
    cluster.join("sandbox")
    assert "drained: new fan" in sandbox.nodeagent("drain", "--reason", "new fan").stdout
    late = sandbox.nodeagent("wait", "worker=1", "--timeout=0", "--json", status=75)
    assert "worker/0 (sandbox): drained: new fan" in late.stderr
    assert json.loads(late.stdout)["missing"][0]["node"] == "sandbox"

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    waiting = sandbox.start("nodeagent", "wait", "worker=1", **pipes)
    assert "waiting: worker 0/1" in waiting.stderr.readline()
    assert sandbox.json("undrain")["ready"]
    assert waiting.communicate(timeout=60)[0] == "Ready: worker 1/1.\n"
    assert waiting.returncode == 0


def test_leave_and_evict_free_tasks(sandbox, cluster):
    for name in ("sandbox", "other"):
        cluster.join(name)
    assert "Task 0 of job worker is free" in sandbox.nodeagent("leave").stdout
    assert sandbox.json("leave")["changed"] is False
    assert "sandbox is not a member" in sandbox.nodeagent("drain", status=1).stderr
    assert "typo is not a member" in sandbox.nodeagent("evict", "typo", status=1).stderr
    assert "cannot name a node" in sandbox.nodeagent("evict", "../x", status=2).stderr
    assert sandbox.json("evict", "Other")["task"] == 1
    assert cluster.tasks() == {}


def test_an_unreachable_registry_is_exit_75(sandbox):
    sandbox.configure("registry = {url = 'etcd://127.0.0.1:1,[::1]:2', timeout = 0.5}")
    for command in (["nodes"], ["wait", "worker=1"]):
        stderr = sandbox.nodeagent(*command, status=75).stderr
        assert "127.0.0.1:1: connection refused; [::1]:2: connection refused" in stderr
