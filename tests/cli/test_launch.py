import json
import signal
import socket
from subprocess import PIPE

import pytest

from lab.daemon import Served
from lab.fleet import Fleet
from lab.machines import Machine
from lab.network import entered, eventually
from tests.support.jobs import StoredCluster, with_gpus

PRINT_ENVIRONMENT = "python -c 'import json, os; print(json.dumps(dict(os.environ)))'"
AWKWARD = '/mnt/it\'s a "$(touch /run/ran)" `id` \\ é'


@pytest.fixture
def cluster(sandbox, tmp_path):
    cluster = StoredCluster(tmp_path).install(sandbox)
    offer = with_gpus(0, mask={"ROCR_VISIBLE_DEVICES": "1"}, scratch_dirs=(AWKWARD,))
    cluster.add("sandbox", advertisement=offer)
    return cluster


@pytest.mark.usefixtures("cluster")
def test_exec_a_shell_and_json_give_the_same_environment(sandbox):
    def environment_of(script):
        return json.loads(sandbox.shell(script, env={"GPU_DEVICE_ORDINAL": "1", "MINE": "kept"}))

    document = sandbox.json("env", "TensorFlow")
    assert document["env"]["NODEAGENT_RUN_SCRATCH_DIRS"] == AWKWARD
    assert "GPU_DEVICE_ORDINAL" in document["unset"]
    for found in (
        environment_of(f"nodeagent exec tensorflow -- {PRINT_ENVIRONMENT}"),
        environment_of(f'eval "$(nodeagent env tensorflow)"; {PRINT_ENVIRONMENT}'),
        environment_of(
            "nodeagent env tensorflow --format systemd >/run/env; unset GPU_DEVICE_ORDINAL;"
            f"set -a; . /run/env; {PRINT_ENVIRONMENT}"
        ),
    ):
        assert found.items() >= (document["env"] | {"MINE": "kept"}).items()
        assert "GPU_DEVICE_ORDINAL" not in found
    assert not sandbox.path("/run/ran").exists()


@pytest.mark.usefixtures("cluster")
def test_the_command_replaces_exec_so_signals_and_exit_codes_are_its_own(sandbox):
    script = 'trap "exit 42" TERM; echo "$PPID $*"; while :; do sleep 0.1; done'
    argv = ["nodeagent", "exec", "jax", "--", "sh", "-c", script, "sh", "--node", "--help", "--"]
    process = sandbox.start(*argv, stdout=PIPE)
    assert process.stdout.readline() == "0 --node --help --\n"
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 42


@pytest.mark.usefixtures("cluster")
def test_the_command_inherits_no_ignored_signal_and_no_open_file(sandbox):
    probe = ["sh", "-c", "grep SigIgn /proc/self/status; ls /proc/self/fd"]
    assert sandbox.nodeagent("exec", "jax", "--", *probe).stdout == sandbox.run(*probe).stdout


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(("command", "status"), [("no-such", 127), ("", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_run_exits_as_in_a_shell(sandbox, command, status):
    assert command in sandbox.nodeagent("exec", "jax", "--", command, status=status).stderr


def test_a_taken_port_stops_only_the_task_that_would_listen_on_it(sandbox, cluster):
    cluster.add("second")
    with entered(sandbox):
        # As gRPC opens it, which would let a second server share the port unnoticed.
        listener = socket.create_server(("127.0.0.1", 2222), reuse_port=True)
    with listener:
        result = sandbox.nodeagent("exec", "torch", "--", "echo", "ran", status=1)
        assert result.stdout == ""
        assert "cannot listen on port 2222" in result.stderr
        sandbox.nodeagent("exec", "torch", "--no-check-port", "--", "true")
        sandbox.nodeagent("exec", "torch", "--node=second", "--", "true")
        sandbox.nodeagent("exec", "tensorflow", "--node=second", "--", "true", status=1)


def test_exec_starts_once_the_awaited_tasks_have_joined(sandbox, cluster):
    argv = ["nodeagent", "exec", "torch", "--wait", "worker=2", "--", "printenv", "WORLD_SIZE"]
    process = sandbox.start(*argv, stdout=PIPE, stderr=PIPE)
    assert "worker 1/2" in process.stderr.readline()
    cluster.add("second")
    assert process.communicate(timeout=60)[0] == "2\n"
    result = sandbox.nodeagent("env", "torch", "--wait=worker=1")
    assert "2 tasks, more than the 1 waited for" in result.stderr


def test_a_wait_outlasts_an_outage_and_lasts_until_a_spare_has_a_task(tmp_path):
    with Fleet(tmp_path, settings="timeout = 1\n") as fleet:
        node = fleet.add("first").add("spare", advertisement=None).nodes["spare"]
        Served(node, env={"NODEAGENT_NODE_JOB_SIZE": "1"})
        with fleet.registry():
            eventually(fleet.cluster.spares)
        fleet.etcd.kill()
        waiters = [
            node.start("nodeagent", *line.split(), stdout=PIPE, stderr=PIPE)
            for line in ("exec torch --wait=worker=1 -- env", "env torch --wait=worker=1")
        ]
        assert all("cannot reach etcd" in waiter.stderr.readline() for waiter in waiters)
        fleet.etcd.start()
        for waiter in waiters:
            assert any("spare" in line for line in iter(waiter.stderr.readline, ""))
        with fleet.registry() as registry:
            registry.remove("first")
        for waiter in waiters:
            assert f"MASTER_ADDR={node.address}\n" in waiter.communicate(timeout=120)[0]


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(
    ("arguments", "env", "status", "says"),
    [
        (["--wait=worker=2", "--timeout=0"], {}, 75, "worker/1: not joined"),
        (["--wait=worker"], {}, 2, "from --wait"),
        ([], {"NODEAGENT_FRAMEWORKS_WAIT": "worker"}, 78, "from frameworks.wait"),
        (["--node=stranger"], {}, 1, "stranger is not a member"),
    ],
)
def test_the_command_does_not_run_after_a_failure(sandbox, arguments, env, status, says):
    result = sandbox.nodeagent("exec", "jax", *arguments, "--", "echo", "x", env=env, status=status)
    assert says in result.stderr
    assert result.stdout == ""


def test_a_job_is_pinned_by_uuid_to_the_gpus_that_were_advertised_from_zero(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    gpus = machine.add_nvidia_gpus(3)
    machine.install(sandbox)
    sandbox.add_google_ssds(1)
    sandbox.configure("[frameworks]\nxla_devices = true")
    sandbox.nodeagent("up", env={"CUDA_VISIBLE_DEVICES": "2,1"})

    names = [name.split("device:")[1] for name in sandbox.nodeagent("devices").stdout.split()]
    assert names == ["CPU:0", "GPU:0", "GPU:1", "XLA_CPU:0", "XLA_GPU:0", "XLA_GPU:1"]
    script = 'touch "$NODEAGENT_RUN_SCRATCH_DIRS/file"; printenv "$@"'
    wanted = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PET_NPROC_PER_NODE"]
    result = sandbox.nodeagent(
        "exec", "torch", "--", "sh", "-ec", script, "sh", *wanted, user=65534
    )
    assert result.stdout.split() == [f"{gpus[1].uuid},{gpus[2].uuid}", "PCI_BUS_ID", "2"]
    assert sandbox.path("/mnt/disks/ssd0/file").exists()
