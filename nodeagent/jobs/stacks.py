"""Takes the Python stacks of a hung program with py-spy, and finds the rank that differs."""

import hashlib
import re
import sysconfig
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec

from nodeagent import command
from nodeagent.errors import NodeAgentError
from nodeagent.jobs.process_tree import Process
from nodeagent.model.stack import StackSummary

SECONDS_FOR_ALL = 8
DUMPS_AT_ONCE = 4
# The innermost Python call of a process that waits for other ranks, or for a GPU that does.
WAITING = re.compile(
    r"/torch/distributed/(?!checkpoint/filesystem)"
    r"|/torch/nn/parallel/distributed\.py"
    r"|/torch/autograd/.* (_engine_run_backward|backward)$"
    r"|/torch/cuda/.* synchronize$"
    r"|/jax/_src/.* (_value|(try_to_block|block_until_ready))$"
    r"|/jax/experimental/multihost_utils\.py"
)
NO_PERMISSION = "py-spy may not read it. That takes root, or CAP_SYS_PTRACE."


class Frame(msgspec.Struct, frozen=True):
    name: str
    filename: str
    line: int


class Thread(msgspec.Struct, frozen=True):
    frames: tuple[Frame, ...]
    """The innermost first."""
    thread_name: str | None = None


class Dump(NamedTuple):
    """The threads of one process, or why they could not be read."""

    process: Process
    threads: tuple[Thread, ...] = ()
    problem: str = ""

    @property
    def main_stack(self) -> tuple[Frame, ...]:
        """Python lists its first thread last, and names it only once `threading` is imported."""
        named = [thread for thread in self.threads if thread.thread_name == "MainThread"]
        return (named or self.threads)[-1].frames if self.threads else ()


def dump(processes: Iterable[Process], seconds: float = SECONDS_FOR_ALL) -> list[Dump]:
    """Read these processes, in this order, without pausing them."""
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(DUMPS_AT_ONCE) as pool:
        return list(pool.map(lambda process: _dump(process, deadline), processes))


def take(roots: Sequence[Process]) -> tuple[str, StackSummary | None]:
    """Return the stacks of a node's processes as text, and a summary if the program's are known."""
    tops = [each for root in roots for each in root.workers() or [root]]
    # Data loaders are many and matter least, so they are read last.
    ordered = [*tops, *(each for top in tops for each in top.family() if each is not top)]
    dumps = {each.process.pid: each for each in dump(p for p in ordered if not p.is_shell)}
    stacks = [stack for top in tops for stack in _outermost_stacks(top, dumps)]
    text = "".join(map(_described, dumps.values())) or "The program has no Python process.\n"
    return text, summarize(stacks) if stacks else None


def summarize(stacks: Sequence[Sequence[Frame]]) -> StackSummary:
    """Sum up a node's main threads. Folders are left out, as nodes may install in other places."""
    places = {tuple((PurePath(f.filename).name, f.name, f.line) for f in each) for each in stacks}
    return StackSummary(
        hashlib.sha256(repr(sorted(places)).encode()).hexdigest()[:16],
        all(WAITING.search(f"{each[0].filename} {each[0].name}") for each in stacks),
    )


def odd_rank(summaries: Sequence[StackSummary | None]) -> int | None:
    """Return the one rank that holds up the others, or None if the stacks do not single one out.

    That is the only rank that does not wait for its peers, or the only one that differs from them.
    """
    known = [each for each in summaries if each]
    if len(known) < max(len(summaries), 2):
        return None
    busy = [rank for rank, each in enumerate(known) if not each.waiting]
    if len(busy) == 1:
        return busy[0]
    usual = Counter(each.digest for each in known).most_common(1)[0][0]
    odd = [rank for rank, each in enumerate(known) if each.digest != usual]
    if len(odd) != 1 or len(known) < 3:
        return None
    # One that waits while all the others are stuck in one place is their victim.
    return None if busy and odd[0] not in busy else odd[0]


def _dump(process: Process, deadline: float) -> Dump:
    if (left := deadline - time.monotonic()) <= 0:
        return Dump(process, problem="There was no time left to read it.")
    ours = Path(sysconfig.get_path("scripts"), "py-spy")
    program = ours if ours.exists() else "py-spy"
    try:
        argv = program, "dump", "--json", "--nonblocking", f"--pid={process.pid}"
        result = command.run(argv, timeout=left, accept=(0, 1))
        if result.returncode:
            said = result.stderr.strip().partition("\n")[0]
            return Dump(process, problem=NO_PERMISSION if "ermission" in result.stderr else said)
        return Dump(process, msgspec.json.decode(result.stdout, type=tuple[Thread, ...]))
    except (NodeAgentError, msgspec.DecodeError) as error:
        return Dump(process, problem=str(error))


def _outermost_stacks(process: Process, dumps: dict[int, Dump]) -> Iterator[tuple[Frame, ...]]:
    """Yield the main stack of the first Python process on each line of descent."""
    if process.pid in dumps and (stack := dumps[process.pid].main_stack):
        yield stack
    else:
        for child in process.children:
            yield from _outermost_stacks(child, dumps)


def _described(each: Dump) -> str:
    lines = [f"Process {each.process.pid} ({each.process.name})"]
    if each.problem:
        lines.append(f"  {each.problem}")
    for thread in reversed(each.threads):
        lines.append(f"  {thread.thread_name or 'Thread'}, innermost call first")
        lines += (f"    {f.name} ({f.filename}:{f.line})" for f in thread.frames)
    return "\n".join(lines) + "\n"
