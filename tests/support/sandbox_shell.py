"""What `scripts/sandbox` runs: a shell or a command on a node with four blank SSDs."""

import os
import signal
import sys
import tempfile

from tests.support.sandbox import GIB, Sandbox

SSD_COUNT = 4
PASSED_ON = ("TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "NODEAGENT_", "NODE_LOCAL_SSDS_")


def main(command):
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
        process = node.start(*command, env=env, stdin=None)
        # Ctrl-C is meant for the command; the sandbox ends when that does.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        status = process.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
