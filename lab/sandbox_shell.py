"""Runs a shell, or a command, on a throwaway node with four blank SSDs."""

import os
import signal
import sys
import tempfile

from lab.sandbox import CHECKOUT, GIB, Sandbox

SSD_COUNT = 4
PASSED_ON = ("TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "NODEAGENT_", "NODE_LOCAL_SSDS_")


def main(command):
    if command[:1] in (["-h"], ["--help"]):
        print(f"usage: scripts/sandbox [COMMAND...]\n\n{__doc__}")
        return 0
    if os.geteuid() != 0:
        print("The sandbox needs root, for loop devices and namespaces.", file=sys.stderr)
        return 77
    env = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    with tempfile.TemporaryDirectory(prefix="nodeagent-") as folder, Sandbox(folder) as node:
        node.add_google_ssds(SSD_COUNT, size=375 * GIB, sector_size=4096)
        if not command:
            print(f"A throwaway node with {SSD_COUNT} blank SSDs. Try `nodeagent up`, then `exit`.")
            command = ["bash", "--norc"]
            env["PS1"] = r"sandbox:\w# "
        node.path("/etc/nodeagent/conf.d").mkdir(parents=True)
        in_checkout = ["sh", "-c", 'cd "$0" && exec "$@"', CHECKOUT]
        process = node.start(*in_checkout, *command[command[0] == "--" :], env=env, stdin=None)
        # Ctrl-C is meant for the command; the sandbox ends when that does.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        status = process.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
