"""`nodeagent run` on sandboxes around a real etcd."""

import signal
import time

import pytest

from lab.daemon import Served
from lab.fleet import Fleet
from lab.machines import Machine
from lab.network import eventually


@pytest.fixture
def fleet(tmp_path):
    """A loaded machine must not pass for a silent one."""
    with Fleet(tmp_path, settings="[supervisor]\nsilence = 8\n") as made:
        yield made


def holders(fleet, attempt, size):
    return "".join(step.node for step in fleet.stepped(attempt, size))


def start_in_order(fleet, size, *options):
    """The first nodes get the ranks, however slowly each starts."""
    names = list(fleet.nodes)
    for some in names[:size], names[size:]:
        fleet.run("torch", f"--size={size}", *options, "--", *fleet.lockstep, on=some)
        assert holders(fleet, 0, size) == "".join(names[:size])
    eventually(lambda: fleet.report().standbys == names[size:])


def test_a_job_outlives_a_kill_a_cut_a_drain_and_a_notice_with_no_restart_to_spend(fleet):
    start_in_order(fleet.add(*"abcd"), 3, "--max-restarts=0")

    fleet.signal("a")
    assert holders(fleet, 1, 3) == "dbc"
    fleet.network.cut(fleet.nodes["b"])
    eventually(lambda: "waiting for 1 more fit node for rank 1" in fleet.log("c"))
    assert fleet.report().ranks == ["d", None, "c"]
    fleet.start_again("a")
    assert holders(fleet, 2, 3) == "dac"

    fleet.network.reconnect(fleet.nodes["b"])
    eventually(lambda: len(fleet.processes("b")) == 1 and fleet.report().standbys == ["b"])
    fleet.nodes["a"].nodeagent("drain", "c", "--reason=new fans")
    assert holders(fleet, 3, 3) == "dab"
    assert "c (is drained: new fans)" in fleet.nodes["a"].nodeagent("runs").stdout
    fleet.nodes["c"].nodeagent("undrain")
    fleet.supervisors["d"].terminate()
    assert holders(fleet, 4, 3) == "cab"

    fleet.finish()
    assert fleet.exit_codes() == {"a": 0, "b": 0, "c": 0, "d": 143}
    assert [fleet.processes(name) for name in fleet.nodes] == [[]] * 4
    [run] = fleet.nodes["a"].json("runs", "DEFAULT")["runs"]
    assert (run["state"], run["attempt"], run["ranks"]) == ("succeeded", 4, ["c", "a", "b"])
    causes = [("a", "silent"), ("b", "silent"), ("c", "drained"), ("d", "preempted")]
    assert [(each["node"], each["cause"]) for each in run["incidents"]] == causes
    assert all(each["seconds_lost"] > 0 for each in run["incidents"])
    events = fleet.nodes["a"].json("events")["events"]
    assert [e["node"] for e in events if e["kind"] == "run_incident"] == list("abcd")
    assert "because c (rank 2) is drained: new fans" in fleet.log("a")


def test_a_crash_restarts_in_place_until_all_exit_with_its_code_and_the_name_is_free(fleet):
    start_in_order(fleet.add(*"abc"), 2, "--max-restarts=1")
    for attempt in 0, 1:
        assert holders(fleet, attempt, 2) == "ab"
        (fleet.shared / "crash-b").write_text("only this once")
        eventually(lambda: not (fleet.shared / "crash-b").exists())
    assert fleet.exit_codes() == dict.fromkeys("abc", 7)
    assert fleet.incidents() == [("b", "crashed")] * 2

    fleet.run(
        "jax", "--size=2", "--", "printenv", "NODEAGENT_RUN_ATTEMPT", "JAX_PROCESS_ID", on="bc"
    )
    assert fleet.exit_codes("bc") == {"b": 0, "c": 0}
    assert "\n0\n1\n" in fleet.log("c")


def test_no_outage_and_no_mistake_on_another_node_disturbs_a_run(fleet):
    start_in_order(fleet.add(*"abc"), 2)
    ranks = fleet.report().ranks

    stranger = fleet.add("stranger", advertisement=None).nodes["stranger"]
    member = fleet.add("d").nodes["d"]
    for node, arguments, status, says in (
        (member, "torch --size=3 -- true", 2, "as `torch --size 2`, and this node was"),
        (member, "torch --size=2 -- true", 2, "with another command of root's"),
        (member, "torch --size=2 -- no-such-program", 127, "no-such-program"),
        (stranger, "torch --size=2 -- true", 1, "stranger is not a member"),
        (fleet.nodes["a"], "torch --size=2 -- true", 1, "a is in run default already"),
        (member, "torch --size=2 --node=b -- true", 1, "is in run default as node b"),
    ):
        said = node.nodeagent("run", *arguments.split(), status=status).stderr
        assert says in said
        assert said.count("error: ") == 1
    member.nodeagent("run", "torch", "--size=1", "--name=other", "--", "true")

    fleet.etcd.kill()
    eventually(lambda: all("the job is left as it is" in fleet.log(name) for name in "abc"))
    time.sleep(9)
    fleet.stepped(0, 2, since=time.time())
    fleet.etcd.restore()
    eventually(lambda: (report := fleet.report()) and report.standbys == ["c"])
    fleet.finish()
    assert fleet.exit_codes() == dict.fromkeys("abc", 0)
    assert (fleet.report().ranks, fleet.report().attempt, fleet.incidents()) == (ranks, 0, [])


def test_an_xid_moves_the_rank_to_a_spare_and_a_restart_of_the_daemon_does_not(fleet, tmp_path):
    gpus, daemons = {}, {}
    size = {"NODEAGENT_NODE_JOB_SIZE": "1"}
    for name, node in fleet.add(*"ab", advertisement=None).nodes.items():
        machine = Machine(tmp_path / f"machine-{name}")
        gpus[name] = machine.add_nvidia_gpus(2)
        machine.install(node)
        daemons[name] = Served(node, env=size)
        with fleet.registry():
            eventually(lambda n=name: n in [*fleet.cluster.tasks(), *fleet.cluster.spares()])
    fleet.run("torch", "--size=1", "--per-device", "--", *fleet.lockstep, on="a")
    assert holders(fleet, 0, 2) == "aa"
    fleet.run("torch", "--size=1", "--per-device", "--", *fleet.lockstep, on="b")

    daemons["a"].stop()
    time.sleep(1)
    Served(fleet.nodes["a"], env=size)
    gpus["a"][1].log_xid(48)

    assert holders(fleet, 1, 2) == "bb"
    [incident] = fleet.report().incidents
    assert (incident.node, incident.cause) == ("a", "unhealthy")
    assert gpus["a"][1].address in incident.message
    fleet.supervisors["b"].send_signal(signal.SIGINT)
    assert fleet.exit_codes("b") == {"b": 130}


def test_a_user_who_may_only_read_etcd_is_told_so(fleet):
    node = fleet.add("a").nodes["a"]
    fleet.etcd.require_login("reader", "a password", "/nodeagent/", may="READ")
    node.write("/run/password", "a password")
    login = {
        "NODEAGENT_REGISTRY_USER": "reader",
        "NODEAGENT_REGISTRY_PASSWORD_FILE": "/run/password",
    }
    node.nodeagent("runs", env=login)
    result = node.nodeagent("run", "torch", "--size=1", "--", "true", env=login, status=78)
    assert "does not permit user reader" in result.stderr


def test_two_runs_on_the_same_nodes_each_get_their_own(fleet):
    fleet.add(*"abcd")
    for name in "first", "second":
        fleet.run("torch", "--size=2", f"--name={name}", "--", "sleep", "900")

    def ranks():
        reports = [fleet.report(name) for name in ("first", "second")]
        return all(it and it.state == "running" for it in reports) and [it.ranks for it in reports]

    assert sorted(node for each in eventually(ranks) for node in each) == list("abcd")


def test_a_hang_names_the_rank_in_its_loader_and_every_node_shows_its_last_lines(fleet):
    program = fleet.shared / "hang.py"
    program.write_text(
        "import os, time\n"
        "def all_reduce(): time.sleep(900)\n"
        "def load_batch(): time.sleep(900)\n"
        "print('rank', os.environ['RANK'], 'begins')\n"
        "os.utime(os.environ['NODEAGENT_RUN_PROGRESS_FILE'])\n"
        "load_batch() if os.environ['RANK'] == '2' else all_reduce()\n"
    )
    options = "--size=3", "--hang-timeout=2", "--start-timeout=60", "--max-restarts=0"
    fleet.add(*"abc").run("torch", *options, "--", "python", program)
    assert fleet.exit_codes() == dict.fromkeys("abc", 124)
    assert fleet.incidents() == [(odd := fleet.report().ranks[2], "hung")]
    assert all("  | rank 2 begins" in fleet.log(name) for name in "abc")
    assert "load_batch" in fleet.nodes[odd].nodeagent("logs", "default", "--stacks").stdout


def test_behind_a_firewall_the_run_says_so_and_goes_on(fleet):
    for name in fleet.add(*"ab").nodes:
        fleet.drop_packets(name, "tcp dport 29900")
    fleet.run("torch", "--size=2", "--", *fleet.lockstep)
    eventually(lambda: "Open TCP port 29900" in fleet.log("a"))
    fleet.finish()
    assert (fleet.exit_codes(), fleet.incidents()) == ({"a": 0, "b": 0}, [])
