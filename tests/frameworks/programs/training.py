"""What the programs that are restarted have in common. They report to a shared folder."""

import os
import sys
import time
from pathlib import Path

REPORTS = Path(sys.argv[1])
SAVES = Path(os.environ["NODEAGENT_RUN_CHECKPOINT_DIR"])
RESUME_FROM = os.environ.get("NODEAGENT_RUN_RESUME_FROM")
ATTEMPT = int(os.environ["NODEAGENT_RUN_ATTEMPT"])
STEPS, SAVE_EVERY = 15, 5
# So many attempts get to one save, and then keep their peers busy until a fault comes.
STALLS = int(os.environ.get("STALLS", 0))


def begin(step, rank, busy):
    while ATTEMPT < STALLS and step > SAVE_EVERY * (ATTEMPT + 1):
        busy()
        time.sleep(0.1)
    with (REPORTS / "steps").open("a") as log:
        print(ATTEMPT, rank, os.uname().nodename, step, time.time(), file=log)


def steps(done, rank, busy):
    for step in range(done + 1, STEPS + 1):
        begin(step, rank, busy)
        yield step
