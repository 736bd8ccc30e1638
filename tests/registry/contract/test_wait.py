import pytest

from lab.members import EIGHT_GPUS, UNHEALTHY
from lab.network import eventually
from nodeagent.errors import UsageError
from nodeagent.model.condition import Condition
from nodeagent.model.node import Advertisement
from nodeagent.registry.errors import NotMemberError
from nodeagent.registry.wait import WaitTimeoutError, parse_counts, wait_for


@pytest.mark.parametrize(
    "arguments", [["worker=8", "ps=2"], [" worker = 8, ps=2\r\n"], ["worker=08", "ps=2", "ps=2"]]
)
def test_counts_are_read_as_typed(arguments):
    assert parse_counts(arguments) == {"worker": 8, "ps": 2}


@pytest.mark.parametrize(
    "text", ["", "worker", "worker=", "=1", "worker=-1", "my-job=1", "a=1 a=2", "a=²", "a=1000001"]
)
def test_a_bad_count_is_bad_usage(text):
    with pytest.raises(UsageError, match="cannot wait for"):
        parse_counts([text])


def test_waiting_follows_changes_until_all_are_ready(cluster):
    steps = [
        lambda: cluster.join("a"),
        lambda: cluster.join("b", Advertisement(reasons=(Condition("short", "one GPU short"),))),
        lambda: cluster.join("b"),
        lambda: None,
    ]
    seen = []

    def advance(progress):
        seen.append(str(progress))
        steps.pop(0)()

    assert len(wait_for(cluster.registry, {"worker": 2}, 60, advance).members) == 2
    assert seen == ["worker 0/2", "worker 1/2", "worker 1/2", "worker 2/2"]


def test_a_timeout_names_what_is_missing_and_why(cluster):
    cluster.join("a")
    cluster.serve("b").stop()
    cluster.join("c", Advertisement(reasons=(Condition("refused", "ssd1 holds btrfs"),)), task=3)
    cluster.registry.drain("c", "new fan", "ops")
    cluster.join("beyond", task=1_000_000)
    with pytest.raises(WaitTimeoutError) as caught:
        wait_for(cluster.registry, {"worker": 1_000_000, "ps": 1}, 0)
    assert caught.value.message == (
        "timed out after 0 s with worker 1/1000000, ps 0/1 ready; worker/1 (b): down; "
        "worker/2: not joined; worker/3 (c): drained: new fan, ssd1 holds btrfs; "
        "worker/4-999999: not joined; ps/0: not joined"
    )


def test_the_roster_agrees_with_the_membership_on_all_that_a_job_needs(cluster):
    def needs(member):
        devices = [(device.type, device.ordinal) for device in member.advertisement.devices]
        facts = ("node", "job", "task", "address", "job_size", "state", "reasons", "conditions")
        return [getattr(member, fact) for fact in facts], devices

    cluster.join("me", EIGHT_GPUS, job_size=9)
    cluster.join("peer", EIGHT_GPUS)
    cluster.join("sick", UNHEALTHY, job="ps")
    cluster.serve("stopped").stop()
    cluster.serve("lapses", ttl=2)
    cluster.serve("drained")
    cluster.registry.drain("drained", "new fan", "ops")
    eventually(lambda: cluster.state("lapses") == "down")
    (brief,), whole = cluster.registry.roster(node="me"), cluster.registry.membership()
    assert [*map(needs, brief.members)] == [*map(needs, whole.members)]
    assert (brief.generation, brief.members[1]) == (whole.generation, whole.members[1])


def test_waiting_sees_a_member_go_and_another_take_its_place(cluster):
    for name in "abcdef":
        cluster.join(name)
    cluster.registry.drain("f", "holds the wait", "ops")
    steps = [
        lambda: cluster.registry.remove("a"),
        lambda: (cluster.join("g"), cluster.registry.drain("f", None, "ops")),
    ]
    found = wait_for(cluster.registry, {"worker": 6}, 60, lambda _: steps and steps.pop(0)())
    assert [member.node for member in found.members] == list("gbcdef")


def test_a_spare_waits_for_a_task_of_its_own(cluster):
    def make_room(progress):
        if progress.own:
            assert "spare is a spare: job worker is full" in progress.own
            cluster.registry.remove("a")
            spare.beat(EIGHT_GPUS)

    cluster.join("a", job_size=1)
    spare = cluster.serve("spare", job_size=1)
    with pytest.raises(WaitTimeoutError, match="worker 1/1 ready; spare is a spare"):
        wait_for(cluster.registry, {"worker": 1}, 0, node="spare")
    (member,) = wait_for(cluster.registry, {"worker": 1}, 60, make_room, node="spare").members
    assert (member.node, member.advertisement) == ("spare", EIGHT_GPUS)


def test_a_stranger_is_not_kept_waiting_for_long(cluster, monkeypatch):
    monkeypatch.setattr("nodeagent.registry.wait.SECONDS_TO_APPEAR", 0.1)
    cluster.join("a")
    with pytest.raises(NotMemberError, match="typo is not a member"):
        wait_for(cluster.registry, {"worker": 1}, 600, node="typo")
