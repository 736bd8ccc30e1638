"""Runs the tutorial's commands, and looks for each line that it shows. `...` is any text."""

import re

from lab.network import eventually
from lab.sandbox import CHECKOUT
from lab.sandbox_shell import IN_CHECKOUT, desk_of_a_fleet

ONLY_LOOK = ("nodeagent runs", "nodeagent logs")


def test_each_step_works_as_written(tmp_path):
    tutorial = (CHECKOUT / "docs/tutorial.md").read_text()
    steps = re.findall(r"(?m)^\$ (.*)\n((?:[^$`].*\n)*)", tutorial)
    assert len(steps) == tutorial.count("\n$ ")

    def lacking(command, shown):
        line = f"exec >/dev/null 2>&1; {command}" if command.endswith("&") else command
        status = None if command.startswith(ONLY_LOOK) else 0
        printed = desk.run(*IN_CHECKOUT, "bash", "-c", line, status=status).stdout
        patterns = (".*".join(map(re.escape, it.split("..."))) for it in shown.splitlines())
        return [it for it in patterns if not re.search(re.sub(r"(\\ )+", " +", it), printed)]

    with desk_of_a_fleet(tmp_path) as desk:
        for step in steps:
            if step[0].startswith(ONLY_LOOK):
                eventually(lambda step=step: not lacking(*step))
            else:
                assert lacking(*step) == []
