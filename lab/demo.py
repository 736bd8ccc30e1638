"""Starts a job on four throwaway nodes, kills the one with rank 0, and shows the job carry on."""

import os
import signal
import sys
import tempfile
import threading
from subprocess import PIPE

from rich.console import Console
from rich.text import Text

from lab.fleet import Fleet
from lab.network import eventually

COLOURS = {"node-a": "cyan", "node-b": "green", "node-c": "magenta", "node-d": "yellow"}
SIZE = 3
STEPS = 60

console = Console(highlight=False, markup=False, soft_wrap=True)


def narrate(text):
    console.print(f"\n{text}", style="bold")


def relay(name, process):
    for line in process.stdout:
        console.print(Text.assemble((f"{name} | ", COLOURS[name]), line.rstrip()))


def show(fleet):
    narrate("Four throwaway nodes join a cluster, around an etcd of their own.")
    for name, node in fleet.add(*COLOURS, advertisement=None).nodes.items():
        node.add_google_ssds(1)
        node.nodeagent("up")
        console.print(f"{name} is up at {node.address}, with one SSD")

    narrate(f"On each of them:  nodeagent run torch --size {SIZE} --checkpoints -- python train.py")
    console.print("(train.py is a stand-in that needs no PyTorch. Each rank saves to its own SSD.)")
    python, _, program, folder = fleet.lockstep
    options = f"--size={SIZE}", "--checkpoints"
    fleet.run("torch", *options, "--", python, program, folder, STEPS, stdout=PIPE)
    relays = [threading.Thread(target=relay, args=each) for each in fleet.supervisors.items()]
    for thread in relays:
        thread.start()
    victim = fleet.stepped(0, SIZE)[0].node
    eventually(lambda: fleet.steps()[-1].step > STEPS // 2 - 5)

    narrate(f"{victim}, which has rank 0, loses its power. It gets 15 s, in case it only paused.")
    fleet.network.cut(fleet.nodes[victim])
    fleet.signal(victim)
    survivors = [name for name in COLOURS if name != victim]
    exit_codes = fleet.exit_codes(survivors)
    for thread in relays:
        thread.join()

    narrate("nodeagent runs")
    console.print(fleet.nodes[survivors[0]].nodeagent("runs").stdout)
    return max(exit_codes.values())


def main(arguments):
    if arguments:
        print(f"usage: scripts/demo\n\n{__doc__}")
        return 0 if arguments[0] in ("-h", "--help") else 2
    if os.geteuid() != 0:
        print("The demo needs root, for its namespaces.", file=sys.stderr)
        return 77
    try:
        with tempfile.TemporaryDirectory(prefix="nodeagent-") as folder, Fleet(folder) as fleet:
            return show(fleet)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
