import doctest
import json
import os
import subprocess
import sys

import pytest

import nodeagent
from lab.sandbox import CHECKOUT
from tests.support.jobs import StoredCluster

ASK = """
import json, os, nodeagent
os.chdir("/")
me, everyone = nodeagent.this_member(), nodeagent.membership()
print(json.dumps([me.node, me.task, everyone.cluster, [m.node for m in everyone.members]]))
"""


def modules_after(code):
    program = f"{code}; import sys; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_the_public_names():
    assert [getattr(nodeagent, name).__name__ for name in nodeagent.__all__] == [
        "DeviceName",
        "DeviceNameError",
        "Member",
        "Membership",
        "NodeAgentError",
        "cluster_resolver",
        "initialize_jax",
        "membership",
        "this_member",
    ]
    assert set(nodeagent.__all__) <= set(dir(nodeagent))
    assert not hasattr(nodeagent, "no_such_name")


def test_importing_loads_nothing_until_it_is_asked_for():
    bare = modules_after("import nodeagent")
    assert [name for name in bare if name.startswith(("nodeagent", "msgspec"))] == ["nodeagent"]
    everything = modules_after("from nodeagent import *")
    assert not {"tensorflow", "jax", "torch", "typer", "google.protobuf"} & set(everything)


def test_a_job_sees_the_node_cluster_registry_and_settings_of_its_exec(sandbox, tmp_path):
    (tmp_path / "mine.toml").write_text('[registry]\nprefix = "/elsewhere"')
    common = ["--config=mine.toml", "--cluster=blue", f"--registry=sqlite://{tmp_path}/other.db"]
    in_folder = ["env", f"--chdir={tmp_path}", "nodeagent"]
    for node in ("a", "b"):
        sandbox.run(*in_folder, "up", "--no-disks", "--node", node, *common)
    result = sandbox.run(*in_folder, "exec", "jax", "--node=b", *common, "--", "python", "-c", ASK)
    assert json.loads(result.stdout) == ["b", 1, "blue", ["a", "b"]]


def test_arguments_win_and_a_damaged_record_prints_nothing(tmp_path, monkeypatch, capfd):
    cluster = StoredCluster(tmp_path)
    cluster.add("a")
    cluster.damage("b")
    monkeypatch.setenv("NODEAGENT_RUN_CONFIG", os.devnull)
    monkeypatch.setenv("NODEAGENT_RUN_NODE", "stranger")
    capfd.readouterr()

    found = nodeagent.membership(registry=cluster.url)
    assert found.members == (nodeagent.this_member(node="a", registry=cluster.url),)
    assert len(found.bad_records) == 1
    assert capfd.readouterr() == ("", "")
    with pytest.raises(nodeagent.NodeAgentError, match="stranger is not a member"):
        nodeagent.cluster_resolver(registry=cluster.url)


def test_initializing_jax_outside_exec_is_explained(monkeypatch):
    monkeypatch.delenv("JAX_COORDINATOR_ADDRESS", raising=False)
    with pytest.raises(nodeagent.NodeAgentError, match=r"exec jax.*JAX_COORDINATOR_ADDRESS"):
        nodeagent.initialize_jax()


def test_the_manuals_examples_hold():
    failed, attempted = doctest.testfile(
        str(CHECKOUT / "docs/python-api.md"), module_relative=False
    )
    assert (failed, attempted) == (0, 6)
