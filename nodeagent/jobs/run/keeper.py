"""The program that stands between `nodeagent run` and the processes of one attempt.

It adopts their orphans, so none gets away by a new session or a double fork, and it lives for as
long as any of them does. It kills them all when its socket to the supervisor ends, which is both
the order to kill and what the supervisor's death looks like.

It is started as a file and uses little of the standard library, to be small and quick.
"""

import ctypes
import marshal
import os
import select
import signal
import sys

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_PTRACER = 0x59616D61

ProcessSpec = tuple[dict[str, str], list[int]]
"""Its environment, and the CPUs to keep it on, if any."""


def adopt_orphans() -> None:
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def children_by_parent() -> dict[int, list[int]]:
    """Return the children of each process."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    return children


def kill_children(spared: frozenset[int] = frozenset()) -> None:
    """Kill this process's descendants. What they fork meanwhile is adopted, and found next."""
    while children := set((known := children_by_parent()).get(os.getpid(), ())) - spared:
        for pid in _with_descendants(children, known):
            send(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def _keep(channel: int, wakeups: int, running: dict[int, int]) -> None:
    """Reap until no process is left, and report the first failure, or that all went well."""
    reported = False
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not pid:
            if channel in select.select([channel, wakeups], [], [])[0]:
                raise EOFError
            os.read(wakeups, 4096)
        elif (index := running.pop(pid, None)) is None:
            continue  # An orphan.
        elif not reported and (status or not running):
            reported = True
            os.write(channel, f"{index} {os.waitstatus_to_exitcode(status)}\n".encode())


def _start(argv: list[str], environment: dict[str, str], cpus: list[int]) -> int:
    supervisor = os.getppid()
    if pid := os.fork():
        return pid
    code = 126
    try:
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        # Yama lets only ancestors read a process, and py-spy is the supervisor's child.
        _prctl(PR_SET_PTRACER, supervisor, check=False)
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if cpus:
            os.sched_setaffinity(0, cpus)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvpe(argv[0], argv, environment)
    except OSError as error:
        code = 127 if isinstance(error, FileNotFoundError) else code
        os.write(2, os.fsencode(f"error: cannot run {argv[0]}: {error.strerror}\n"))
    finally:
        os._exit(code)


def _with_descendants(pids: set[int], children: dict[int, list[int]]) -> set[int]:
    found: set[int] = set()
    while pids:
        found |= pids
        pids = {child for pid in pids for child in children.get(pid, ())} - found
    return found


def send(pid: int, number: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass


def _prctl(option: int, value: int, *, check: bool = True) -> None:
    arguments = map(ctypes.c_ulong, (value, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(option, *arguments) and check:
        raise OSError(ctypes.get_errno(), "prctl failed")


def _main(channel: int, stdout: int, stderr: int, *locks: int) -> None:
    # A shutdown or a scheduler may signal every process, and this one must outlast the others.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for inherited in {channel, stdout, stderr, *locks} - {1, 2}:
        os.set_inheritable(inherited, False)
    wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    adopt_orphans()
    try:
        argv, processes = marshal.loads(sys.stdin.buffer.read())
        _keep(channel, wakeups, {_start(argv, *each): n for n, each in enumerate(processes)})
    except (EOFError, ConnectionError):  # The order to kill, or the supervisor's death.
        kill_children()


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
