import contextlib

import psutil
import pytest

from lab.network import eventually
from nodeagent import command
from nodeagent.errors import NodeAgentError


def test_arguments_stay_text_and_output_is_in_the_c_locale():
    result = command.run(["sh", "-c", 'echo "$1" $LC_ALL', "sh", "$(id); *"], timeout=60)
    assert result.stdout == "$(id); * C\n"


def test_a_failure_gives_the_command_its_status_and_its_words():
    argv = ["sh", "-c", "echo no room >&2; exit 3"]
    with pytest.raises(command.CommandError, match=r"`sh -c .*` exited with 3: no room"):
        command.run(argv, timeout=60)
    assert command.run(argv, timeout=60, accept=(3,)).returncode == 3


def test_a_program_past_its_deadline_is_killed_with_its_children():
    with pytest.raises(command.CommandTimeoutError) as caught:
        command.run(["sh", "-c", "sleep 600 & echo $!; wait"], timeout=2)
    child = int(caught.value.stdout)
    with contextlib.suppress(psutil.NoSuchProcess):
        eventually(lambda: psutil.Process(child).status() == psutil.STATUS_ZOMBIE)


def test_every_missing_program_is_named():
    with pytest.raises(NodeAgentError, match="cannot find absent-a, absent-b"):
        command.require(["absent-b", "sh", "absent-a"])
