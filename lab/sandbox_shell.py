"""Runs a shell, or a command, on a throwaway node with four blank SSDs.

With --fleet it runs on a desk machine, which has ssh to three such nodes and shares their etcd.
"""

import os
import signal
import sys
import tempfile
from contextlib import contextmanager

from lab import sshd
from lab.fleet import Fleet
from lab.sandbox import CHECKOUT, GIB, Sandbox

SSD_COUNT = 4
NODES = ("node-1", "node-2", "node-3")
PASSED_ON = ("TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "NODEAGENT_", "NODE_LOCAL_SSDS_")
IN_CHECKOUT = ("sh", "-c", 'cd "$0" && exec "$@"', CHECKOUT)


def add_ssds(node):
    node.add_google_ssds(SSD_COUNT, size=375 * GIB, sector_size=4096)


@contextmanager
def lone_node(folder):
    with Sandbox(folder) as node:
        add_ssds(node)
        node.path("/etc/nodeagent/conf.d").mkdir(parents=True)
        yield node


@contextmanager
def desk_of_a_fleet(folder):
    with Fleet(folder) as fleet:
        *nodes, desk = fleet.add(*NODES, "desk", advertisement=None).nodes.values()
        for node in nodes:
            add_ssds(node)
            node.shell("mount -t tmpfs x /usr/local/sbin; ln -s $(which nodeagent) /usr/local/sbin")
        sshd.allow_logins(nodes, [desk])
        yield desk


def main(command):
    if command[:1] in (["-h"], ["--help"]):
        print(f"usage: scripts/sandbox [--fleet] [COMMAND...]\n\n{__doc__}")
        return 0
    if os.geteuid() != 0:
        print("The sandbox needs root, for loop devices and namespaces.", file=sys.stderr)
        return 77
    machine, welcome = lone_node, f"A node with {SSD_COUNT} blank SSDs. Try `nodeagent up`."
    if command[:1] == ["--fleet"]:
        machine, welcome = desk_of_a_fleet, f"A desk with ssh to {', '.join(NODES)}."
        command = command[1:]
    env = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    with tempfile.TemporaryDirectory(prefix="nodeagent-") as folder, machine(folder) as node:
        if not command:
            print(f"{welcome} `exit` throws it all away.")
            command = ["bash", "--norc"]
            env["PS1"] = r"\h:\w# "
        process = node.start(*IN_CHECKOUT, *command[command[0] == "--" :], env=env, stdin=None)
        # Ctrl-C is meant for the command; the sandbox ends when that does.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        status = process.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
