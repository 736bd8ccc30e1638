"""The protocol that a backend provides."""

import time

import pytest

from lab.network import eventually
from nodeagent.registry.errors import LeaseLostError
from nodeagent.registry.kv.store import ABSENT, Read, Write, new_lease


@pytest.fixture
def store(cluster):
    return cluster.registry.space.store


@pytest.fixture
def root(cluster):
    return f"{cluster.registry.space.keys.root}/"


def read(store, key, **options):
    return store.transact([Read(key, **options)]).pages[0]


def test_a_write_happens_only_at_the_expected_revision(store, root):
    assert store.transact([], [Write(root, b"1")], {root: ABSENT}).committed
    assert not store.transact([], [Write(root, b"2")], {root: ABSENT}).committed
    first = read(store, root).first
    assert store.transact([], [Write(root, b"\xff\0")], {root: first.revision}).committed
    assert not store.transact([], [Write(root, None)], {root: first.revision}).committed
    second = read(store, root).first
    assert (first.value, first.version, second.value, second.version) == (b"1", 1, b"\xff\0", 2)


def test_a_revision_is_never_used_again(store, root):
    first = store.transact([Read(root)], [Write(root, b"")]).pages[0].first.revision
    store.transact([], [Write(root, None)])
    assert store.transact([Read(root)], [Write(root, b"")]).pages[0].first.revision > first


def test_a_limited_read_gives_the_first_keys_and_counts_all(store, root):
    store.transact(
        [], [Write(root + name, b"") for name in ("a/3", "a/1", "a/2", "a", "a0", "ab/")]
    )
    page = read(store, f"{root}a/", prefix=True, limit=2)
    assert [entry.key for entry in page.entries] == [f"{root}a/1", f"{root}a/2"]
    assert page.total == 3


def test_a_read_can_start_within_a_prefix_and_leave_out_values_or_older_entries(store, root):
    for name in "cab":
        store.transact([], [Write(root + name, b"value")])
    assert read(store, root, prefix=True, start=f"{root}b", limit=1).total == 2
    since = read(store, f"{root}a").first.revision
    page = read(store, root, prefix=True, since=since, values=False)
    assert [(entry.key[-1], entry.value) for entry in page.entries] == [("a", b""), ("b", b"")]
    assert page.total == 3


def test_a_read_in_pieces_is_whole(store, root):
    store.transact([], [Write(f"{root}{number}", b"%d" % number) for number in range(11)])
    assert read(store, root, prefix=True, piece=3) == read(store, root, prefix=True)


def test_a_lease_ages_is_renewed_and_takes_its_keys_with_it(store, root):
    short, long = new_lease(), new_lease()
    store.grant(long, 600)
    store.grant(short, 2)
    store.transact([], [Write(root, b"", short)])
    assert read(store, root).first.lease == short

    eventually(lambda: not read(store, root).entries)
    assert not store.renew(short)
    assert store.age(short) is None
    with pytest.raises(LeaseLostError):
        store.transact([], [Write(root, b"", short)])

    eventually(lambda: store.age(long) >= 2)
    store.grant(long, 600)
    assert store.age(long) < 2
    assert store.renew(long)


def test_following_shows_puts_and_deletes_and_ends_at_the_deadline(store, root):
    states = store.follow(root, time.monotonic() + 60)
    assert next(states) == {}
    store.transact([], [Write(f"{root}a", b"1"), Write(f"{root[:-1]}-other", b"")])
    assert [entry.value for entry in next(states).values()] == [b"1"]
    store.transact([], [Write(f"{root}a", None)])
    assert next(states) == {}
    assert list(store.follow(root, time.monotonic() + 0.2)) == [{}]
