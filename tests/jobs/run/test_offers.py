import pytest

from nodeagent.jobs.run.offers import offer_of
from nodeagent.model.condition import Condition, Health
from nodeagent.model.node import Advertisement, Member
from nodeagent.settings import Settings

GPU = "0000:04:00.0"


@pytest.mark.parametrize(
    ("codes", "fault"),
    [
        ("driver_mismatch", None),
        ("driver_mismatch no_usable_accelerator", None),
        ("port_down", None),
        ("disk_full", None),
        ("check_failed", None),
        ("port_down xid_79", f"is unhealthy: {GPU}: xid_79"),
    ],
)
def test_only_a_fatal_fault_stops_a_rank_and_any_keeps_its_node_from_a_new_one(codes, fault):
    subjects = dict.fromkeys(["xid_79", "driver_mismatch"], GPU)
    conditions = tuple(
        Condition(it, it, Health.UNHEALTHY, subjects.get(it)) for it in codes.split()
    )
    node = Member("a", "worker", 0, "a.test:2222", Advertisement(conditions=conditions))
    offer = offer_of(node, Settings())
    assert (offer.fault and offer.fault.message) == fault
    assert offer.not_ready
