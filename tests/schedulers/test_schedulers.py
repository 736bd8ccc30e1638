import sys
from datetime import UTC, datetime

import pytest

from lab.machines import Machine
from lab.sandbox import NOBODY
from nodeagent import config
from nodeagent.errors import NodeAgentError, SettingsError
from nodeagent.schedulers.publish import publish
from tests.support.advertised import advertised, gpu

NFD_FILE = "/etc/kubernetes/node-feature-discovery/features.d/nodeagent"


@pytest.fixture
def settings(tmp_path):
    def load(toml):
        (tmp_path / "settings.toml").write_text(f"[publish]\n{toml}")
        return config.load(tmp_path / "settings.toml", environ={}).settings

    return load


def test_the_feature_file_expires_and_is_replaced_whole(settings, tmp_path):
    path = tmp_path / "features.d/nodeagent"
    chosen = settings(f'nfd_file = "{path}"\nnfd_expiry_seconds = 3600')
    publish("nfd", advertised(gpu(0), gpu(1)), chosen)
    with path.open() as reader:
        publish("nfd", advertised(gpu(0)), chosen)
        assert "nodeagent.internal/gpu.count=2\n" in reader.read()

    expiry, *labels = path.read_text().splitlines()
    left = datetime.fromisoformat(expiry.removeprefix("# +expiry-time=")) - datetime.now(UTC)
    assert 3300 < left.total_seconds() <= 3600
    assert "nodeagent.internal/gpu.count=1" in labels
    assert list(path.parent.iterdir()) == [path]


def test_its_own_gres_conf_is_replaced_but_an_operators_is_not(settings, tmp_path):
    path = tmp_path / "gres.conf"
    chosen = settings(f'slurm_file = "{path}"')
    publish("slurm", advertised(gpu(0)), chosen)
    publish("slurm", advertised(gpu(1)), chosen)
    assert "File=/dev/nvidia1" in path.read_text()

    path.write_text("Name=licence Count=4\n")
    with pytest.raises(NodeAgentError, match="not written by nodeagent"):
        publish("slurm", advertised(gpu(0)), chosen)
    assert path.read_text() == "Name=licence Count=4\n"


def test_kubernetes_without_the_extra_says_what_to_install(settings, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(NodeAgentError) as caught:
        publish("kubernetes", advertised(), settings(f'kubeconfig = "{tmp_path}/none"'))
    assert "nodeagent[kubernetes]" in caught.value.hint


def test_a_name_that_no_node_can_have_is_explained(settings, tmp_path):
    with pytest.raises(SettingsError, match="my_host"):
        publish("kubernetes", advertised(node="my_host"), settings(f'kubeconfig = "{tmp_path}/x"'))


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('domain = "NVIDIA.com/"', "belong to others"),
        ('domain = "feature.node.kubernetes.io"', "belong to others"),
        ('domain = "my domain"', "DNS name"),
        ('kubernetes_node = "../secrets"', "DNS name"),
        ('startup_taint = "node.kubernetes.io/not-ready"', "belongs to Kubernetes"),
        ('startup_taint = "not ready"', "a key is"),
        ('location_labels = ["a/b/c"]', "DNS name"),
        ("cordon_limit_percent = 101", "100"),
        ('targets = ["ray"]', "nfd, kubernetes, slurm"),
        ('targets = ["nfd"]\nrefresh_seconds = 900', "must be longer"),
    ],
)
def test_bad_settings_name_their_cause(settings, toml, cause):
    with pytest.raises(SettingsError, match=cause):
        settings(toml)


def test_settings_are_read_as_meant(settings):
    found = settings('targets = "NFD, slurm, nfd"\ndomain = " Example.COM/ "').publish
    assert (found.targets, found.domain) == (("nfd", "slurm"), "example.com")


@pytest.mark.parametrize("given", ["", "=true", ":NoSchedule", "=true:NoSchedule "])
def test_a_taint_may_be_given_whole(settings, given):
    found = settings(f'startup_taint = " Example.com/New{given}"').publish
    assert found.startup_taint == "example.com/New"


def test_the_command_needs_a_member_only_for_labels(sandbox):
    assert sandbox.json("publish", "slurm")["destination"] == "/var/lib/nodeagent/gres.conf"
    assert sandbox.path("/var/lib/nodeagent/gres.conf").exists()
    assert "not a member" in sandbox.nodeagent("publish", "nfd", status=1).stderr

    sandbox.nodeagent("up", "--no-disks")
    label = "nodeagent.internal/job=worker\n"
    assert label in sandbox.nodeagent("publish", "NFD", "--dry-run").stdout
    assert not sandbox.path(NFD_FILE).exists()
    sandbox.nodeagent("publish", "nfd")
    assert label in sandbox.path(NFD_FILE).read_text()


def test_a_file_that_cannot_be_written_comes_with_its_remedy(sandbox):
    sandbox.nodeagent("publish", "slurm", user=NOBODY, status=77)
    sandbox.shell("mount -t tmpfs -o ro tmpfs /var/lib")
    assert "ReadWritePaths" in sandbox.nodeagent("publish", "slurm", status=1).stderr


def test_the_command_publishes_the_gpus_that_work_now(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    gpus = machine.add_nvidia_gpus(2)
    machine.install(sandbox)
    sandbox.nodeagent("up", "--no-disks")
    gpus[1].fall_off_the_bus()

    assert "/gpu.count=1\n" in sandbox.nodeagent("publish", "nfd", "--dry-run").stdout
    assert sandbox.nodeagent("publish", "slurm", "--dry-run").stdout.count("File=/dev/nvidia") == 2
    machine.close_kernel_log()
