import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from lab.network import eventually

HOUR = 3600


def messages(node):
    return [each.message for each in node.conditions]


def test_the_exit_status_is_the_verdict_and_the_first_line_the_message(node):
    node.add_check("fine", "echo all is well")
    node.add_check("fans", r"echo noise >&2; printf '\r\n  fan 3 is slow \r\nmore\n'; exit 1")
    node.add_check("power", r"printf 'no \033[2J\377power' >&2; exit 2")
    node.add_check("silent", "exit 2")
    assert node.look() == []
    assert node.run() == [
        "degraded check_failed fans",
        "unhealthy check_failed power",
        "unhealthy check_failed silent",
    ]
    assert messages(node) == ["fan 3 is slow", "no \\x1b[2J\ufffdpower", "the check exited with 2"]


@pytest.mark.parametrize(
    ("script", "found", "message"),
    [
        ("echo oops; exit 7", ["degraded check_crashed"], "exited with 7: oops"),
        ("kill -KILL $$", ["degraded check_crashed"], "was killed"),
        ("yes", ["degraded check_flooded"], "more than 1 MiB"),
        ("head -c 3M /dev/zero", ["degraded check_flooded"], "more than 1 MiB"),
        (
            "yes bad | head -c 3M; exit 2",
            ["unhealthy check_failed", "degraded check_flooded"],
            "bad",
        ),
    ],
)
def test_a_check_that_breaks_is_reported_as_such(node, script, found, message):
    node.add_check("mine", script)
    assert node.run() == [f"{each} mine" for each in found]
    assert message in messages(node)[0]


@pytest.mark.parametrize(
    ("text", "cause"), [("#!/bin/sh\r\nexit 0\r\n", "carriage return"), ("exit 0\n", "start with")]
)
def test_a_check_that_cannot_start_says_why(node, text, cause):
    node.add_check("mine", "").write_text(text)
    assert node.run() == ["degraded check_not_run mine"]
    assert cause in messages(node)[0]


@pytest.mark.parametrize(("last", "timeout"), [("wait", 2), ("exit 0", 600)])
def test_a_check_is_ended_with_its_children(node, tmp_path, last, timeout):
    node.configure(check_timeout=timeout)
    node.add_check("mine", f"trap '' TERM; sleep 999 & echo $! >{tmp_path}/pid; {last}")
    assert node.run() == (["degraded check_timed_out mine"] if last == "wait" else [])
    child = int((tmp_path / "pid").read_text())

    def has_ended():
        try:
            return psutil.Process(child).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(has_ended)


def test_a_check_that_hangs_holds_up_no_other(node, tmp_path):
    os.mkfifo(tmp_path / "gate")
    node.add_check("a-hangs", f"cat {tmp_path}/gate")
    node.add_check("b-fails", "exit 2")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(node.run)
        assert (
            eventually(lambda: node.another_process().look(node.storage, node.inventory))[0].subject
            == "b-fails"
        )
        assert not running.done()
        (tmp_path / "gate").write_text("")


@pytest.mark.parametrize("exposed", ["file", "group", "folder", "parent", "target", "link"])
def test_a_check_that_others_can_change_is_not_run(node, tmp_path, exposed):
    script = node.add_check("mine", f"touch {tmp_path}/ran")
    elsewhere = node.write("opt")
    if exposed in ("target", "link"):
        real = script.rename((elsewhere if exposed == "target" else node.root) / "real")
        (elsewhere / "link").symlink_to(real)
        script.symlink_to(real if exposed == "target" else "../../../opt/link")
    path, mode = {
        "file": (script, 0o757),
        "group": (script, 0o775),
        "folder": (script.parent, 0o1777),
        "parent": (script.parent.parent, 0o777),
    }.get(exposed, (elsewhere, 0o777))
    path.chmod(mode)
    assert node.run() == ["degraded check_not_run mine"]
    assert not (tmp_path / "ran").exists()
    path.chmod(0o755)
    assert node.run() == []
    assert (tmp_path / "ran").exists()


def test_what_is_no_check_is_passed_over(node):
    for name in ".hidden", "old~", "mine.dpkg-old", "mine.rpmsave", "mine.disabled":
        node.add_check(name, "exit 2")
    folder = node.add_check("README", "exit 2", mode=0o644).parent
    (folder / "lib").mkdir()
    assert node.run() == []
    (folder / "loop").symlink_to("loop")
    node.add_check(os.fsdecode(b"odd\n\xff"), "exit 1")
    assert node.run() == ["degraded check_not_run loop", "degraded check_failed odd\\n\\udcff"]


def test_checks_past_the_limit_are_refused(node):
    for number in range(65):
        node.add_check(f"{number:02}", "exit 2" if number == 64 else "")
    assert node.run() == ["degraded check_not_run checks.d"]


def test_a_warning_expires_and_a_failure_goes_only_with_its_check(node):
    node.add_check("fans", "echo slow; exit 1")
    script = node.add_check("mine", "echo broken; exit 2")
    node.run()
    assert node.look(after=HOUR) == ["degraded check_expired fans", "unhealthy check_failed mine"]
    assert messages(node)[0].endswith("last said: slow")
    script.unlink()
    assert node.look() == ["degraded check_expired fans"]


def test_a_boot_check_runs_once_and_its_result_holds(node, tmp_path):
    node.configure(boot_checks=("dcgm",))
    script = node.add_check("dcgm", f"printf . >>{tmp_path}/runs; exit 2")
    failed = ["unhealthy check_failed dcgm", "degraded check_pending dcgm"]
    assert node.run() == node.run(retry_boot_checks=False) == node.look(after=99 * HOUR) == failed
    assert (tmp_path / "runs").read_text() == "."
    assert node.clear() == ["check_failed"]
    node.run(retry_boot_checks=False)
    os.utime(script, (1, 1))
    node.run(retry_boot_checks=False)
    assert (tmp_path / "runs").read_text() == "..."


def test_each_check_can_be_turned_off_or_made_to_report(node, tmp_path):
    node.add_check("a", f"touch {tmp_path}/ran; exit 2")
    node.add_check("b", "exit 2")
    node.configure(off=("checks.d/a",), report_only=("checks.d",))
    assert node.run() == ["degraded check_failed b"]
    assert not (tmp_path / "ran").exists()
    node.configure(off=("checks.d",))
    assert node.look() == []
