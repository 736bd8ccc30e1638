"""Whole nodes, each with its own network, running `serve` against etcd."""

import subprocess

import pytest

from lab.etcd import Etcd
from lab.network import Network, eventually

SETTINGS = """
node = {{job_size = 2, takeover_after = 1}}
registry = {{url = "{url}", ttl = 3, timeout = 5}}
"""


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as made:
        yield made


@pytest.fixture
def etcd(network, tmp_path):
    with Etcd(tmp_path / "etcd", network.hub, host=network.hub.address6) as server:
        network.hub.configure(SETTINGS.format(url=server.url))
        yield server


@pytest.fixture
def machine(network, etcd):
    def add(hostname):
        node = network.add_node(hostname)
        node.configure(SETTINGS.format(url=etcd.url))
        return node

    return add


def serve(node):
    return node.start("nodeagent", "serve", stderr=subprocess.PIPE)


def members(network):
    listed = network.hub.json("nodes")["nodes"]
    return [(node["node"], node["task"], node["address"], node["state"]) for node in listed]


def wait(network, count):
    network.hub.nodeagent("wait", f"worker={count}", "--timeout=60")


def read_until(process, words):
    assert any(words in line for line in process.stderr)


def test_a_preempted_worker_is_replaced_at_the_same_task_in_every_server_def(network, machine):
    def addresses(node):
        (job,) = node.json("server-def")["server_def"]["cluster"]["job"]
        return job["tasks"]

    stays, preempted, spare = map(machine, ("stays", "preempted", "spare"))
    serve(stays)
    wait(network, 1)
    old = serve(preempted)
    wait(network, 2)
    read_until(serve(spare), "job worker is full")
    assert addresses(stays) == {"0": "[fd77::2]:2222", "1": "[fd77::3]:2222"}

    network.cut(preempted)
    eventually(lambda: members(network)[1][0] == "spare")
    assert addresses(stays) == addresses(spare) == {"0": "[fd77::2]:2222", "1": "[fd77::4]:2222"}

    network.reconnect(preempted)
    read_until(old, "lost task 1 of job worker to spare")
    assert "lost task 1" in preempted.nodeagent("up", "--no-disks", status=75).stderr
    assert [name for name, *_ in members(network)] == ["stays", "spare"]


def test_a_clone_is_refused_but_a_rebooted_node_is_not(network, machine):
    first, clone = machine("twin"), machine("twin")
    serve(first)
    wait(network, 1)
    second = serve(clone)
    assert "in use by another live" in clone.nodeagent("up", "--no-disks", status=1).stderr
    assert "on fd77::2" in second.communicate(timeout=60)[1]
    assert second.returncode == 1
    first.nodeagent("up", "--no-disks")
    assert members(network) == [("twin", 0, "[fd77::2]:2222", "up")]

    first.reboot()
    network.plug(first, 9)
    serve(first)
    eventually(lambda: members(network) == [("twin", 0, "[fd77::9]:2222", "up")])


def test_a_loopback_address_is_refused_when_etcd_is_elsewhere(machine):
    refused = machine("a").nodeagent("up", "--no-disks", "--address=localhost:2222", status=1)
    assert "is a loopback address" in refused.stderr


def test_running_daemons_refill_an_empty_etcd_and_one_that_was_full(sandbox, tmp_path):
    def listed():
        document = sandbox.json("nodes")
        return [[node["node"] for node in document[kind]] for kind in ("nodes", "spares")]

    with Etcd(tmp_path / "etcd", sandbox, host="127.0.0.1") as etcd:
        sandbox.configure(f"node.job_size = 2\nregistry = {{url = '{etcd.url}', ttl = 3}}")
        etcd.call("maintenance/alarm", action="ACTIVATE", alarm="NOSPACE", memberID=1)
        first = sandbox.start("nodeagent", "serve", "--node=b", stderr=subprocess.PIPE)
        read_until(first, "storage quota")
        assert "storage quota" in sandbox.nodeagent("doctor", status=None).stdout
        etcd.call("maintenance/alarm", action="DEACTIVATE", alarm="NOSPACE", memberID=1)
        read_until(first, "joined")
        for name, words in (("a", "joined"), ("spare", "is full")):
            argv = ("nodeagent", "serve", f"--node={name}")
            read_until(sandbox.start(*argv, stderr=subprocess.PIPE), words)

        etcd.restore()
        eventually(lambda: listed() == [["b", "a"], ["spare"]])
