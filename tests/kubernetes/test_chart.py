"""What the chart renders. test_chart_access.py and test_kubelet.py install it."""

import base64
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


def render(*arguments, **values):
    result = helm("template", "nodeagent", *arguments, **values)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def only(kind, manifests):
    (found,) = (each for each in manifests if each["kind"] == kind)
    return found


@pytest.fixture
def settings_of(tmp_path):
    def load(manifests):
        encoded = only("Secret", manifests)["data"]["nodeagent.toml"]
        (tmp_path / "toml").write_bytes(base64.b64decode(encoded))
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


def test_a_boot_check_brings_a_taint(settings_of):
    def taint(**settings):
        return settings_of(render(settings=settings)).publish.startup_taint

    burn_in = {"boot_checks": ["burn-in"]}
    assert taint() is None
    assert taint(health=burn_in) == "nodeagent.internal/not-ready"
    assert taint(health=burn_in, publish={"startup_taint": "example.com/new"}) == "example.com/new"


def test_the_pod_does_not_hold_nvidias_driver_during_its_upgrade(settings_of):
    assert not settings_of(render()).accelerators.nvml_events

    pool = {"key": "pool", "operator": "In", "values": ["gpu"]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {"nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [pool]}]}}}
    for given, kept in (({}, []), (affinity, [pool])):
        manifests = render(affinity=given, settings={"accelerators": {"nvml_events": True}})
        found = only("DaemonSet", manifests)["spec"]["template"]["spec"]["affinity"]
        (term,) = found["nodeAffinity"][required]["nodeSelectorTerms"]
        *theirs, ours = term["matchExpressions"]
        assert (theirs, ours["key"]) == (kept, "nvidia.com/gpu.deploy.client")
        assert ours["operator"] == "NotIn"
        assert "paused-for-driver-upgrade" in ours["values"]


def test_a_cluster_without_admission_policies_gets_no_config_map_that_root_would_use():
    old, extra = "--kube-version=1.29.0", [{"name": "more", "configMap": {"name": "more"}}]
    assert "ValidatingAdmissionPolicy" not in str(render(old))
    assert "from a Secret" in helm("template", "nodeagent", old, extraVolumes=extra).stderr
    assert "ValidatingAdmissionPolicy" in str(render(extraVolumes=extra))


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
