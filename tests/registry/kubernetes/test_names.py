import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.members import Cluster
from nodeagent import config
from nodeagent.errors import UsageError
from nodeagent.registry.kubernetes.names import escaped

ALIKE = ["a-b", "a_b", "a.b", "a--b", "_a", "a-", "a" * 253, "a" * 252 + "b", "_"]


@given(st.text("aA0-._", max_size=70))
def test_any_text_gives_a_label_that_no_other_text_gives(text):
    label = escaped(text)
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", label)
    assert label == text or escaped(label) != label


def test_names_that_kubernetes_forbids_stay_apart(kubernetes_url):
    with Cluster(kubernetes_url, cluster="_" + "x." * 126) as cluster:
        for port, name in enumerate(ALIKE, 1):
            cluster.join(name, job="Big_Job", address=f"[fd00::1]:{port}")
        cluster.join("lower", job="big_job")
        assert cluster.tasks() == {name: ALIKE.index(name) for name in ALIKE} | {"lower": 0}


def test_prefixes_keep_clusters_of_one_name_apart(cluster):
    cluster.join("a")
    with Cluster(cluster.url, cluster=cluster.registry.cluster, prefix="/other") as other:
        assert other.join("b").task == 0


def loaded(tmp_path, **flags):
    (file := tmp_path / "empty.toml").touch()
    flags = {f"registry.{key}": value for key, value in flags.items()}
    return config.load(file, flags, {}).settings.registry


def test_the_default_ttl_is_longer_only_on_kubernetes(tmp_path):
    tidied = loaded(tmp_path, url=" Kubernetes://Train/ ")
    assert (tidied.url, tidied.ttl) == ("kubernetes://train", 60)
    assert loaded(tmp_path, url="kubernetes://train", ttl=15).ttl == 15
    assert loaded(tmp_path, url="etcd://kubernetes").ttl == 15


@pytest.mark.parametrize("namespace", ["", "api.example:6443", "a/b", "../x", "a" * 64])
def test_the_url_names_a_namespace_and_nothing_else(tmp_path, namespace):
    with pytest.raises(UsageError, match="is followed by a namespace"):
        loaded(tmp_path, url=f"kubernetes://{namespace}")


def test_the_layout_stays_as_later_releases_expect_it(cluster, objects):
    cluster.serve("gpu_1", address="10.0.0.7:2222")
    assert objects.names() == [
        "node.gpu-1--587da4ca052f1f7a3e8d",
        "address.10-0-0-7--130e4daba9786013f48d.2222",
        "task.worker.0",
    ]
    assert set(objects.get(objects.names()[0])["data"]) == {"node", "record", "history"}
    notes = objects.get("task.worker.0")["metadata"]["annotations"]
    assert set(notes) == {"nodeagent/brief", "nodeagent/presence", "nodeagent/session"}
