"""One observation in every command, a reload, and a bundle."""

import signal
import stat
import tarfile

import pytest

from lab.daemon import Served
from lab.fleet import Fleet
from lab.machines import Machine
from lab.sandbox import NOBODY


@pytest.fixture
def gpus(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    gpus = machine.add_nvidia_gpus(2)
    machine.install(sandbox)
    return gpus


@pytest.mark.parametrize("command", ["up", "status", "check"])
def test_without_a_daemon_each_command_sees_an_xid(sandbox, gpus, command):
    gpus[1].log_xid(109)
    gpus[1].answer(recovery_action=1)
    said = sandbox.nodeagent(command, status=None)
    assert "xid_109" in sandbox.path("/run/nodeagent/accelerator-faults.json").read_text()
    assert gpus[1].address in said.stdout + said.stderr


def test_a_reload_takes_good_settings_and_names_bad_ones(sandbox):
    daemon = Served(sandbox)

    def reload(settings, says):
        sandbox.configure(settings)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.until(lambda: says in sandbox.nodeagent("nodes", "--config=/dev/null").stdout)

    reload("[accelerators]\nexpect = 1", "0 of 1 expected")
    reload("[accelerators\n", "0 of 1 expected")
    daemon.until(lambda: "the old ones hold" in daemon.log)
    assert "old" in sandbox.nodeagent("status", status=78).stderr
    reload("[registry]\nttl = 20", "registry.ttl needs a restart")
    assert "down" not in [each["kind"] for each in sandbox.json("events")["events"]]
    daemon.stop()


def test_a_folder_of_settings_that_cannot_be_listed_is_an_error(sandbox):
    sandbox.shell("mkdir -p /etc/nodeagent; mkdir -m 700 /etc/nodeagent/conf.d")
    assert "conf.d" in sandbox.nodeagent("nodes", user=NOBODY, status=78).stderr


def test_a_bundle_has_the_fault_and_no_secret_while_the_registry_is_down(sandbox, gpus):
    sandbox.write("/etc/password", "hunter2")
    login = "user = 'train'\npassword_file = '/etc/password'\ntimeout = 1"
    sandbox.configure(f"[registry]\nurl = 'etcd://127.0.0.1:1'\n{login}")
    gpus[0].fall_off_the_bus()
    sandbox.nodeagent("bundle", "/run/node.tar.gz")

    assert stat.S_IMODE(sandbox.path("/run/node.tar.gz").stat().st_mode) == 0o600
    with tarfile.open(sandbox.path("/run/node.tar.gz")) as archive:
        files = {it.name.partition("/")[2]: archive.extractfile(it).read() for it in archive}
    assert {"kernel.log", "serials.json", "versions.json", "topology.txt"} <= files.keys()
    assert gpus[0].address.encode() in files["summary.txt"]
    assert not any(b"hunter2" in data for data in files.values())


def test_of_two_machines_with_one_name_the_earlier_is_told(tmp_path):
    with Fleet(tmp_path) as fleet:
        earlier, later = fleet.add("twin", "other", advertisement=None).nodes.values()
        later.run("hostname", "twin")
        for node in earlier, later:
            node.nodeagent("up")
        later.nodeagent("env", "torch")
        assert later.address in earlier.nodeagent("env", "torch", status=1).stderr
        assert "moved" in [each["kind"] for each in later.json("events")["events"]]
