"""The start-up taint, the cordon and its brake."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from nodeagent.kubernetes.errors import ForbiddenError
from nodeagent.model.condition import Condition
from nodeagent.schedulers import kubernetes
from nodeagent.schedulers.kubernetes import brake
from tests.support.advertised import FELL_OFF, advertised, gpu

pytestmark = pytest.mark.kubernetes

LABEL, REASON = "nodeagent.internal/cordon", "nodeagent.internal/cordon-reason"
STARTING = {"key": "example.com/starting", "effect": "NoSchedule"}
THEIRS = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
PENDING = (Condition("check_pending", "it has yet to run", "degraded", "burn-in"),)
UNSEEN = (Condition("not_observed", "cannot check the storage"),)


def healthy(node, **fields):
    return advertised(gpu(0), gpu(1), node=node, **fields)


def broken(node, **fields):
    return advertised(gpu(0), gpu(1).with_conditions([FELL_OFF]), node=node, **fields)


def pending(node):
    return healthy(node, reasons=PENDING, conditions=PENDING)


@pytest.fixture
def act(api, send):
    admin = api.kubeconfig("admin")
    return partial(send, kubeconfig=admin, cordon=True, startup_taint=STARTING["key"])


@pytest.fixture
def cordon(api):
    """Whether a Node is cordoned, with our label and our reason."""

    def of(name):
        found = api.node(name)
        labels, annotations = (found["metadata"].get(key, {}) for key in ("labels", "annotations"))
        return found["spec"].get("unschedulable", False), labels.get(LABEL), annotations.get(REASON)

    return of


@pytest.fixture
def meanwhile(monkeypatch, api, node):
    """Has someone else change the Node's spec just after we have read it."""

    def arrange(**spec):
        def write_and_be_overtaken(*arguments, write=kubernetes.write_status):
            written = write(*arguments)
            api.patch_node(node, spec=spec)
            return written

        monkeypatch.setattr(kubernetes, "write_status", write_and_be_overtaken)

    return arrange


def test_the_taint_goes_only_once_the_node_is_fit(api, act, node):
    taints = [THEIRS, STARTING, STARTING | {"effect": "PreferNoSchedule"}]
    api.patch_node(node, spec={"taints": taints})
    for unfit in (
        broken(node),
        pending(node),
        healthy(node, reasons=UNSEEN),
        healthy(node, drained="new cables"),
        healthy(node)._replace(registered=None),
        healthy(node)._replace(stopped=True),
    ):
        act(unfit, cordon=False)
        assert api.node(node)["spec"]["taints"] == taints

    act(healthy(node, conditions=[Condition("slow", "a slow link", "degraded")]))
    assert api.node(node)["spec"]["taints"] == [THEIRS]
    assert "StartupTaintRemoved" in [reason for _, reason, _ in api.events(node)]


def test_the_taint_comes_back_in_a_new_boot_and_spares_the_cordon_limit(api, act, cordon, node):
    api.patch_node(node, spec={"taints": []})
    act(broken(node), cordon=False)
    assert "taints" not in api.node(node)["spec"]
    act(pending(node)._replace(booting=True))
    assert api.node(node)["spec"]["taints"] == [STARTING]
    assert api.conditions(node)["NodeAgentHealthy"]["reason"] == "CheckPending"
    assert cordon(node) == (False, None, None)

    act(pending(node), startup_taint=None)
    assert cordon(node) == (True, "true", "not ready: burn-in: it has yet to run")


def test_a_taint_that_is_added_meanwhile_is_kept(api, act, node, meanwhile):
    api.patch_node(node, spec={"taints": [STARTING]})
    meanwhile(taints=[STARTING, THEIRS])
    act(healthy(node))
    assert api.node(node)["spec"]["taints"] == [THEIRS]


def test_a_fault_and_a_drain_cordon_until_both_are_over(api, act, cordon, node):
    fault = "unhealthy: GPU 0000:02:00.0: fell off the bus"
    act(broken(node))
    assert cordon(node) == (True, "true", fault)
    act(broken(node, drained="RMA 7"))
    assert cordon(node) == (True, "true", f"drained: RMA 7; {fault}")
    act(healthy(node, drained="RMA 7"))
    assert cordon(node) == (True, "true", "drained: RMA 7")
    act(healthy(node))
    assert cordon(node) == (False, None, None)
    reasons = [reason for _, reason, _ in api.events(node)]
    assert reasons == ["Unhealthy", "Cordoned", "Healthy", "Uncordoned"]


def test_it_cordons_only_when_asked_and_on_evidence(act, cordon, node):
    act(broken(node), cordon=False)
    assert cordon(node) == (False, None, None)
    act(healthy(node, reasons=UNSEEN)._replace(registered=None))
    assert cordon(node) == (False, None, None)


def test_not_knowing_is_no_repair(act, cordon, node):
    act(broken(node)._replace(registered=None))
    for unsure in (
        healthy(node)._replace(registered=None),
        healthy(node)._replace(stopped=True),
        pending(node),
        healthy(node, reasons=UNSEEN),
        healthy(node, conditions=[Condition("nvml_timeout", "no answer", "degraded")]),
    ):
        act(unsure)
        assert cordon(node)[0]
    act(healthy(node), cordon=False)
    assert not cordon(node)[0]


@pytest.mark.parametrize("when", ["before", "meanwhile", "in place of ours"])
def test_the_cordon_of_another_outlasts_a_repair(api, act, cordon, node, meanwhile, when):
    if when == "in place of ours":
        act(broken(node))
        api.patch_node(node, spec={"unschedulable": None})
    if when == "meanwhile":
        meanwhile(unschedulable=True)
    else:
        api.patch_node(node, spec={"unschedulable": True})
    act(broken(node))
    assert cordon(node) == (True, None, None)
    act(healthy(node))
    assert cordon(node) == (True, None, None)
    assert "Uncordoned" not in [reason for _, reason, _ in api.events(node)]


@pytest.mark.parametrize(
    "mark",
    [
        {"annotations": {"weave.works/kured-reboot-in-progress": "now"}},
        {"labels": {"nvidia.com/gpu-driver-upgrade-state": "drain-required"}},
    ],
)
def test_a_cordon_on_top_of_ours_stays_where_it_can_be_seen(api, act, cordon, node, mark):
    act(broken(node))
    api.patch_node(node, metadata=mark)
    act(healthy(node))
    assert cordon(node)[0]
    api.patch_node(node, metadata={kind: dict.fromkeys(keys) for kind, keys in mark.items()})
    act(healthy(node))
    assert not cordon(node)[0]


def test_a_drain_cordons_unasked_and_past_the_limit_and_a_fault_outlasts_it(act, cordon, new_node):
    first, second = new_node(), new_node()
    for name in (first, second):
        assert act(healthy(name, drained="new \x1b[2Jfans"), cordon=False) is None
        assert cordon(name) == (True, "true", r"drained: new \x1b[2Jfans")
    act(healthy(first), cordon=False)
    assert cordon(first) == (False, None, None)
    act(broken(second), cordon=False)
    assert cordon(second) == (True, "true", "unhealthy: GPU 0000:02:00.0: fell off the bus")


def test_a_node_that_is_uncordoned_by_hand_is_cordoned_again(api, act, cordon, node):
    act(broken(node))
    api.patch_node(node, spec={"unschedulable": None})
    act(broken(node), cordon_limit_percent=0)
    assert cordon(node)[:2] == (True, "true")


@pytest.mark.parametrize(("percent", "allowed"), [(0, 1), (20, 1), (21, 2), (100, 5)])
def test_the_brake_stops_at_its_share(act, cordon, new_node, percent, allowed):
    pool = [new_node() for _ in range(5)]
    for facts in (*map(healthy, pool), *map(broken, pool)):
        act(facts, cordon_limit_percent=percent)
    expected = [(True, "true")] * allowed + [(False, "braked")] * (5 - allowed)
    assert [cordon(name)[:2] for name in pool] == expected


def test_a_braked_node_says_so_once_and_takes_the_next_free_place(api, act, cordon, new_node):
    first, second = new_node(), new_node()
    assert act(broken(first)) is None
    for _ in range(2):
        shortfall = act(broken(second))
        assert (shortfall.condition.code, shortfall.retry_seconds) == ("cordon_withheld", 5)
    (braked,) = [text for _, reason, text in api.events(second) if reason == "CordonBraked"]
    assert braked.startswith("1 of the pool's 2 Nodes")

    act(healthy(first))
    act(broken(second))
    assert cordon(second)[:2] == (True, "true")


def test_the_brake_holds_when_all_fail_at_once(act, cordon, new_node):
    pool = [new_node() for _ in range(12)]
    with ThreadPoolExecutor(len(pool)) as threads:
        for state in (healthy, broken):
            list(threads.map(partial(act, cordon_limit_percent=25), map(state, pool)))
    stages = [cordon(name)[1] for name in pool]
    assert stages.count("true") <= 3
    assert stages.count("true") + stages.count("braked") == 12

    for name in pool:
        act(broken(name), cordon_limit_percent=25)
    assert sum(cordon(name)[0] for name in pool) == 3


def test_a_claim_holds_a_place_until_it_is_old(act, cordon, new_node, monkeypatch):
    crashed, other = new_node(), new_node()
    with monkeypatch.context() as patched:
        patched.setattr(brake.Brake, "grants", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            act(broken(crashed))
    act(broken(other))
    assert [cordon(crashed)[1], cordon(other)[1]] == ["claimed", "braked"]

    monkeypatch.setattr(brake, "CLAIM_SECONDS", 0)
    act(broken(other))
    assert cordon(other)[0]


def test_without_the_right_to_cordon_the_fault_still_shows(api, send, cordon, node):
    assert send(healthy(node, drained="fans")).condition.code == "cordon_withheld"
    assert isinstance(send(broken(node), cordon=True).failure, ForbiddenError)
    assert api.conditions(node)["NodeAgentHealthy"]["status"] == "False"
    assert cordon(node) == (False, None, None)
