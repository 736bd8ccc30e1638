"""`run --on`: starts one line on many nodes, where it outlives this terminal."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.remote import ssh
from nodeagent.jobs.remote.ssh import Destination

JOINED = b"nodeagent: joined, and detached\n"
# sshd turns callers away from 10 that have yet to log in, and a jump host sees them all.
LOGINS_AT_ONCE = 8
LAST_LINES = 3
LONGEST_LINE = 2000


def start_all(nodes: Sequence[Destination], arguments: Sequence[str]) -> list[Future[None]]:
    """Return a future for each node, which ends once it is in the run or has failed."""
    logins = threading.Semaphore(LOGINS_AT_ONCE)
    script = ssh.nodeagent_script(arguments, detached=True)

    def start(where: Destination, result: Future[None]) -> None:
        try:
            with ExitStack() as stack:
                with logins:
                    output = stack.enter_context(ssh.output_of(where, script))
                said = deque[bytes](maxlen=LAST_LINES)
                while (line := output.readline(LONGEST_LINE)) and not line.endswith(JOINED):
                    said.append(line)
            if not line:
                last = " ".join(b" ".join(said).decode(errors="replace").split())
                raise NodeAgentError(last or "nodeagent ended there without a word")
            result.set_result(None)
        except NodeAgentError as error:
            result.set_exception(error)

    results = [Future[None]() for _ in nodes]
    for where, result in zip(nodes, results, strict=True):
        threading.Thread(target=start, args=(where, result), daemon=True).start()
    return results


def detach() -> None:
    """Tell whoever started this supervisor that it is in the run, and let their ssh end."""
    with suppress(OSError):
        os.write(1, JOINED)
    null = os.open(os.devnull, os.O_WRONLY)
    for descriptor in 1, 2:
        os.dup2(null, descriptor)
    os.close(null)
