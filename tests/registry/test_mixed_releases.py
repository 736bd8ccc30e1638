"""The last release and this one, side by side on one registry."""

import json
import subprocess

import pytest

from lab import release
from lab.etcd import Etcd
from lab.members import EIGHT_GPUS, Cluster
from lab.network import eventually
from nodeagent.registry.errors import NotMemberError


@pytest.fixture
def old():
    return str(release.command(release.LAST))


def test_released_and_new_daemons_share_one_etcd(sandbox, tmp_path, old):
    def serve(program, name):
        return sandbox.start(program, "serve", f"--node={name}", stderr=subprocess.DEVNULL)

    def listed(program):
        document = sandbox.json("nodes") if program == "nodeagent" else released("nodes")
        keys = ("node", "task", "address", "state", "ready")
        nodes = sorted([node[key] for key in keys] for node in document["nodes"])
        return document["generation"], nodes, document["bad_records"]

    def released(*arguments):
        return json.loads(sandbox.run(old, *arguments, "--json").stdout)

    with Etcd(tmp_path / "etcd", sandbox, host="127.0.0.1") as etcd:
        sandbox.configure(
            f"node = {{job_size = 4, takeover_after = 1}}\nregistry.url = '{etcd.url}'\n"
        )
        programs = {"old0": old, "new0": "nodeagent", "old1": old, "new1": "nodeagent"}
        daemons = {name: serve(program, name) for name, program in programs.items()}
        for program in (old, "nodeagent"):
            sandbox.run(program, "wait", "worker=4", "--timeout=120")
        _, nodes, bad = listed(old)
        assert (sorted(task for _, task, *_ in nodes), bad) == ([0, 1, 2, 3], [])
        assert listed("nodeagent") == listed(old)

        # Each release drains the other's member, and the other's `wait` sees it.
        sandbox.run(old, "drain", "--node=new0", "--reason=by the old")
        sandbox.nodeagent("drain", "--node=old0", "--reason=by the new")
        for program in (old, "nodeagent"):
            late = sandbox.run(program, "wait", "worker=4", "--timeout=0", status=75).stderr
            assert "by the old" in late
            assert "by the new" in late
        sandbox.run(old, "undrain", "--node=old0")
        sandbox.nodeagent("undrain", "--node=new0")

        # A spare of each release takes over from a member of the other.
        tasks = {name: task for name, task, *_ in nodes}
        for program, spare, stopped in ((old, "old2", "new1"), ("nodeagent", "new2", "old1")):
            daemons[stopped].terminate()
            daemons[stopped].wait(60)
            serve(program, spare)
            sandbox.nodeagent("wait", "worker=4", "--timeout=120")
            tasks[spare] = tasks.pop(stopped)
        assert {name: task for name, task, *_ in listed(old)[1]} == tasks
        assert listed("nodeagent") == listed(old)


@pytest.mark.parametrize("commit", [release.FIRST, release.LAST])
def test_a_sqlite_registry_of_each_release_opens_whole(sandbox, tmp_path, commit):
    old = release.command(commit)
    with Cluster(f"sqlite://{tmp_path}/registry.db", cluster="default") as cluster:
        sandbox.configure(f"registry.url = '{cluster.url}'")
        for name in "abc":
            sandbox.run(old, "up", "--no-disks", f"--node={name}", f"--address={name}.test")
        sandbox.run(old, "drain", "--node=b", "--reason=new fan")
        sandbox.run(old, "evict", "a", "--node=ops")
        was = json.loads(sandbox.run(old, "nodes", "--json").stdout)

        for seen in (cluster.registry.membership(), next(cluster.registry.roster())):
            assert seen.generation == was["generation"]
            assert [(m.node, m.task, m.address, m.ready) for m in seen.members] == [
                (n["node"], n["task"], n["address"], n["ready"]) for n in was["nodes"]
            ]
        assert seen.members[0].drained == "new fan"
        assert [it["since"] for it in sandbox.json("nodes")["nodes"]] == [
            it["since"] for it in was["nodes"]
        ]
        with pytest.raises(NotMemberError, match="it was evicted by ops"):
            cluster.registry.node("a")

        cluster.registry.remove("b")
        assert cluster.join("d", EIGHT_GPUS).task == 0
        assert cluster.join("b").drained == "new fan"


def test_a_run_of_the_release_is_not_disturbed_and_is_kept_with_its_events(sandbox, old):
    script = "[ $NODEAGENT_RUN_ATTEMPT = 1 ] || exit 3; until [ -e /run/end ]; do sleep 0.1; done"
    line = "run", "torch", "--size=1"
    for name in "ab":
        sandbox.run(old, "up", f"--node={name}")
    running = sandbox.start(old, *line, "--node=a", "--", "sh", "-c", script)
    eventually(lambda: [it for it in sandbox.json("runs")["runs"] if it["attempt"] == 1])
    refused = sandbox.nodeagent(*line, "--node=b", "--", "sh", "-c", script, status=2)
    assert "begun by nodeagent 0.2.0" in refused.stderr
    sandbox.write("/run/end", "")
    assert running.wait(60) == 0

    for kind in "runs", "events":
        was = json.loads(sandbox.run(old, kind, "--json").stdout)[kind]
        for before, now in zip(was, sandbox.json(kind)[kind], strict=True):
            for incident, same in zip(
                before.pop("incidents", ()), now.get("incidents", ()), strict=True
            ):
                assert incident.items() <= same.items()
            assert before.items() <= now.items()
