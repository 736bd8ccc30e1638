import json

from lab.daemon import Served
from lab.etcd import Authority
from lab.machines import Machine
from lab.network import eventually
from lab.sandbox import NOBODY
from nodeagent.agent.doctor.cluster import certificates
from nodeagent.settings import Settings
from nodeagent.settings.cluster import RegistrySettings

LISTEN = "import signal, socket; s = socket.create_server(('', 2222)); signal.pause()"


def findings(sandbox, result, *wrapper, status=1):
    """The messages and remedies with that result, by check."""
    shown = sandbox.run(*wrapper, "nodeagent", "doctor", "--json", status=status).stdout
    found = {}
    for check in json.loads(shown)["checks"]:
        assert bool(check["remedy"]) == (check["result"] != "ok")
        if check["result"] == result:
            text = f"{check['message']} {check['remedy']}\n"
            found[check["name"]] = found.get(check["name"], "") + text
    return found


def listen(sandbox, *wrapper):
    sandbox.start(*wrapper, "python", "-c", LISTEN)
    eventually(lambda: sandbox.shell("ss -Hltn"))


def test_changes_nothing_and_says_what_comes_next(sandbox):
    (disk,) = sandbox.add_google_ssds(1)
    warnings = findings(sandbox, "warning", status=0)

    assert warnings.keys() == {"mounts", "registry"}
    assert "nodeagent up" in warnings["registry"]
    assert disk.image.stat().st_blocks == 0
    assert not sandbox.path("/var/lib/nodeagent").exists()


def test_a_healthy_node_is_clean_also_while_its_job_runs(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("up")
    assert "No problems found" in sandbox.nodeagent("doctor", user=NOBODY).stdout

    listen(sandbox, "nodeagent", "exec", "tensorflow", "--")
    assert findings(sandbox, "warning", status=0) == {}


def test_a_mount_root_that_is_a_link_is_judged_where_it_leads(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.shell("mount --make-rshared /mnt; ln -s /mnt /run/scratch")
    sandbox.configure("[disks]\nmount_root = '/run/scratch/disks'")

    def warns(propagation):
        namespace = "unshare", "--mount", f"--propagation={propagation}"
        return "mount namespace" in findings(sandbox, "warning", *namespace, status=0)

    assert (warns("unchanged"), warns("slave")) == (False, True)


def test_finds_every_problem_in_one_run(sandbox, tmp_path):
    sandbox.add_google_ssds(2)
    machine = Machine(tmp_path / "machine")
    machine.add_function("0000:10:00.0", "10de:2330", "0302")
    machine.install(sandbox)
    sandbox.nodeagent("up")
    Served(sandbox).stop()
    sandbox.configure("[disks]\nexpect = 3")
    sandbox.shell(
        "umount /mnt/disks/ssd1; chmod 666 /etc/nodeagent/nodeagent.toml;"
        "mount --bind /dev/null $(readlink -f $(which mkfs.ext4))"
    )
    listen(sandbox)

    problems = findings(sandbox, "problem")

    expected = {
        "tools": "Install e2fsprogs",
        "udev links": "disks.expect is 3",
        "mounts": "ssd1 is unmounted",
        "driver": "0000:10:00.0: no driver",
        "permissions": "chmod go-w /etc/nodeagent/nodeagent.toml",
        "registry": "is down",
        "port": "2222 is in use by python",
    }
    assert problems.keys() == expected.keys()
    for name, text in expected.items():
        assert text in problems[name]
    assert "found 7 problems" in sandbox.nodeagent("doctor", status=1).stderr


def test_warns_of_a_private_namespace_a_dead_link_and_a_foreign_address(sandbox):
    sandbox.path("/dev/disk/by-id/google-local-ssd-0").symlink_to("../../gone")
    sandbox.configure("[node]\naddress = '10.77.0.9:2222'")

    warnings = findings(sandbox, "warning", "unshare", "--mount", status=0)

    assert "PrivateTmp" in warnings["mount namespace"]
    assert "google-local-ssd-0 leads to no device" in warnings["udev links"]
    assert "10.77.0.9" in warnings["address"]


def test_a_registry_out_of_reach_and_an_address_that_peers_cannot_use(sandbox):
    # The sandbox has only loopback, so nothing is sent.
    sandbox.configure("[registry]\nurl = 'etcd://10.77.0.1'\ntimeout = 0.2")
    problems = findings(sandbox, "problem")
    assert "10.77.0.1:2379" in problems["registry"]
    assert "loopback" in problems["address"]


def test_certificates_that_expire_have_expired_or_do_not_match(sandbox, tmp_path):
    authority = Authority(tmp_path / "ca")
    cert, key = authority.issue("client")
    _, other_key = authority.issue("other")
    expired = tmp_path / "expired.crt"
    sandbox.run("openssl", "x509", "-in", cert, "-signkey", key, "-days", "-1", "-out", expired)

    def use(cert, key):
        sandbox.configure(
            "[registry]\nurl = 'etcds://127.0.0.1:9'\ntimeout = 0.1\n"
            f"ca_file = '{authority.cert}'\ncert_file = '{cert}'\nkey_file = '{key}'"
        )

    use(cert, key)
    key.chmod(0o644)
    warnings = findings(sandbox, "warning")
    assert f"{cert} expires soon" in warnings["certificates"]
    assert f"every user can read {key}" in warnings["permissions"]
    use(expired, key)
    assert f"{expired} expired" in findings(sandbox, "problem")["certificates"]
    use(cert, other_key)
    assert "mismatch" in findings(sandbox, "problem")["certificates"]


def test_does_not_say_that_a_kubernetes_registry_needs_no_credentials():
    def said(url):
        settings = Settings(registry=RegistrySettings(url=url))
        return [each.message for each in certificates(settings)]

    assert said("etcd://127.0.0.1:2379") == ["none needed"]
    assert said("kubernetes://nodeagent") == []
