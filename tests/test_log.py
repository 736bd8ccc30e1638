import json
import os
import pty
import subprocess
import sys

import structlog

from lab.network import eventually
from nodeagent import log

SCRIPT = r"""
import structlog
from nodeagent import log
log.configure("info")
logger = structlog.get_logger()
logger.debug("hidden")
logger.info("joined", task=3, model="two words", uuid=None)
logger.error("bad\n<0>forged \x1b[2J", hint="Fix it.")
"""
ESCAPED = r"bad\n<0>forged \x1b[2J"


def test_a_pipe_gets_plain_lines_whatever_variable_was_inherited():
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], env={"JOURNAL_STREAM": "1:1"}, capture_output=True
    )
    assert result.stdout == b""
    assert result.stderr.decode().splitlines() == [
        'info: joined task=3 model="two words"',
        f"error: {ESCAPED}",
        "hint: Fix it.",
    ]


def test_a_line_of_any_length_keeps_its_start_and_its_end(capsys):
    log.configure("info")
    structlog.get_logger().error(f"the name {'x' * 100_000} is too long")
    structlog.reset_defaults()
    line = capsys.readouterr().err
    assert line.startswith("error: the name xxx")
    assert line.endswith("xxx is too long\n")
    assert len(line) < 8100


def test_a_terminal_gets_colour_unless_told_otherwise():
    screen, terminal = pty.openpty()
    for env, label in (({}, b"\x1b[1;31merror:\x1b[0m bad"), ({"NO_COLOR": "1"}, b"\nerror: bad")):
        subprocess.run([sys.executable, "-c", SCRIPT], env=env, stderr=terminal, check=True)
        shown = b""
        while b"Fix it." not in shown:
            shown += os.read(screen, 4096)
        assert label in shown
    os.close(screen)
    os.close(terminal)


def as_a_service(sandbox):
    launch = 'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) exec python -c "$0"'
    return sandbox.run("bash", "-c", launch, SCRIPT).stderr


def test_without_the_journals_socket_a_line_has_its_priority(sandbox):
    assert as_a_service(sandbox).splitlines() == [
        '<6>joined task=3 model="two words"',
        f"<3>{ESCAPED} (Fix it.)",
    ]


def test_the_journal_can_be_searched_by_priority_and_field(sandbox):
    sandbox.write("/etc/machine-id", "1" * 32 + "\n")
    # Auditing is a setting of the whole kernel, and journald would turn it on.
    sandbox.write("/etc/systemd/journald.conf", "[Journal]\nStorage=volatile\nAudit=\nReadKMsg=no")
    sandbox.start("/lib/systemd/systemd-journald", stderr=subprocess.DEVNULL)
    eventually(sandbox.path("/run/systemd/journal/socket").exists)

    assert as_a_service(sandbox) == ""

    def search(*terms):
        found = sandbox.run("journalctl", "-qo", "json", "-t", "nodeagent", *terms, status=None)
        return [json.loads(line) for line in found.stdout.splitlines()]

    (error,) = eventually(lambda: search("-p", "err"))
    assert (error["NODEAGENT_EVENT"], error["NODEAGENT_HINT"]) == (ESCAPED, "Fix it.")
    (joined,) = search("NODEAGENT_TASK=3")
    assert (joined["MESSAGE"], joined["PRIORITY"]) == ('joined task=3 model="two words"', "6")
