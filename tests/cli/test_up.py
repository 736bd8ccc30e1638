import hashlib

import pytest

from lab.machines import Machine
from lab.sandbox import NOBODY

REGISTRY = "/var/lib/nodeagent/registry.db"
TASK_0 = "/job:worker/replica:0/task:0"


def digest(disk):
    with disk.image.open("rb") as image:
        return hashlib.file_digest(image, "sha1").hexdigest()


def is_untouched(disk):
    return disk.image.stat().st_blocks == 0


def members(sandbox, **options):
    return sandbox.json("nodes", **options)["nodes"]


def test_mounts_finds_joins_and_says_so(sandbox, tmp_path):
    sandbox.add_google_ssds(3)
    machine = Machine(tmp_path / "machine")
    machine.add_nvidia_gpus(3)
    machine.install(sandbox)

    shown = sandbox.nodeagent("up", "--block", "1", "--fs-type", "xfs")

    assert shown.stderr == ""
    for fact in ("/mnt/disks/ssd2", "H100", "up and ready", TASK_0, "CPU:0, GPU:0-2"):
        assert fact in shown.stdout
    assert sandbox.shell("findmnt -no FSTYPE /mnt/disks/ssd1") == "xfs\n"
    (member,) = members(sandbox)
    assert [disk["role"] for disk in member["disks"]] == ["block", "filesystem", "filesystem"]
    assert member["devices"] == [
        f"{TASK_0}/device:{name}" for name in ("CPU:0", "GPU:0", "GPU:1", "GPU:2")
    ]


def test_keeps_its_task_and_data_on_later_runs(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.nodeagent("up", "--node", "first", "--no-disks")
    first = sandbox.json("up")
    sandbox.write("/mnt/disks/ssd0/kept", "data")
    sandbox.nodeagent("leave", "--node", "first")
    second = sandbox.json("up")
    sandbox.reboot()
    third = sandbox.json("up")

    runs = [(run["task"], run["changed"], run["ready"]) for run in (first, second, third)]
    assert runs == [(1, True, True), (1, False, True), (1, True, True)]
    assert sandbox.path("/mnt/disks/ssd0/kept").read_text() == "data"


def test_joins_as_not_ready_after_a_refused_disk(sandbox):
    _, used = sandbox.add_google_ssds(2, size=64 * 2**20)
    sandbox.run("mkswap", used.device)
    before = digest(used)

    shown = sandbox.nodeagent("up", status=65)

    assert "up, but not ready" in shown.stdout
    assert digest(used) == before
    sandbox.run("mountpoint", "/mnt/disks/ssd0")
    (member,) = members(sandbox)
    assert (member["state"], member["ready"]) == ("up", False)
    assert [reason["code"] for reason in member["reasons"]] == ["disk_refused"]


@pytest.mark.parametrize("user", [None, NOBODY])
def test_a_bare_machine_is_a_success_that_says_so(sandbox, user):
    shown = sandbox.nodeagent("up", user=user).stdout

    for fact in ("No local SSDs", "No accelerators", "up and ready"):
        assert fact in shown
    assert members(sandbox, user=user)[0]["devices"] == [f"{TASK_0}/device:CPU:0"]
    assert sandbox.path(REGISTRY).exists() == (user is None)


def test_no_disks_leaves_them_alone(sandbox):
    (disk,) = sandbox.add_google_ssds(1)
    assert sandbox.json("up", "--no-disks", "--job", "ps", "--task", "3")["devices"] == [
        "/job:ps/replica:0/task:3/device:CPU:0"
    ]
    assert is_untouched(disk)


def test_advertises_xla_devices_on_request(sandbox):
    devices = sandbox.json("up", env={"NODEAGENT_FRAMEWORKS_XLA_DEVICES": "yes"})["devices"]
    assert devices == [f"{TASK_0}/device:CPU:0", f"{TASK_0}/device:XLA_CPU:0"]


def test_bad_input_gives_one_message_and_changes_nothing(sandbox):
    sandbox.nodeagent("up", "--node", "other", "--address", "127.0.0.1:3000")
    (disk,) = sandbox.add_google_ssds(1)
    sandbox.write("/run/typo.toml", "[node]\njop = 'ps'\n")
    sandbox.shell("mount --bind /dev/null $(readlink -f $(which mkfs.xfs))")
    before = sandbox.path(REGISTRY).read_bytes()

    for arguments, user, status, cause in [
        ("--config /run/typo.toml", None, 78, "node.jop"),
        ("--job my-job", None, 2, "my-job"),
        ("--address 127.0.0.1:70000", None, 2, "65535"),
        ("--registry zookeeper://x", None, 2, "sqlite:///PATH"),
        ("--task 0", None, 1, "other"),
        ("--address 127.0.0.1:3000", None, 1, "other"),
        ("--fs-type xfs", None, 1, "mkfs.xfs"),
        ("", NOBODY, 77, "root"),
    ]:
        result = sandbox.nodeagent("up", *arguments.split(), user=user, status=status)
        message, *hints = result.stderr.splitlines()
        assert message.startswith("error: ")
        assert cause in message
        assert [hint[:6] for hint in hints] in ([], ["hint: "])
        assert result.stdout == ""
        assert is_untouched(disk)
        assert sandbox.path(REGISTRY).read_bytes() == before
    assert not list(sandbox.path("/mnt").iterdir())


@pytest.mark.parametrize("file", [REGISTRY, "/run/nodeagent/accelerator-faults.json"])
def test_a_damaged_file_is_reported_and_kept(sandbox, file):
    (disk,) = sandbox.add_google_ssds(1)
    sandbox.write(file, "scrambled" * 200)

    assert f"{file} is damaged" in sandbox.nodeagent("up", status=1).stderr
    assert sandbox.path(file).read_text() == "scrambled" * 200
    assert is_untouched(disk)


def test_an_absent_registry_does_not_hold_up_storage(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.configure("[registry]\nurl = 'etcd://127.0.0.1:9'\ntimeout = 0.5")

    result = sandbox.nodeagent("up", status=75)

    assert "127.0.0.1:9" in result.stderr
    assert "formatted" in result.stdout
    sandbox.run("mountpoint", "/mnt/disks/ssd0")


def test_a_later_run_keeps_its_job_unless_another_is_asked_for(sandbox):
    sandbox.nodeagent("up", "--job", "ps", "--node", "a")
    assert sandbox.json("up", "--node", "a")["job"] == "ps"
    refusal = sandbox.nodeagent("up", "--job", "worker", "--node", "a", status=1).stderr
    assert "nodeagent leave --node a" in refusal
