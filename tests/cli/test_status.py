from lab.daemon import Served
from lab.machines import Machine
from lab.sandbox import MIB, NOBODY


def test_a_large_node_fits_one_screen_and_shows_what_is_amiss(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    gpus = machine.add_nvidia_gpus(8)
    machine.install(sandbox)
    sandbox.add_google_ssds(12, size=64 * MIB)
    sandbox.nodeagent("up")
    gpus[2].fall_off_the_bus()
    sandbox.run("umount", "/mnt/disks/ssd5")

    shown = sandbox.nodeagent("status").stdout

    assert len(shown.splitlines()) <= 30
    for fact in ("task:0", "fallen off the bus", "ssd0 to ssd4", "unmounted", "differs"):
        assert fact in shown


def test_follows_the_node_from_before_it_joins_until_it_stops(sandbox):
    sandbox.add_google_ssds(1)
    assert "not a member" in sandbox.nodeagent("status").stdout
    assert (sandbox.json("status")["task"], sandbox.json("status")["ready"]) == (None, False)
    assert not sandbox.path("/var/lib/nodeagent").exists()

    sandbox.nodeagent("mount-ssds")
    daemon = Served(sandbox)
    seen = sandbox.json("status", user=NOBODY)
    assert (seen["task"], seen["ready"], seen["heartbeat"], seen["stale"]) == (0, True, True, False)
    assert [space["target"] for space in seen["filesystems"]] == ["/mnt/disks/ssd0"]

    daemon.stop()
    assert "sandbox is down" in sandbox.nodeagent("status").stdout


def test_shows_the_hardware_when_the_registry_is_away(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("mount-ssds")
    sandbox.configure("[registry]\nurl = 'etcd://127.0.0.1:9'\ntimeout = 0.2")

    result = sandbox.nodeagent("status", status=75)

    assert "/mnt/disks/ssd0" in result.stdout
    assert "127.0.0.1:9" in result.stderr
