"""Runs in the guest, and runs there the commands that the host sends over a serial port."""

import json
import subprocess
import tempfile
from pathlib import Path


def run(argv, stdin, env):
    # Files rather than pipes, so that a command can leave another running behind it.
    with tempfile.TemporaryFile(dir="/run") as out, tempfile.TemporaryFile(dir="/run") as err:
        status = subprocess.run(
            ["env", "--", *env, *argv], input=stdin.encode(), stdout=out, stderr=err
        ).returncode
        out.seek(0)
        err.seek(0)
        return status, out.read().decode(errors="replace"), err.read().decode(errors="replace")


def main():
    (path,) = Path("/dev").glob("vport*")
    with path.open("r+b", buffering=0) as port:
        requests = open(port.fileno(), closefd=False)  # noqa: SIM115
        replies = open(port.fileno(), "w", closefd=False)  # noqa: SIM115
        print(json.dumps("ready"), file=replies, flush=True)
        for line in requests:
            print(json.dumps(run(**json.loads(line))), file=replies, flush=True)


main()
