"""The releases, installed from git, for tests of what must keep working."""

import functools
import subprocess
import sys

from lab.cache import cached
from lab.sandbox import CHECKOUT

FIRST = "1d29bb2"  # 0.1.0
LAST = "d1a5f28"  # 0.2.0


@functools.cache
def checkout(commit):
    """The release's files, and `bin/nodeagent`, which runs them on this checkout's libraries."""

    def build(folder):
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", commit])
        subprocess.run(["tar", "--extract", "--directory", folder], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "nodeagent"], check=True)
        script = folder / "bin/nodeagent"
        script.parent.mkdir()
        script.write_text(
            "#!/bin/sh\n"
            'export PYTHONPATH="${0%/bin/nodeagent}"\n'
            f'exec "{sys.executable}" -P -m nodeagent "$@"\n'
        )
        script.chmod(0o755)

    return cached(f"releases/{commit}", [sys.executable.encode()], build)


def command(commit):
    """What to run in place of `nodeagent`, in a sandbox or outside."""
    return checkout(commit) / "bin/nodeagent"
