"""Many supervisors of a trivial command, with default settings, around one real etcd.

Each is a real `nodeagent run` with a node name of its own. They share one network namespace, whose
interfaces count their traffic, and the machine's cores. A restart is agreed when the run's document
names the next attempt; the time until the last command has started again is given too. The busy
loops run for SATURATED_SECONDS, by default 20, and the large run has RANKS, by default 200.
"""

import contextlib
import os
import subprocess
import tempfile
import time

import psutil

from benchmarks import Result
from lab.fleet import Fleet
from lab.members import EIGHT_GPUS
from lab.network import eventually

SMALL, LARGE = 10, int(os.environ.get("RANKS", 200))
STEADY_SECONDS = 10
SATURATED_SECONDS = float(os.environ.get("SATURATED_SECONDS", 20))
CORES = len(os.sched_getaffinity(0))
COMMAND = 'echo "$NODEAGENT_RUN_ATTEMPT $RANK $NODEAGENT_RUN_NODE 0 0" >>"$0"; exec sleep inf'
MIB = 2**20


def run():
    with supervised(SMALL) as (fleet, _):
        small, few = traffic(fleet, SMALL), connections(fleet, SMALL)
        yield saturated(fleet)
    with supervised(LARGE) as (fleet, supervisors):
        large = traffic(fleet, LARGE)
        measured = f"{small:,.0f} bytes a second among {SMALL}, and {large:,.0f} among {LARGE}"
        yield Result("a node's steady traffic", measured, "does not grow", large <= small * 1.1)
        many = connections(fleet, LARGE)
        yield Result(
            "its connections", f"{few:.1f} and {many:.1f}", "do not grow", many <= few * 1.1
        )

        def crash(supervisor):
            supervisor.children(recursive=True)[-1].kill()

        for fault, strike in ("a crash", crash), ("SIGTERM", psutil.Process.terminate):
            yield restart(fleet, supervisors, fault, strike)
        alive = [each for each in supervisors.values() if each.children()]
        most = max(each.memory_info().rss for each in alive) / MIB
        keeper = alive[0].children()[0].memory_full_info()
        measured = (
            f"at most {most:.1f} MiB; its keeper {keeper.rss / MIB:.1f}, "
            f"of which {keeper.uss / MIB:.1f} are not shared"
        )
        yield Result(f"a supervisor's memory, among {LARGE}", measured, "55 MiB", most <= 55)


@contextlib.contextmanager
def supervised(size):
    """With one standby. They start a few at a time, as they would have a machine each."""
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        host = fleet.add("host", advertisement=None).nodes["host"]
        supervisors = {}
        for number in range(size + 1):
            name = f"node-{number:03}"
            with fleet.registry() as registry:
                fleet.cluster.join(name, EIGHT_GPUS, address=f"{host.address}:{3000 + number}")
                line = "torch", f"--size={size}", f"--node={name}", "--", "sh", "-c", COMMAND
                port = {"NODEAGENT_SUPERVISOR_PEER_PORT": str(10_000 + number)}
                fleet.run(*line, fleet.shared / "steps", env=port)
                supervisors[name] = psutil.Process(fleet.supervisors["host"].pid)
                if number % CORES == 0:
                    runs = registry.runs()
                    eventually(lambda r=runs, n=name: next(r.follow_participants("default", n, 0)))
        eventually(lambda: started(fleet, fleet.report().attempt) == size, 300)
        time.sleep(3)
        yield fleet, supervisors


def started(fleet, attempt):
    return sum(step.attempt == attempt for step in fleet.steps())


def traffic(fleet, size):
    def counted():
        table = fleet.nodes["host"].shell("cat /proc/net/dev").splitlines()[2:]
        return sum(int(row.split()[1]) + int(row.split()[9]) for row in table), time.monotonic()

    before, began = counted()
    time.sleep(STEADY_SECONDS)
    after, ended = counted()
    return (after - before) / (ended - began) / (size + 1)


def connections(fleet, size):
    return len(fleet.nodes["host"].shell("ss -Htn state established").splitlines()) / (size + 1)


def restart(fleet, supervisors, fault, strike):
    before = fleet.report()
    with fleet.registry() as registry:
        changes = registry.runs().follow("default", time.monotonic() + 300)
        next(changes)
        victim, began = supervisors[before.ranks[LARGE // 2]], time.monotonic()
        strike(victim)
        next(stored for stored in changes if stored.run.attempt > before.attempt)
    agreed = time.monotonic() - began
    eventually(lambda: started(fleet, fleet.report().attempt) == LARGE, 300)
    whole = time.monotonic() - began
    time.sleep(3)
    measured = f"agreed in {agreed:.1f} s, and all started in {whole:.1f} s"
    if extra := fleet.report().attempt - before.attempt - 1:
        measured += f", with {extra} needless restarts"
    return Result(f"{fault} among {LARGE}", measured, "agreed in 5 s", agreed <= 5 and not extra)


def saturated(fleet):
    loop = "timeout", str(SATURATED_SECONDS), "sh", "-c", "while :; do :; done"
    for process in [subprocess.Popen(loop) for _ in range(2 * CORES)]:
        process.wait()
    restarts = len(fleet.report().incidents)
    work = f"{SATURATED_SECONDS:g} s beside two busy loops for each core"
    return Result(work, f"{restarts} restarts", "none", not restarts)
