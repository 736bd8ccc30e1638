"""What becomes of a rank's processes, on one sandbox with the SQLite registry."""

import os
import signal
from subprocess import PIPE, STDOUT

import psutil
import pytest

from lab.network import entered, eventually
from lab.sandbox import NOBODY
from nodeagent.errors import NodeAgentError
from nodeagent.jobs.ports import FreshPorts, bound
from tests.support.jobs import StoredCluster, with_gpus

# A child, one in a session of its own, and an orphan. None of them heeds SIGTERM.
STUBBORN_TREE = "trap '' TERM; sleep 901 & setsid sleep 902 & (setsid sleep 903 &); echo up; wait"


@pytest.fixture
def cluster(sandbox, tmp_path):
    cluster = StoredCluster(tmp_path).install(sandbox)
    cluster.add("sandbox", address="127.0.0.1", advertisement=with_gpus(2))
    return cluster


@pytest.fixture
def start(sandbox, cluster):
    def start(script, *options, framework="torch"):
        argv = "nodeagent", "run", framework, "--size=1", *options, "--", "sh", "-c", script
        env = {"NODEAGENT_SUPERVISOR_GATHER": "0"}
        return sandbox.start(*argv, env=env, stdout=PIPE, stderr=STDOUT, start_new_session=True)

    return start


def until_up(process):
    assert "up\n" in iter(process.stdout.readline, "")


def sleepers(sandbox):
    return sandbox.run("pgrep", "-xa", "sleep", status=None).stdout.splitlines()


@pytest.mark.parametrize("victim", ["supervisor", "its process group", "keeper"])
def test_when_run_is_killed_its_whole_tree_dies(sandbox, start, victim):
    process = start(STUBBORN_TREE, "--max-restarts=0")
    until_up(process)
    eventually(lambda: len(sleepers(sandbox)) == 3)
    [keeper] = psutil.Process(process.pid).children()
    targets = {"supervisor": process.pid, "its process group": -process.pid, "keeper": keeper.pid}
    os.kill(targets[victim], signal.SIGKILL)
    eventually(lambda: not sleepers(sandbox))
    assert process.wait(60) == (137 if victim == "keeper" else -signal.SIGKILL)


def test_what_ignores_sigterm_is_killed_after_the_grace_or_at_a_second_interrupt(sandbox, start):
    process = start(STUBBORN_TREE, "--grace=1")
    until_up(process)
    process.terminate()
    assert (process.wait(60), sleepers(sandbox)) == (143, [])

    process = start(STUBBORN_TREE, "--grace=1000")
    until_up(process)
    process.send_signal(signal.SIGINT)
    assert "SIGINT" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), sleepers(sandbox)) == (130, [])


def test_a_program_behind_a_wrapper_saves_in_peace_while_its_helpers_still_work(start):
    program = (
        'sleep 900 & trap "sleep 1; kill -0 $! && echo saved; exit" TERM; echo up; '
        "while :; do sleep 0.1; done"
    )
    process = start(f"sh -c '{program}'; echo never", "--grace=1000")
    until_up(process)
    process.terminate()
    output = process.communicate(timeout=60)[0]
    assert "saved" in output
    assert "never" not in output


def test_what_a_finished_program_leaves_behind_is_ended(sandbox, start):
    assert start("setsid sleep 900 >/dev/null 2>&1 &").wait(60) == 0
    assert not sleepers(sandbox)


def test_output_or_a_touch_is_progress_and_their_lack_is_a_hang(sandbox, start):
    script = """
        echo "port $MASTER_PORT"
        [ "$NODEAGENT_RUN_ATTEMPT" = 0 ] && exec sleep 900
        for n in $(seq 20); do echo . >&2; sleep 0.2; done
        for n in $(seq 20); do touch "$NODEAGENT_RUN_PROGRESS_FILE"; sleep 0.2; done
        echo "worked $PYTHONUNBUFFERED"; exec sleep 900
    """
    process = start(script, "--hang-timeout=3", "--max-restarts=1")
    lines = process.communicate(timeout=120)[0].splitlines()
    assert process.returncode == 124
    assert "worked 1" in lines
    assert len({line for line in lines if line.startswith("port")}) == 2
    [run] = sandbox.json("runs")["runs"]
    assert [incident["cause"] for incident in run["incidents"]] == ["hung"] * 2


def test_each_device_gets_a_process_on_its_numa_node_and_one_failure_stops_all(sandbox, start):
    cpu = max(os.sched_getaffinity(0))
    sandbox.shell(f"cd /sys/devices/system/node; mount -t tmpfs x .; mkdir -p $PWD/node0/cpu{cpu}")
    script = """
        echo "rank $RANK of $WORLD_SIZE on $(taskset -cp $$ | sed 's/.*: //')"
        [ "$LOCAL_RANK" = 0 ] && touch /run/first && exec sleep 900
        until [ -e /run/first ]; do sleep 0.1; done; kill -SEGV $$
    """
    process = start(script, "--per-device", "--max-restarts=0")
    output = process.communicate(timeout=60)[0]
    assert {f"rank {rank} of 2 on {cpu}" for rank in (0, 1)} < set(output.splitlines())
    assert "got signal 11 (Segmentation fault) in local rank 1" in output
    assert (process.returncode, sleepers(sandbox)) == (139, [])


def test_a_rank_inherits_no_ignored_signal_and_no_open_file(sandbox, start):
    probe = "grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd"
    assert sandbox.shell(probe) in start(probe).communicate(timeout=60)[0]


def test_a_user_who_cannot_write_to_the_registry_is_told_so(sandbox):
    sandbox.nodeagent("up")
    result = sandbox.nodeagent("run", "jax", "--size=1", "--", "true", user=NOBODY, status=77)
    assert "may not change /var/lib/nodeagent/registry.db" in result.stderr


def test_ports_are_held_passed_over_when_taken_and_not_soon_given_again(sandbox):
    ports = FreshPorts(20000, 20006)
    with entered(sandbox), bound(20002):
        firsts = [ports.reserve(2)]
        with pytest.raises(OSError, match="in use"):
            bound(firsts[0] + 1)
        firsts.append(ports.reserve(2))
        assert abs(firsts[0] - firsts[1]) >= 2
        assert set(firsts) <= {20000, 20003, 20004, 20005}
        with pytest.raises(NodeAgentError, match="too few ports"):
            ports.reserve(5)


def test_a_schedulers_signal_reaches_the_program_and_ends_nothing(start):
    process = start("trap 'echo saving; exit' USR1; echo up; while :; do sleep 0.1; done")
    until_up(process)
    process.send_signal(signal.SIGUSR1)
    assert "saving" in process.communicate(timeout=60)[0]
    assert process.returncode == 0


@pytest.mark.parametrize("reader", ["stalled", "gone"])
def test_output_that_nobody_reads_stalls_nothing_and_is_kept(sandbox, start, reader):
    process = start("echo up; seq 3000000; touch /run/printed; exec sleep 900")
    until_up(process)
    if reader == "gone":
        process.stdout.close()
    eventually(sandbox.path("/run/printed").exists)
    process.terminate()
    assert (process.wait(60), sleepers(sandbox)) == (143, [])
    assert sandbox.shell("nodeagent logs default | tail -1") == "3000000\n"


def test_a_full_tmp_stops_nothing_and_a_full_disk_is_named(sandbox, start):
    sandbox.shell("mkdir /run/full; mount -t tmpfs -o nr_inodes=1 x /run/full")
    argv = "run", "torch", "--size=1", "--max-restarts=0", "--", "touch", "/run/full/file"
    said = sandbox.nodeagent(*argv, env={"TMPDIR": "/run/full"}, status=1).stderr
    assert "exited with 1, as a disk is full" in said


def test_an_outer_launchers_variables_give_way(sandbox, cluster):
    outer = {"PET_RDZV_ENDPOINT": "outer:1", "PET_MASTER_ADDR": "outer", "RANK": "outer"}
    result = sandbox.nodeagent("run", "torch", "--size=1", "--", "env", env=outer)
    assert "MASTER_PORT=" in result.stdout
    assert "=outer" not in result.stdout
