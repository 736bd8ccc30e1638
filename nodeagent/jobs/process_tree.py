"""The processes of an attempt as /proc shows them, and which of them a signal is meant for.

A command is often a chain: a shell starts torchrun, which starts workers, which start data loaders.
Only the workers are the program. The rest would die of the signal, or spread it too far.
"""

import signal
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
# torchrun and `accelerate launch` give it to their workers. A run's command never inherits it.
WORKER_VARIABLE = "TORCHELASTIC_RUN_ID"


class Process(NamedTuple):
    pid: int
    name: str
    caught: int = 0
    ignored: int = 0
    """Masks of signals, as in /proc/PID/status."""
    under_torchrun: bool = False
    children: tuple["Process", ...] = ()

    @classmethod
    def read(cls, pid: int, children: Mapping[int, Iterable[int]]) -> Self | None:
        """Return a process with its descendants, or None if it has exited."""
        environment = b""
        try:
            lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
            with suppress(PermissionError):
                environment = Path(f"/proc/{pid}/environ").read_bytes()
        except OSError:
            return None
        status = {key: value.strip() for key, _, value in (x.partition(":") for x in lines)}
        if status["State"].startswith("Z") and status["Threads"] == "1":
            return None
        return cls(
            pid,
            status["Name"],
            int(status.get("SigCgt", "0"), 16),
            int(status.get("SigIgn", "0"), 16),
            f"\0{WORKER_VARIABLE}=".encode() in b"\0" + environment,
            tuple(filter(None, (cls.read(child, children) for child in children.get(pid, ())))),
        )

    @property
    def is_shell(self) -> bool:
        """A script has its own name, so for that the interpreter is looked up."""
        with suppress(OSError):
            return self.name in SHELLS or Path(f"/proc/{self.pid}/exe").readlink().name in SHELLS
        return False

    def catches(self, number: int) -> bool:
        return bool(self.caught >> (number - 1) & 1)

    def ignores(self, number: int) -> bool:
        return bool(self.ignored >> (number - 1) & 1)

    def family(self) -> Iterator["Process"]:
        """Yield this process and its descendants, parents first."""
        yield self
        for child in self.children:
            yield from child.family()

    def launched(self) -> list[tuple["Process", "Process"]]:
        """Return each torchrun worker below this process, after the launcher that started it."""
        return [
            (parent, child)
            for parent in self.family()
            for child in parent.children
            if child.under_torchrun and not parent.under_torchrun
        ]

    def workers(self) -> list["Process"]:
        return [worker for _, worker in self.launched()]


def handlers(process: Process, number: int) -> list[Process]:
    """Return the processes that stand for the program, and have a handler for this signal."""
    if workers := process.workers():
        return [each for worker in workers for each in handlers(worker, number)]
    below = [each for child in process.children for each in handlers(child, number)]
    if not process.catches(number):
        return below
    # A handler for so odd a signal shows one for all, as bash has for `trap ... EXIT`.
    if process.catches(signal.SIGVTALRM):
        return below or ([] if process.is_shell else [process])
    return [process, *_kept_waiting(process, number)]


def next_to_terminate(roots: Iterable[Process], asked: set[int]) -> list[Process]:
    """Return the processes that are due SIGTERM, given those that have had it.

    The command gets it first, or torchrun's workers in its place. What it leaves behind, such as
    the `tee` of its output, gets it once nothing is left that could be saving.
    """
    due: list[Process] = []
    bystanders: list[Process] = []
    saving = False
    for root in roots:
        handled = any(each.catches(signal.SIGTERM) for each in root.family())
        saving |= handled
        (due if handled or not asked else bystanders).extend(root.workers() or [root])
    chosen = [each for each in (due if saving else due + bystanders) if each.pid not in asked]
    return chosen + [each for shell in chosen for each in _kept_waiting(shell, signal.SIGTERM)]


def _kept_waiting(shell: Process, number: int) -> list[Process]:
    """Return the handlers that a shell waits for, as it runs its own trap only after they exit.

    What it has put in the background ignores SIGQUIT, and is left for the trap to tell.
    """
    if not (shell.catches(number) or shell.ignores(number)) or not shell.is_shell:
        return []
    foreground = (child for child in shell.children if not child.ignores(signal.SIGQUIT))
    return [each for child in foreground for each in handlers(child, number)]
