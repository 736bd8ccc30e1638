"""A store that comes back empty, or from a snapshot, under running heartbeats."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.members import CPU, Cluster, beat
from lab.network import eventually
from nodeagent.model.node import Member, Removed, Spare
from nodeagent.registry.kv.keyspace import LAST_SEEN_SECONDS
from nodeagent.registry.kv.store import Write
from nodeagent.registry.wait import wait_for


class SqliteFile:
    def __init__(self, path):
        self.path = path
        self.url = f"sqlite://{path}"

    def snapshot(self):
        return shutil.copy(self.path, self.path.with_suffix(".snapshot"))

    def restore(self, snapshot=None):
        self.path.unlink()
        if snapshot:
            shutil.copy(snapshot, self.path)


@pytest.fixture(params=["sqlite", "etcd"])
def server(request, tmp_path):
    if request.param == "etcd":
        return request.getfixturevalue("etcd")
    return SqliteFile(tmp_path / "registry.db")


@pytest.fixture
def cluster(server):
    with Cluster(server.url) as made:
        yield made


def end_the_refill(cluster):
    """As when its lease lapses."""
    space = cluster.registry.space
    assert space.node_keys("any").generation.refilling
    space.commit([Write(space.keys.refilling, None)], {})


def test_daemons_refill_an_empty_store_each_with_its_own_task_before_any_spare(cluster, server):
    sized = {"job_size": 3, "address": None}
    a, evicted, c = (cluster.serve(name, **sized) for name in ("a", "evicted", "c"))
    cluster.registry.drain("evicted", "new fan", "ops")
    cluster.registry.remove("evicted", "ops")
    b, spare = (cluster.serve(name, **sized) for name in ("b", "spare"))
    cluster.registry.drain("b", "new fan", "ops")
    beat(a, b, c, spare, evicted)
    before = cluster.registry.membership()

    server.restore()
    assert isinstance(spare.beat(CPU), Spare)
    assert isinstance(cluster.heartbeat("newcomer", **sized).beat(CPU), Spare)
    assert "evicted by ops" in evicted.beat(CPU).why
    beat(c, a)
    end_the_refill(cluster)
    assert isinstance(spare.beat(CPU), Spare), "the last member has takeover_after to come back"
    beat(b, spare, evicted, a, b, c)

    after = cluster.registry.membership()
    assert after.members == before.members
    assert after.generation > before.generation + 1000
    assert cluster.registry.census().generation == after.generation
    assert "restored" in [event.kind for event in cluster.registry.events("b")]
    assert cluster.join("evicted", job="ps").drained == "new fan"
    cluster.registry.remove("a", "ops")
    assert spare.beat(CPU).task == 0


def test_a_newcomer_that_got_in_before_anyone_noticed_gives_way(cluster, server):
    a = cluster.serve("a", ttl=1)
    server.restore()
    early = cluster.serve("early")
    assert cluster.tasks() == {"early": 0}
    assert a.beat(CPU).task == 0
    assert cluster.join("waits-for-the-refill").task == 1
    assert early.beat(CPU).task == 2


def test_daemons_bring_a_snapshot_up_to_date(cluster, server):
    sized = {"job_size": 4, "takeover_after": 0.01}
    stays, evicted, moves = (cluster.serve(n, **sized) for n in ("stays", "evicted", "moves"))
    replaced = cluster.serve("replaced", ttl=2, **sized)
    takes_over = cluster.serve("takes-over", **sized)
    cluster.registry.drain("stays", "lifted later", "ops")
    snapshot = server.snapshot()

    cluster.wait_until_replaceable("replaced", **sized)
    assert eventually(lambda: takes_over.beat(CPU).task) == 3
    beat(replaced)
    cluster.registry.drain("stays", None, "ops")
    for name in ("evicted", "moves"):
        cluster.registry.remove(name, "ops")
    assert cluster.join("moves", **sized).task == 1
    late = cluster.serve("late", **sized)
    everyone = (stays, takes_over, late, moves, replaced, evicted)
    beat(*everyone)
    before = cluster.registry.membership()

    for order in (everyone, everyone[::-1]):
        server.restore(snapshot)
        beat(*order)
        kinds = [type(state) for state in beat(*everyone)]
        assert kinds[:5] == [Member, Member, Member, Member, Spare]
        assert "evicted" not in [*cluster.tasks(), *cluster.spares()]
        assert kinds[5] is Removed
        after = cluster.registry.membership()
        assert [(m.node, m.task, m.ready) for m in after.members] == [
            (m.node, m.task, True) for m in before.members
        ]
        assert after.generation > before.generation + 1000
        before = after


@pytest.mark.parametrize("kind", ["roster", "follow"])
def test_a_reader_that_missed_a_restore_shows_no_cluster_that_never_was(cluster, server, kind):
    cluster.join("a")
    snapshot = server.snapshot()
    for name in "bcdef":
        cluster.join(name)
    registry, deadline = cluster.registry, time.monotonic() + 60
    seen = (
        registry.roster({"worker": 7}, deadline) if kind == "roster" else registry.follow(deadline)
    )
    next(seen)

    server.restore(snapshot)
    for name in "vwxyz":
        cluster.join(name)
    assert [member.node for member in next(seen).members] == list("avwxyz")


def test_a_job_that_is_about_to_start_waits_for_an_etcd_that_is_away(etcd, capsys):
    with Cluster(etcd.url, timeout=0.2) as cluster, ThreadPoolExecutor(1) as thread:
        with Cluster(etcd.url, cluster=cluster.registry.cluster) as with_default_timeout:
            with_default_timeout.join("a")
        etcd.kill()
        waiting = thread.submit(wait_for, cluster.registry, {"worker": 1}, 60, node="a")
        eventually(lambda: waiting.done() or "still trying" in "".join(capsys.readouterr()))
        etcd.start()
        assert waiting.result().members[0].node == "a"


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_a_daemon_that_was_cut_off_for_longer_than_evictions_are_kept_stays_out(
    cluster, server, monkeypatch
):
    heartbeat = cluster.serve("a")
    server.restore()
    later = time.monotonic() + LAST_SEEN_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later + 1)
    assert isinstance(heartbeat.beat(CPU), Removed)
