import pytest

from lab import nvml
from lab.daemon import Served
from lab.etcd import Etcd
from lab.machines import Machine
from lab.sandbox import CHECKOUT
from nodeagent.model.fitness import Fitness
from nodeagent.schedulers.scontrol import SlurmNode
from nodeagent.schedulers.slurm_drain import decide, reason_for
from tests.support.slurm import NODE, Slurm

DRAIN = ["State=DRAIN", "Reason=nodeagent: broken"]


@pytest.mark.parametrize(
    ("state", "reason", "problem", "changes"),
    [
        ("IDLE", "", None, []),
        ("ALLOCATED", "", "broken", DRAIN),
        ("IDLE+DRAIN", "nodeagent: broken", "broken", []),
        ("IDLE+DRAIN", "nodeagent: something else", "broken", DRAIN),
        ("DOWN+DRAIN", "nodeagent: broken", None, ["State=RESUME"]),
        ("IDLE+DRAIN+REBOOT_REQUESTED", "nodeagent: broken", None, []),
        ("DOWN+NOT_RESPONDING", "Not responding", "broken", DRAIN),
        ("DOWN+NOT_RESPONDING", "Not responding", None, []),
        ("IDLE+DRAIN", "", "broken", []),
        ("IDLE+DRAIN", "ask about nodeagent: later", None, []),
        ("DOWN+REBOOT_ISSUED", "Reboot ASAP", "broken", ["State=RESUME", *DRAIN]),
        ("DOWN", "new rack", "broken", []),
    ],
)
def test_only_our_own_drain_is_changed(state, reason, problem, changes):
    updates = decide(SlurmNode(state, reason), problem and f"nodeagent: {problem}").updates
    assert [change for update in updates for change in update] == changes


def test_a_long_reason_is_cut_to_one_line():
    reason = reason_for(Fitness(drained='a\n"b" ' * 1000))
    assert reason.startswith("nodeagent: drained: a 'b' a")
    assert len(reason) < 260


def test_real_slurm_follows_a_fault_and_its_repair(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    gpus = machine.add_nvidia_gpus(2)
    machine.install(sandbox)
    sandbox.shell("for n in 0 1; do [ -e /dev/nvidia$n ] || mknod /dev/nvidia$n c 1 3; done")
    with Etcd(tmp_path / "etcd", sandbox, host="127.0.0.1") as etcd:
        sandbox.configure(
            f"[registry]\nurl = '{etcd.url}'\nttl = 2\n[publish]\ntargets = ['slurm']"
        )
        daemon = Served(sandbox)
    slurm = Slurm(sandbox)

    def told(status):
        return sandbox.json("check", "--slurm", env={"SLURMD_NODENAME": NODE}, status=status)

    def devices_of_a_job():
        job = "srun", "--gres=gpu:2", "printenv", "CUDA_VISIBLE_DEVICES"
        return sandbox.run(*job).stdout.strip()

    daemon.until(lambda: "Retrying the registry" in daemon.status)
    slurm.until("idle none")
    assert told(0)["slurm"] == "left alone"
    assert devices_of_a_job() == "0,1"

    gres = sandbox.path("/var/lib/nodeagent/gres.conf").read_text()
    gpus[0].log_xid(79)
    reason = slurm.until("drained nodeagent: unhealthy")
    assert gpus[0].address in reason
    slurm.restart_slurmd()
    assert sandbox.path("/var/lib/nodeagent/gres.conf").read_text() == gres

    sandbox.nodeagent("clear-faults")
    slurm.until("idle none")
    assert devices_of_a_job() == "0,1"

    slurm.update("State=DRAIN", "Reason=new firmware")
    assert told(0)["slurm"] == "left alone"
    gpus[1].log_xid(79)
    daemon.until(lambda: gpus[1].address in daemon.log)
    assert told(1)["slurm"] == "left alone"
    assert slurm.node() == "drained new firmware"

    unknown = sandbox.nodeagent("check", "--slurm", env={"SLURMD_NODENAME": "typo"}, status=1)
    assert "Set SLURMD_NODENAME" in unknown.stderr
    daemon.stop()


def test_a_node_gets_no_job_until_its_burn_in_passes_and_none_while_drained(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.add_nvidia_gpus(1)
    machine.install(sandbox)
    sandbox.configure("[health]\nboot_checks = ['burn-in']")
    sandbox.shell(f"""
        [ -e /dev/nvidia0 ] || mknod /dev/nvidia0 c 1 3
        install -D -t /etc/nodeagent/checks.d {CHECKOUT}/packaging/examples/burn-in
    """)
    sandbox.nodeagent("up")
    slurm = Slurm(sandbox)
    slurm.until("drained nodeagent: not ready: burn-in")
    job = sandbox.start("srun", "true")

    sandbox.shell("ln -s /bin/false /usr/local/bin/dcgmi")
    sandbox.nodeagent("check", "--run", status=1)
    slurm.until("drained nodeagent: unhealthy: NVIDIA's diagnostics failed")
    sandbox.shell("rm -r /run/nodeagent")  # As a reboot does.
    slurm.restart_slurmd()
    slurm.until("drained nodeagent: not ready: burn-in: it has not passed since")
    assert job.poll() is None

    sandbox.shell("ln -sf /bin/true /usr/local/bin/dcgmi")
    sandbox.nodeagent("check", "--run")
    assert job.wait(60) == 0
    sandbox.nodeagent("drain", "--wait", "--reason=new fans")
    assert slurm.node() == "drained nodeagent: drained: new fans"
    sandbox.nodeagent("undrain")
    slurm.until("idle none")


def test_a_driver_that_does_not_answer_lifts_no_drain(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.add_nvidia_gpus(1)
    machine.nvml.set(init=nvml.HANG)
    machine.install(sandbox)
    sandbox.configure("[accelerators]\ntimeout = 0.5")
    # Slurm is not running here, so any question to it would fail.
    assert sandbox.json("check", "--slurm")["slurm"] == "left alone"
