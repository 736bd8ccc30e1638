"""Stored formats, and records that cannot be trusted."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from lab.members import CPU, EIGHT_GPUS, Cluster
from nodeagent.registry.errors import BadRecordError
from nodeagent.registry.kv.store import Read, Write

SAMPLES = Path(__file__).with_name("samples")
RECORD = json.loads((SAMPLES / "record-1.json").read_text())


def variant(**changes):
    return json.dumps(RECORD | changes).encode()


def plant(cluster, node, value):
    cluster.registry.space.commit([Write(cluster.registry.space.keys.record(node), value)], {})


def test_format_1_is_read_even_with_fields_from_a_later_release(cluster):
    plant(cluster, "b", variant(added_later=[1]))
    (member,) = cluster.registry.membership().members
    assert (member.node, member.job, member.task) == ("b", "worker", 1)
    assert (member.address, member.drained) == ("[fd00::2]:2222", "new fan")
    assert member.advertisement.devices[1] == EIGHT_GPUS.devices[1]


def test_a_registry_file_of_format_1_keeps_its_tasks_and_addresses(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((SAMPLES / "registry-1.sql").read_text())
    with Cluster(f"sqlite://{tmp_path}/old.db", cluster="default") as cluster:
        assert [cluster.join(name).task for name in "bcd"] == [1, 0, 2]
        assert cluster.registry.membership().generation == 5


DISK = {"index": 0, "role": "raw", "target": "/dev/x", "state": "ready"}
GPU = {"type": "GPU", "ordinal": 0}
FAULT = {"code": "xid", "message": "Xid 48"}
BAD = {
    "not JSON": (b"\xff\xfe", "malformed"),
    "empty": (b"", "malformed"),
    "not an object": (b"[]", "malformed"),
    "deep": (b'{"x":' + b"[" * 100_000, "malformed"),
    "oversized": (variant(drained="x" * 300_000), "the limit is 262144"),
    "newer": (variant(format_version=2, address={}), "needs a newer nodeagent"),
    "job": (variant(job="my-job"), "a job name is"),
    "task": (variant(task=-1), "malformed"),
    "address": (variant(address="$(reboot):1"), "a host is"),
    "no port": (variant(address="b.test"), "not in the usual form"),
    "time": (variant(since=1e300), "malformed"),
    "another's": (variant(node="a"), "describes another node"),
    "type": (variant(advertisement={"devices": [{"type": "G\n", "ordinal": 0}]}), "device type"),
    "size": (variant(advertisement={"disks": [DISK | {"size_bytes": 10**400}]}), "size_bytes"),
    "memory": (variant(advertisement={"devices": [GPU | {"memory_bytes": 2**63}]}), "memory_bytes"),
    "fault's time": (variant(advertisement={"conditions": [FAULT | {"since": 1e300}]}), "since"),
    "ordinal": (variant(advertisement={"devices": [{"type": "G", "ordinal": -1}]}), "ordinal"),
}


@pytest.mark.parametrize(("value", "problem"), BAD.values(), ids=BAD)
def test_a_bad_record_is_reported_by_key_and_holds_its_task_until_evicted(cluster, value, problem):
    for name in "abc":
        cluster.join(name)
    plant(cluster, "b", value)
    (bad,) = cluster.registry.membership().bad_records
    assert bad.key == cluster.registry.space.keys.record("b")
    assert problem in bad.problem
    assert next(cluster.registry.roster()).bad_records == (bad,)
    cluster.join("d")
    assert cluster.tasks() == {"a": 0, "c": 2, "d": 3}

    with pytest.raises(BadRecordError):
        cluster.join("b")
    assert cluster.registry.remove("b", "ops") == bad
    assert cluster.join("e", address="b.test:2222").task == 1


def test_a_task_that_two_records_name_is_listed_once(cluster):
    cluster.join("a", task=1)
    plant(cluster, "b", variant())
    assert cluster.tasks() == {"a": 1}
    assert "the same task as a" in cluster.registry.membership().bad_records[0].problem
    cluster.registry.remove("b", "ops")
    assert [cluster.join(name).task for name in "cd"] == [0, 2]


def test_evicting_frees_the_claims_of_a_record_that_was_deleted_by_hand(cluster):
    cluster.join("a")
    plant(cluster, "a", None)
    assert cluster.registry.remove("a", "ops").problem == "is missing"
    assert cluster.join("b").task == 0


def test_the_roster_reads_the_records_that_have_no_brief_however_many(cluster):
    cluster.join("with-a-brief", task=500)
    for task in range(130):
        plant(cluster, f"n{task}", variant(node=f"n{task}", task=task))
    (roster,) = cluster.registry.roster()
    assert [member.task for member in roster.members] == [*range(130), 500]


def test_a_damaged_brief_history_or_spare_hides_nothing_and_locks_nobody_out(cluster):
    space = cluster.registry.space
    heartbeat = cluster.serve("a")
    damaged = (space.keys.brief("a"), space.keys.history("a"), space.keys.spare("s"))
    space.commit([Write(key, b"\xc1{") for key in damaged], {})
    assert next(cluster.registry.roster()).members == (heartbeat.beat(CPU),)
    assert cluster.registry.events() == []
    (bad,) = cluster.registry.membership().bad_records
    assert cluster.registry.remove("s", "ops") == bad
    assert cluster.registry.drain("a", "new fan", "ops").drained == "new fan"


def test_the_histories_of_nodes_that_are_gone_lapse_and_are_limited_in_number(cluster, monkeypatch):
    monkeypatch.setattr("nodeagent.registry.kv.registry.MAX_HISTORIES", 3)
    monkeypatch.setattr("nodeagent.registry.kv.registry.FORGOTTEN_AT_ONCE", 1)
    for name in ("member", "drained", "first", "second"):
        cluster.join(name)
    cluster.registry.drain("drained", "in repair", "ops")
    for name in ("drained", "first", "second"):
        cluster.registry.remove(name)
    cluster.join("third")
    cluster.registry.remove("third")
    space = cluster.registry.space
    kept = space.read(Read(space.keys.history(), prefix=True))
    leased = {key.rpartition("/")[2]: bool(entry.lease) for key, entry in kept.items()}
    assert leased == {"member": False, "drained": False, "third": True}
