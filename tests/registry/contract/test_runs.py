"""The contract of `Runs`, which every backend keeps."""

import base64
import json
import random
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from lab.network import eventually
from nodeagent.model.run import MAX_SIZE, Location, NodeOffer, Participant, Result, Run, Seat, Spec
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import CloneError
from nodeagent.registry.runs import (
    NOTHING,
    BadRunError,
    decode_participant,
    decode_run,
    encode_participant,
    encode_run,
)

SAMPLES = Path(__file__).parents[1] / "samples"
RUN = Run("id", 1, Spec("torch", 1), 3, "a")
RUNNING = replace(RUN, version=2, state="running", attempts=1, seats=(Seat("a", "s", "::1", 20),))
LONG = 600


def participant(node, session="first"):
    return Participant(node, session, "id", NodeOffer(f"{node}.test"), 20000)


@pytest.fixture
def connect(cluster):
    return lambda: cluster.enter_context(open_registry(cluster.settings("observer"))).runs()


def until(changes, wanted):
    assert any(each == wanted for each in changes)


def soon():
    return time.monotonic() + 60


def test_of_two_writers_at_one_revision_only_the_first_counts(connect):
    runs, rival = connect(), connect()
    assert (runs.read("job"), runs.names()) == (NOTHING, [])
    for run in RUN, RUNNING:
        revision = runs.read("job").revision
        runs.replace("job", run, revision)
        rival.replace("job", replace(run, leader="rival"), revision)
        assert rival.read("job").run == run


def test_runs_whose_names_begin_alike_are_apart(connect):
    runs = connect()
    for name in "job.2", "job":
        runs.replace(name, replace(RUN, id=name), "")
        runs.beat(name, participant("a", name), LONG)
    assert runs.names() == ["job", "job.2"]
    assert next(runs.follow("job", soon())).run.id == "job"
    assert runs.participants("job") == (participant("a", "job"),)


def test_a_follower_sees_a_run_appear_and_change(connect):
    runs, changes = connect(), connect().follow("job", soon())
    assert next(changes) == NOTHING
    for run in RUN, RUNNING:
        runs.replace("job", run, runs.read("job").revision)
        until(changes, runs.read("job"))


def test_participants_are_in_the_order_of_their_last_change_and_not_of_their_beats(connect):
    nodes = {name: connect() for name in "cab"}
    for name, runs in nodes.items():
        runs.beat("job", participant(name), LONG)
    failed = replace(participant("a"), result=Result(0, 7))
    nodes["a"].beat("job", failed, LONG)
    nodes["c"].beat("job", participant("c"), LONG)
    assert connect().participants("job") == (participant("c"), participant("b"), failed)


def test_a_participant_lapses_and_its_next_beat_lists_it_again(connect):
    runs, changes = connect(), connect().follow_participants("job", "n1", soon())
    connect().beat("job", participant("n10"), LONG)
    assert next(changes) == ()
    runs.beat("job", participant("n1"), 2)
    until(changes, (participant("n1"),))
    until(changes, ())
    runs.beat("job", participant("n1"), LONG)
    until(changes, (participant("n1"),))


def test_beats_keep_a_participant_listed_past_its_ttl(connect):
    runs, end = connect(), time.monotonic() + 5
    while time.monotonic() < end:
        runs.beat("job", participant("a"), 4)
        time.sleep(0.5)
        assert runs.participants("job") == (participant("a"),)


def test_a_second_session_of_a_node_gets_in_only_when_the_first_is_gone(connect):
    first, second = connect(), connect()
    everyone = connect().follow_participants("job", None, soon())
    first.beat("job", participant("a"), LONG)
    with pytest.raises(CloneError, match="in run job as node a"):
        second.beat("job", participant("a", "second"), LONG)
    second.withdraw("job", participant("a", "second"))
    assert next(everyone) == (participant("a"),)

    first.withdraw("job", participant("a"))
    eventually(lambda: not second.participants("job"))
    second.beat("job", participant("a", "second"), LONG)
    until(everyone, (participant("a", "second"),))
    with pytest.raises(CloneError):
        first.beat("job", participant("a"), LONG)


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def test_format_1_is_read_whole():
    stored = json.loads((SAMPLES / "run-1.json").read_text())
    run, member = (json.dumps(stored[part]).encode() for part in ("run", "participant"))
    for old, new in [
        (stored["run"], encode_run(decode_run("job", run))),
        (stored["participant"], encode_participant(decode_participant(member))),
    ]:
        assert dict(leaves(old)).items() - dict(leaves(json.loads(new))).items() <= {
            (("format_version",), 1)
        }


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"{", "truncated"),
        (b'{"format_version": 3}', "needs a newer nodeagent"),
        (encode_run(replace(RUNNING, seats=())), "do not match its size"),
        (encode_run(replace(RUNNING, state="stopping")), "no incident"),
        (encode_run(replace(RUNNING, seats=(Seat("a", "s", "$(reboot)", 1),))), "a host is"),
        (encode_run(replace(RUN, leader="a/b")), "a name is"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_not_used(data, problem):
    with pytest.raises(BadRunError, match=f"run job cannot be read: .*{problem}"):
        decode_run("job", data)
    assert decode_participant(data) is None


def test_a_run_of_the_largest_size_fits(cluster):
    draw = random.Random(0).randbytes
    seats = tuple(
        Seat(
            f"gpu-{draw(4).hex()}-{n}.europe-west4-a.c.example-project.internal",
            base64.b64encode(draw(32)).decode(),
            f"10.0.{n // 256}.{n % 256}",
            20000 + n,
            Location(draw(16).hex() if n % 18 == 0 else "", f"europe-west4/block-{n // 256}"),
            peer_ports=(29900, 29901),
        )
        for n in range(MAX_SIZE)
    )
    runs, run = cluster.registry.runs(), replace(RUNNING, spec=Spec("torch", MAX_SIZE), seats=seats)
    runs.replace("job", run, NOTHING.revision)
    assert runs.read("job").run == run
