"""A day's work from one terminal, over a real sshd on each node."""

import signal
from subprocess import PIPE, STDOUT

import pytest

from lab import sshd
from lab.fleet import STORE, Fleet
from lab.network import eventually
from lab.sandbox import NOBODY

ODD_WORDS = ["two words", "it's", '"$HOME"', "`id`;*", "", "--on=x"]


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as made:
        made.add("gpu-1", "gpu-2", "gpu-3", "desk")
        *nodes, desk = made.nodes.values()
        sshd.allow_logins(nodes, [desk])
        yield made


def test_a_bug_is_read_and_fixed_and_the_run_loses_a_node_and_is_stopped(fleet):
    desk, script = fleet.nodes["desk"], fleet.shared / "train.py"
    line = "run", "torch", "--size=2", "--on", "gpu-*", "--max-restarts=0", "--checkpoints", "--"
    script.write_text(
        "import os, sys, time\nprint(sys.argv[1:])\n"
        "if os.environ['RANK'] == '1': 1 / 0\ntime.sleep(900)\n"
    )
    failed = desk.run("nodeagent", *line, "python", script, *ODD_WORDS, status=1)
    assert str(ODD_WORDS) in failed.stdout + failed.stderr
    assert "  | ZeroDivisionError" in failed.stderr
    assert "ZeroDivisionError" in desk.nodeagent("logs", "default").stdout
    with fleet.registry() as registry:
        assert "train.py" not in repr(registry.runs().read("default"))
    for name in "gpu-1", "gpu-2", "gpu-3":
        eventually(lambda name=name: not any("nodeagent" in it for it in fleet.processes(name)))

    onlooker = desk.start("nodeagent", *line, *fleet.lockstep, stdout=PIPE, stderr=STDOUT)
    assert "step 10\n" in iter(onlooker.stdout.readline, "")
    onlooker.send_signal(signal.SIGHUP)
    eventually(lambda: fleet.committed() and fleet.report().standbys)
    first, second = fleet.report().ranks
    fleet.nodes[first].run("pkill", "-KILL", "-f", "nodeagent run")
    eventually(lambda: fleet.steps()[-1].attempt == 1)
    assert "is in attempt 2" in desk.nodeagent("restart", "default").stdout
    eventually(lambda: fleet.steps()[-1].attempt == 2)
    assert "training from step 0" in desk.nodeagent("logs", "default", "--attempt=0").stdout
    assert "training from step 0" not in desk.nodeagent("logs", "default", "--rank=0").stdout

    assert desk.nodeagent("stop", "default").stdout == "Run default is cancelled.\n"
    [run] = desk.json("runs", "default")["runs"]
    assert (run["restarts"], [past["state"] for past in run["earlier"]]) == (0, ["failed"])
    gathered = desk.json("checkpoints", "--get", "/mnt/got")["path"]
    assert desk.shell(f"ls {gathered}").split() == ["shard-0", "shard-1"]
    for private in STORE, f"/var/log/nodeagent-runs/0@{second}":
        assert "denied" in fleet.nodes[second].run("ls", private, user=NOBODY, status=2).stderr


def test_each_mistake_gets_one_clear_message(fleet):
    fleet.add("no-sshd")
    for arguments, says in {
        "run torch --size=1 --on=tpu-* -- true": "tpu-*",
        "run torch --size=1 --on=no-sshd -- true": "ssh cannot reach no-sshd",
        "run torch --size=2 --on=gpu-* --prepare=false -- true": "--prepare exited with 1",
        "stop unknown": "there is no run named unknown",
    }.items():
        result = fleet.nodes["desk"].nodeagent(*arguments.split(), status=None)
        assert result.returncode
        assert result.stderr.count(says) == 1, result.stderr
