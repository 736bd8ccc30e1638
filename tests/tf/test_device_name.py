import json
import pickle
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from nodeagent.tf.device_name import DeviceName, DeviceNameError

# Generated names, each with the verdict of the C++ parser in TensorFlow 2.22.
VERDICTS = Path(__file__).with_name("data") / "device-names.jsonl"
FULL = "/job:worker/replica:0/task:3/device:GPU:1"

parse = DeviceName.parse
words = st.none() | st.from_regex(r"[A-Za-z][A-Za-z0-9_]{0,8}", fullmatch=True)
numbers = st.none() | st.integers(0, 2**31 - 1)
names = st.builds(DeviceName, words, numbers, numbers, words, numbers)
pieces = ["/job:", "/replica:", "/task:", "/device:", "/gpu:", "/", ":", "*", "GPU", "7", "9" * 10]
near_names = st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=10).map("".join)


def verdict(text):
    try:
        name = parse(text)
    except DeviceNameError:
        return {"ok": False} | structs.asdict(DeviceName()) | {"canonical": None}
    return {"ok": True} | structs.asdict(name) | {"canonical": str(name)}


def test_every_verdict_of_tensorflow_is_shared_except_where_it_wraps():
    lines = VERDICTS.read_bytes().splitlines()
    assert len(lines) == 240
    for expected in map(json.loads, lines):
        text = expected.pop("input")
        if expected["ok"] and any(int(n) >= 2**31 for n in re.findall(r":([0-9]+)", text)):
            with pytest.raises(DeviceNameError, match="above 2147483647"):
                parse(text)
        else:
            assert verdict(text) == expected, text


@given(names)
def test_printing_and_parsing_round_trip(name):
    printable = name if name.type else structs.replace(name, id=None)
    assert parse(str(name)) == printable


@given(near_names | st.text(), st.booleans())
def test_any_text_parses_or_is_refused_at_a_place_in_it(text, local):
    position = 0
    try:
        name = parse(text, local=local)
        assert str(parse(str(name))) == str(name)
    except DeviceNameError as error:
        position = error.position
    assert 0 <= position <= len(text)


@pytest.mark.parametrize(
    ("text", "position", "problem"),
    [
        ("/job:my-job", 7, "only letters, digits and '_', not '-'"),
        ("/job:1a", 5, "starts with a letter"),
        ("/job:a/task:-1", 12, "expected a number or *, found '-1'"),
        ("/task:", 6, "found the end"),
        ("/task:1\r", 7, r"found '\r'"),
        ("/job:a/tpu:0", 6, "found '/tpu:0'"),
        ("/task:2147483648", 6, "above 2147483647"),
        pytest.param("/task:" + "9" * 10_000, 6, "above 2147483647", id="huge"),
        ("GPU:0", 0, "write /device:GPU:0"),
    ],
)
def test_an_invalid_name_says_where_it_goes_wrong(text, position, problem):
    with pytest.raises(DeviceNameError, match=re.escape(problem)) as caught:
        parse(text)
    assert caught.value.position == position
    assert f"at character {position + 1}:" in str(caught.value)


def test_a_local_name_is_exactly_a_type_and_an_id():
    assert parse("gpu:07", local=True) == DeviceName(type="gpu", id=7)
    assert parse(FULL, local=True) == parse(FULL)
    for text in ("GPU", "GPU:*", "*:0", "GPU:0/task:1", "GPU:4294967296"):
        with pytest.raises(DeviceNameError):
            parse(text, local=True)


@pytest.mark.parametrize(
    "fields",
    [{"job": "my-job"}, {"job": ""}, {"type": "G/U"}, {"task": -1}, {"id": 2**31}, {"id": True}],
)
def test_a_name_on_which_tensorflow_would_abort_cannot_be_built(fields):
    with pytest.raises(DeviceNameError):
        DeviceName(**fields)


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("", "/job:ps/replica:0/task:1/device:CPU:2"),
        ("GPU:0", "/job:ps/replica:0/task:1/device:GPU:0"),
        ("/device:GPU", "/job:ps/replica:0/task:1/device:GPU:2"),
        ("/task:0/gpu:3", "/job:ps/replica:0/task:0/device:GPU:3"),
    ],
)
def test_canonicalizing_fills_each_gap_from_the_base(text, canonical):
    base = parse("/job:ps/replica:0/task:1/cpu:2")
    assert str(parse(text, local=True).canonicalize(base)) == canonical


def test_the_base_must_be_a_full_name():
    with pytest.raises(DeviceNameError, match="has no replica or id"):
        parse(FULL).canonicalize(parse("/job:ps/task:1/device:CPU"))


def test_the_parts_of_a_name():
    name = parse(FULL)
    assert name.is_full
    assert name.split() == ("/job:worker/replica:0/task:3", "GPU:1")
    assert name.task_name == "/job:worker/replica:0/task:3"
    assert parse("/task:2/cpu:0").split() == ("/task:2", "CPU:0")
    assert parse("/device:TPU:5").ordinal == 5


@pytest.mark.parametrize(
    "ask", [DeviceName.split, lambda name: name.task_name, lambda name: name.ordinal]
)
def test_a_part_that_is_missing_is_an_error(ask):
    partial = parse("/job:worker/task:3/device:GPU")
    assert not partial.is_full
    with pytest.raises(DeviceNameError, match="has no"):
        ask(partial)


def test_only_the_type_gpu_has_a_gpu_number():
    texts = ("/gpu:3", "/device:GPU", "/device:XLA_GPU:3", "/device:gpu:3", "/cpu:3")
    assert [parse(text).gpu_number for text in texts] == [3, 0, None, None, None]


@pytest.mark.parametrize(
    ("first", "second", "on_clash", "merged"),
    [
        ("/job:a/device:GPU", "/task:1/device:*:2", "error", "/job:a/task:1/device:GPU:2"),
        ("/job:a/gpu:0", "/task:1/cpu:0", "clear", "/job:a/task:1"),
        ("/gpu:0", "/gpu:1", "clear", "/device:GPU:*"),
        ("/gpu:0", "/cpu:1", "override", "/device:CPU:1"),
        ("/gpu:3", "/cpu:*", "override", "/device:CPU:3"),
    ],
)
def test_merging(first, second, on_clash, merged):
    assert parse(first).merge(parse(second), on_clash=on_clash) == parse(merged)


@pytest.mark.parametrize(
    ("first", "second", "on_clash", "field"),
    [
        ("/job:a/gpu:0", "/job:b/cpu:0", "clear", "jobs"),
        ("/replica:0", "/replica:1", "override", "replicas"),
        ("/task:0", "/task:1", "clear", "tasks"),
        ("/gpu:0", "/cpu:0", "error", "types"),
        ("/gpu:0", "/gpu:1", "error", "ids"),
    ],
)
def test_a_clash_names_its_field(first, second, on_clash, field):
    with pytest.raises(DeviceNameError, match=f"the {field} differ"):
        parse(first).merge(parse(second), on_clash=on_clash)


def test_an_unknown_way_to_settle_a_clash_is_refused():
    with pytest.raises(ValueError, match="on_clash is"):
        parse("/gpu:0").merge(parse("/gpu:1"), on_clash="overide")


def test_matching_is_exact_in_every_given_field():
    for pattern in ("", "/job:worker", "/device:GPU:*", "/task:3/device:*:1", FULL):
        assert parse(FULL).matches(parse(pattern))
    for pattern in ("/job:work", "/device:gpu", "/device:XLA_GPU:1", "/gpu:0"):
        assert not parse(FULL).matches(parse(pattern))
    assert not parse("/job:worker").matches(parse(FULL))


def test_an_address_space_needs_job_replica_and_task():
    assert parse(FULL).same_address_space(parse("/job:worker/replica:0/task:3/cpu:0"))
    assert not parse(FULL).same_address_space(parse("/job:worker/replica:0/task:4/gpu:1"))
    assert not parse("/job:worker/task:3").same_address_space(parse("/job:worker/task:3"))


def test_an_error_can_cross_to_another_process():
    with pytest.raises(ValueError, match="character 7") as caught:
        parse("/task:x")
    assert pickle.loads(pickle.dumps(caught.value)).position == 6
