from queue import SimpleQueue
from unittest.mock import Mock

from lab.members import Cluster
from lab.network import eventually
from nodeagent.jobs.run.effects import Proposal
from nodeagent.jobs.run.registry_io import RegistryIO
from nodeagent.model.run import NodeOffer, Participant, Run, Spec


def test_a_node_is_not_taken_for_lost_if_a_fresh_look_finds_it(tmp_path):
    run = Run("id", 1, Spec("torch", 2), 3, "a")
    leader, peer = (Participant(node, node, run.id, NodeOffer("host"), 1) for node in "ab")
    with Cluster(f"sqlite://{tmp_path}/registry.db") as cluster:
        runs, machine, inbox = cluster.registry.runs(), Mock(me=leader), SimpleQueue()
        runs.beat("default", peer, 600)
        registry_io = RegistryIO(cluster.settings("a"), machine, inbox.put, Mock())
        registry_io.open()
        cluster.callback(registry_io.close)
        for absent, stored in ("b", None), ("c", run):
            machine.reset_mock()
            registry_io.propose(Proposal(run, "", absent=frozenset(absent)))
            while not machine.proposal_settled.called:
                inbox.get(timeout=60)(0)
            assert runs.read("default").run == stored


def test_an_earlier_session_that_a_snapshot_brings_back_is_waited_out(tmp_path):
    me, earlier = (
        Participant("a", session, "id", NodeOffer("host"), 1) for session in ("new", "old")
    )
    with Cluster(f"sqlite://{tmp_path}/registry.db") as cluster:
        machine, inbox = Mock(me=me), SimpleQueue()
        cluster.registry.runs().beat("default", earlier, 1)
        registry_io = RegistryIO(cluster.settings("a"), machine, inbox.put, Mock())
        registry_io.open()
        cluster.callback(registry_io.close)

        def has_beaten():
            registry_io.beat(me)
            while not inbox.empty():
                inbox.get()(0)
            return machine.beat_worked.called

        eventually(has_beaten)
