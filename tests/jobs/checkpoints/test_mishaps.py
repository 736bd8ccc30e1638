"""Shares that are away, answers that are lost, and programs that mark more than they must."""

import threading
import time
from collections import Counter

import pytest

from nodeagent.jobs.checkpoints import backup, orders
from nodeagent.jobs.checkpoints.store import CheckpointStore, run_folder
from nodeagent.model.run import Cause
from tests.support.copiers import Attempt

GONE = orders.Failed("it refuses connections", passing=True)


@pytest.fixture
def share(tmp_path):
    (tmp_path / "share").mkdir()
    return CheckpointStore(run_folder(str(tmp_path / "share"), "cluster", "user", "run"))


def names(store):
    return [each.name for each in store.inventory().checkpoints]


def test_a_share_that_is_away_is_not_taken_for_an_empty_one(tmp_path, share):
    Attempt(tmp_path, "ab", backup=share).begin().save("old")
    away = (tmp_path / "share").rename(tmp_path / "away")
    fault = Attempt(tmp_path, "cd", backup=share, run="second").begin().start.fault
    assert "cannot tell whether checkpoints.backup_dir has a checkpoint" in fault.message

    (tmp_path / "share").mkdir()  # An empty mount point cannot be told from an empty share.
    unaware = Attempt(tmp_path, "cd", backup=share, run="third").begin()
    away.rename(tmp_path / "share")
    unaware.save("new")
    assert names(share) == ["old", "new"]
    Attempt(tmp_path, "cd", backup=share, run="fourth", fresh=True).begin().save("fresh")
    assert names(share) == ["fresh"]


def test_a_share_that_hangs_holds_up_neither_a_restart_nor_the_end(tmp_path, share, monkeypatch):
    Attempt(tmp_path, "ab", backup=share).begin().save("one")
    monkeypatch.setattr(backup, "SECONDS_TO_LIST", 0.1)
    monkeypatch.setattr(backup, "SECONDS_WITHOUT_PROGRESS", 0.1)
    share.inventory = share.seal = lambda *_: threading.Event().wait()
    attempt = Attempt(tmp_path, "ab", backup=share).begin().save("two")
    assert attempt.start.checkpoint.name == "one"
    assert "committed checkpoint two" in attempt.said
    assert "two is not backed up: on a, the backup folder has not answered" in attempt.said


def test_what_was_never_committed_is_set_aside_until_the_room_is_needed(tmp_path):
    first = Attempt(tmp_path, "ab").begin().save("one").save("two")
    (first.work("b") / "model").write_text("final")
    second = Attempt(tmp_path, "ab").begin()
    assert sorted(it.name for it in second.work("b").iterdir()) == ["two", "two.done"]
    assert "moved model to" in second.said
    (kept,) = second.stores["b"].folder.glob("set-aside/*/*")
    second.save("three")
    assert kept.read_text() == "final"
    second.stores["b"].free_bytes = lambda: 0 if kept.exists() else 2**30
    assert "committed checkpoint four" in second.save("four").said
    assert not kept.exists()


def test_a_run_of_one_node_copies_to_a_standby_that_answers_or_else_to_none(tmp_path):
    attempt = Attempt(tmp_path, "a", "bc").begin()
    attempt.interfere = lambda node, _: node == "b" and GONE
    assert names(attempt.save("one").stores["c"]) == ["one"]
    attempt.interfere = lambda node, _: node != "a" and GONE
    assert names(attempt.save("two").stores["a"]) == ["one", "two"]
    assert "checkpoints.copies is 2, but the run has only 1 node" in attempt.said


def test_a_node_that_cannot_take_the_checkpoint_is_blamed_alone(tmp_path):
    Attempt(tmp_path, "ab").begin().save("one")
    attempt = Attempt(tmp_path, "ac", "b")
    full = orders.Failed("No space left on device")
    attempt.interfere = lambda node, it: node == "c" and isinstance(it, orders.Fetch) and full
    workers = attempt.begin().workers
    assert (workers["a"].started, workers["c"].started.fault.cause) == (None, Cause.CRASHED)


def test_marking_the_resumed_checkpoint_again_commits_no_part_of_it(tmp_path):
    Attempt(tmp_path, "abcd").begin().save("one")
    assert "committed" not in Attempt(tmp_path, "ab", "cd").begin().mark("one").said
    resumed = Attempt(tmp_path, "ab", "cd").begin().work("a") / "one"
    assert sorted(it.name for it in resumed.iterdir()) == [*"0123"]


def test_a_lost_answer_costs_no_save(tmp_path):
    attempt, given = Attempt(tmp_path, "ab").begin(), Counter()

    def lose_the_first_answer(node, order):
        given.update([(node, type(order))])
        if given[node, type(order)] == 1:
            attempt.workers[node].obey(order, time.time())
            return GONE
        return None

    attempt.interfere = lose_the_first_answer
    assert "committed checkpoint one" in attempt.save("one").said


def test_a_save_that_was_not_kept_can_be_marked_again(tmp_path):
    attempt = Attempt(tmp_path, "ab").begin()
    attempt.interfere = lambda _, order: isinstance(order, orders.Hold) and orders.Failed("EIO")
    assert "one is not kept" in attempt.save("one").said
    attempt.interfere = lambda *_: None
    assert "committed checkpoint one" in attempt.mark("one").said


def test_markers_of_every_rank_cost_one_round_of_pins(tmp_path):
    attempt, given = Attempt(tmp_path, "abcdefgh").begin(), Counter()
    attempt.interfere = lambda _, order: given.update([type(order)])
    attempt.save("one", marked_on="abcdefgh")
    assert (given[orders.Pin], given[orders.Drop]) == (8, 0)
