"""A stand-in for a training program, with no framework: ranks step together, and rank 0 saves.

    lockstep.py FOLDER [STEPS] [SECONDS_PER_STEP]

It ends after so many steps, or once FOLDER/finish exists, and fails when FOLDER/crash-NODE does.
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
        print(file=peers[0], flush=True)
        return int(peers[0].readline())
    if not all(peer.readline() for peer in peers):
        raise ConnectionError
    step = -1 if step >= last or (folder / "finish").exists() else step + 1
    for peer in peers:
        print(step, file=peer, flush=True)
    return step


def train():
    step = int(checkpoint.read_text()) if checkpoint.exists() else 0
    if rank == 0:
        print(f"training from step {step}", flush=True)
    peers = connect()
    while (step := agree(peers, step)) > 0:
        with (folder / "steps").open("a") as log:
            print(attempt, rank, node, step, time.time(), file=log)
        if rank == 0:
            (folder / f"saving-{node}").write_text(str(step))
            (folder / f"saving-{node}").replace(checkpoint)
            if step % 10 == 0:
                print(f"step {step}", flush=True)
        if (crash := folder / f"crash-{node}").exists():
            crash.unlink()
            os._exit(7)
        time.sleep(pace)


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    train()
except (OSError, ValueError):
    time.sleep(0.3)  # A framework takes a moment to notice, and to shut down.
    sys.exit("a peer has gone")
