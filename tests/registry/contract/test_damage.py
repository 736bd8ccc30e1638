"""A record that cannot be read gets the same answer from every backend."""

import pytest

from lab.members import CPU
from nodeagent.registry.kv.store import Write

RECORDS = {"damaged": "{", "newer": '{"format_version": 99}', "oversized": " " * 2**18 + "{}"}


@pytest.fixture
def overwrite(cluster, request):
    def in_store(node, text):
        space = cluster.registry.space
        space.store.transact([], [Write(space.keys.record(node), text.encode())])

    def in_config_map(node, text):
        namespace = request.getfixturevalue("shared_namespace")
        path = namespace.path("configmaps", f"nodeagent.{cluster.registry.cluster}.node.{node}")
        namespace.api.request("PATCH", path, {"data": {"record": text}})

    return in_config_map if cluster.url.startswith("kubernetes") else in_store


@pytest.mark.parametrize("kind", RECORDS)
def test_it_hides_no_other_node_keeps_its_task_and_is_repaired_by_its_daemon(
    cluster, overwrite, kind
):
    heartbeat = cluster.serve("a")
    cluster.join("b")
    overwrite("a", RECORDS[kind])

    assert (cluster.tasks(), len(cluster.registry.membership().bad_records)) == ({"b": 1}, 1)
    assert cluster.join("c").task == 2
    heartbeat.beat(CPU)
    assert cluster.tasks() == {"a": 0, "b": 1, "c": 2}
