"""A stand-in for a training program, with no framework: ranks step together, and save.

    lockstep.py FOLDER [STEPS] [SECONDS_PER_STEP]

It ends after so many steps, or once FOLDER/finish exists, and fails when FOLDER/crash-NODE does.
Under `run --checkpoints` each rank saves a shard every ten steps. Otherwise rank 0 saves in FOLDER.
"""

import os
import signal
import socket
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
last, pace = map(float, [*sys.argv[2:], *["inf", "0.1"][len(sys.argv) - 2 :]])
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
node, attempt = os.environ["NODEAGENT_RUN_NODE"], os.environ["NODEAGENT_RUN_ATTEMPT"]
meeting = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
checkpoint = folder / "checkpoint"
local, resume_from = map(os.getenv, ["NODEAGENT_RUN_CHECKPOINT_DIR", "NODEAGENT_RUN_RESUME_FROM"])


def connect():
    if rank == 0:
        server = socket.create_server(meeting)
        return [server.accept()[0].makefile("rw", 1) for _ in range(size - 1)]
    while True:
        try:
            return [socket.create_connection(meeting).makefile("rw", 1)]
        except OSError:
            time.sleep(0.05)


def agree(peers, step):
    """The number of the next step, or -1, once every rank has asked for it."""
    if rank:
        print(step, file=peers[0], flush=True)
        return int(peers[0].readline())
    if (steps := {step, *(int(peer.readline()) for peer in peers)}) != {step} and local:
        (folder / "disagreement").write_text(str(steps))
    if local and step % 10 == 0 and step > first:
        Path(local, f"step-{step}.done").touch()
    step = -1 if step >= last or (folder / "finish").exists() else step + 1
    for peer in peers:
        print(step, file=peer, flush=True)
    return step


def load():
    if resume_from:
        [step] = {int(Path(resume_from, f"shard-{each}").read_text()) for each in range(size)}
        return step
    return int(checkpoint.read_text()) if checkpoint.exists() else 0


def save(step):
    if local and step % 10 == 0:
        Path(local, f"step-{step}").mkdir(exist_ok=True)
        Path(local, f"step-{step}", f"shard-{rank}").write_text(str(step))
    elif not local and rank == 0:
        (folder / f"saving-{node}").write_text(str(step))
        (folder / f"saving-{node}").replace(checkpoint)


def train(step):
    if rank == 0:
        print(f"training from step {step}", flush=True)
    peers = connect()
    while (step := agree(peers, step)) > 0:
        with (folder / "steps").open("a") as log:
            print(attempt, rank, node, step, time.time(), file=log)
        save(step)
        if rank == 0 and step % 10 == 0:
            print(f"step {step}", flush=True)
        if (crash := folder / f"crash-{node}").exists():
            crash.unlink()
            os._exit(7)
        time.sleep(pace)


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
first = load()
try:
    train(first)
except (OSError, ValueError):
    time.sleep(0.3)  # A framework takes a moment to notice, and to shut down.
    sys.exit("a peer has gone")
