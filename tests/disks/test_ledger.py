import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nodeagent.disks.facts import DiskRecord, Seen
from nodeagent.disks.ledger import Ledger, indices_in
from nodeagent.errors import NodeAgentError, UnavailableError

UUID = "0b6c9d2e-1111-4222-8333-4444555566{:02}"


def test_format_1_opens_whole(tmp_path):
    shutil.copy(Path(__file__).with_name("samples") / "ledger-1.json", tmp_path / "disks.json")
    ledger = Ledger(tmp_path)
    assert [ledger[f"aws:AWS{n}"] for n in (1, 2, 3)] == [
        DiskRecord(0, Seen.DATA, raw_uuid=UUID.format(0), raw_held_data=True),
        DiskRecord(
            1, Seen.DATA, had_filesystem=True, bare_array=True, format_intent=UUID.format(1)
        ),
        DiskRecord(2, Seen.BLANK, array_intent=UUID.format(2), wiped=True),
    ]


def test_a_write_that_fails_is_an_error_each_time(tmp_path):
    ledger = Ledger(tmp_path, durable=True)
    (tmp_path / "disks.json").mkdir()
    for _ in range(2):
        with pytest.raises(NodeAgentError, match="cannot write"):
            ledger.update("disk", used=True)


def test_an_update_is_on_disk_when_it_returns_whichever_thread_wrote_it(tmp_path):
    ledger = Ledger(tmp_path, durable=True)

    def update_and_read_back(number):
        ledger.update(f"disk{number}", format_intent=UUID.format(number))
        return Ledger(tmp_path)[f"disk{number}"].format_intent

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(update_and_read_back, range(64))) == list(map(UUID.format, range(64)))


def test_a_disk_that_lost_its_index_is_still_known_to_be_raw(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.update("old", index=0, raw_uuid=UUID.format(0))
    ledger.begin_run({"new": 0}, "/mnt/disks")
    assert (indices_in(ledger.records), ledger["old"]) == (
        {"new": 0},
        DiskRecord(raw_uuid=UUID.format(0)),
    )


def test_a_second_run_gives_up_while_the_first_holds_the_ledger(tmp_path):
    with (
        Ledger.locked(tmp_path, 1),
        pytest.raises(UnavailableError, match="another nodeagent"),
        Ledger.locked(tmp_path, 0.1),
    ):
        pass


def test_the_migration_brings_back_no_intent_whose_work_was_used(tmp_path):
    uuid = UUID.format(0)
    for name, record in ("disks", {"format_intent": uuid}), ("disk-marks", {"content_uuid": uuid}):
        (tmp_path / f"{name}.json").write_text(
            json.dumps({"format_version": 1, "disks": {"disk": record}})
        )
    assert Ledger(tmp_path)["disk"] == DiskRecord(seen=Seen.DATA, content_uuid=uuid)


@pytest.mark.parametrize(
    ("holders", "event", "left"),
    [
        ("abc", lambda ledger: ledger.end_wipe("a"), ""),
        ("abc", lambda ledger: ledger.begin_run({"new": 0, "b": 1}, "/mnt"), ""),
        ("c", lambda ledger: ledger.note_restart(["c"]), ""),
        ("c", lambda ledger: ledger.begin_run({"new": 0, "b": 1}, "/mnt"), "c"),
        ("c", lambda ledger: ledger.end_wipe("a"), "c"),
    ],
)
def test_a_directory_waits_for_a_missing_disk_only_while_its_copy_can_exist(
    tmp_path, holders, event, left
):
    ledger = Ledger(tmp_path, durable=True)
    ledger.begin_run({"a": 0, "b": 1, "c": 2}, "/mnt")
    ledger.move_directory("/var/lib/app", list(holders))
    event(ledger)
    ledger.save()
    records = Ledger(tmp_path).records
    assert "".join(key for key, record in records.items() if record.directories) == left
