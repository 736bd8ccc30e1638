import time
from unittest.mock import Mock

from msgspec.structs import replace

from lab.members import Cluster
from nodeagent.model.run import NodeOffer, Participant
from nodeagent.registry.kv import runs as kv_runs


def test_a_record_that_a_snapshot_brought_back_with_its_lease_is_put_right(etcd, monkeypatch):
    before = Participant("a", "session", "id", NodeOffer("host"), 1)
    after = replace(before, cleared=1)
    with Cluster(etcd.url) as cluster:
        runs = cluster.registry.runs()
        runs.beat("job", before, 600)
        snapshot = etcd.snapshot()
        runs.beat("job", after, 600)
        etcd.restore(snapshot)
        assert runs.participants("job") == (before,)

        later = time.monotonic() + kv_runs.RECHECK_SECONDS
        monkeypatch.setattr(kv_runs, "time", Mock(monotonic=lambda: later))
        runs.beat("job", after, 600)
        assert runs.participants("job") == (after,)
