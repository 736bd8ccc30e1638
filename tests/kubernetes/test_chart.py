"""What the chart renders. test_kubelet.py installs it."""

import json
import subprocess
from importlib.metadata import version

import pytest
import yaml

from lab.kubernetes import PROGRAMS
from lab.sandbox import CHECKOUT
from nodeagent import config
from nodeagent.registry.connect import kubernetes_permissions
from nodeagent.schedulers import kubernetes

pytestmark = pytest.mark.kubernetes

CHART = CHECKOUT / "packaging/helm/nodeagent"


def helm(*arguments, **values):
    argv = PROGRAMS / "helm", *arguments, CHART, "--namespace=ours", "--values=-"
    return subprocess.run(argv, input=json.dumps(values), text=True, capture_output=True)


def render(**values):
    result = helm("template", "nodeagent", **values)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def only(kind, manifests):
    (found,) = (each for each in manifests if each["kind"] == kind)
    return found


@pytest.fixture
def settings_of(tmp_path):
    def load(manifests):
        (tmp_path / "toml").write_text(only("ConfigMap", manifests)["data"]["nodeagent.toml"])
        return config.load(tmp_path / "toml", environ={}).settings

    return load


def test_it_lints_and_names_this_version():
    assert helm("lint", "--strict", metrics={"podMonitor": {"enabled": True}}).returncode == 0
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("nodeagent")
    for example in (CHECKOUT / "packaging/examples").glob("kubernetes-*.yaml"):
        text = example.read_text()
        assert text.count("localhost/") == text.count(f"localhost/nodeagent:{version('nodeagent')}")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"publish": {"cordon": True}},
        {"publish": {"startup_taint": "example.com/new"}},
        {"registry": {"url": "kubernetes://elsewhere"}},
        {"registry": {"url": "etcd://etcd"}},
    ],
)
def test_the_roles_grant_exactly_what_the_settings_need(settings_of, settings):
    manifests = render(settings=settings)
    granted = {
        (verb, rule["resources"][0], rule["apiGroups"][0], role["metadata"].get("namespace", ""))
        for role in manifests
        for rule in role.get("rules", ())
        for verb in rule["verbs"]
    }
    loaded = settings_of(manifests)
    needed = *kubernetes.permissions("any", loaded.publish), *kubernetes_permissions(loaded)
    assert granted == {(it.verb, it.resource, it.group, it.namespace) for it in needed}


def test_without_kubernetes_features_it_is_granted_nothing():
    settings = {"registry": {"url": "etcd://etcd"}, "publish": {"targets": ["nfd"]}}
    assert [it for it in render(settings=settings) if "Role" in it["kind"]] == []


def test_settings_of_every_shape_arrive_as_they_were_given(settings_of):
    given = {
        "node": {"job_size": 2_000_000, "drain_reason": 'a "b" <c>\\ é'},
        "registry": {"ttl": 7.5},
        "disks": {"enabled": False, "mode": "0755", "match": [{"model": "SAMSUNG *"}]},
        "accelerators": {"types": {"1e52:401e": "NPU"}},
    }
    found = settings_of(render(formatDisks=True, settings=given))
    assert (found.node.job_size, found.node.drain_reason) == tuple(given["node"].values())
    assert (found.registry.ttl, found.registry.url) == (7.5, "kubernetes://ours")
    assert (found.disks.enabled, found.disks.match[0].model) == (False, "SAMSUNG *")
    assert found.accelerators.types == {"1e52:401e": "NPU"}


def test_by_default_no_mount_can_reach_the_host():
    assert "Bidirectional" not in str(render())
    assert "Bidirectional" in str(render(formatDisks=True))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"formatDisks": "false"}, "formatDisks"),
        ({"cordon": True}, "cordon"),
        ({"settings": {"node": {"name": "a"}}}, "same name"),
        ({"settings": {"disks": {"bind": ["/var/lib/kubelet"]}}}, "too late"),
    ],
)
def test_bad_values_name_their_cause(values, cause):
    result = helm("template", "nodeagent", **values)
    assert result.returncode
    assert cause in result.stderr
