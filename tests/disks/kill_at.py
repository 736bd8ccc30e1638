"""Runs nodeagent, and kills it just before its Nth change to the machine: kill_at.py N ARGS...

With `program:N`, only the programs that it starts are counted.
"""

import itertools
import os
import signal
import sys

from nodeagent.cli.main import main

CHANGES = {
    "os.chmod",
    "os.chown",
    "os.mkdir",
    "os.rename",
    "os.utime",
    "os.symlink",
    "subprocess.Popen",
}
programs_only, _, moment = sys.argv.pop(1).rpartition(":")
changes = itertools.count(1)
sys.dont_write_bytecode = True


def watch(event, arguments):
    writes_to_disk = event == "open" and arguments[1] == "r+"
    counts = event == "subprocess.Popen" if programs_only else event in CHANGES or writes_to_disk
    if counts and next(changes) == int(moment):
        print("killed before", event, arguments[:2], file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(watch)
main()
