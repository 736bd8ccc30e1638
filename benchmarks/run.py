"""`nodeagent run` with default settings, beside a cold start and beside torchrun's defaults.

Three ranks of a tiny Gloo job and one standby run in network namespaces, each with `serve` and a
made-up GPU, around a real etcd. A time runs from the fault until every rank has taken a step in a
new process. A killed node loses all the processes of its job at once, and a silent one has its
packets dropped first. The cold start is the median of three, with the ranks started by hand.
torchrun meets at a c10d store on a machine that lives. The printing program writes 500 kB every
10 ms, with `run`'s output going to a file, beside the same straight into a file.
"""

import re
import statistics
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

from benchmarks import Result
from lab.daemon import Served
from lab.fleet import Fleet
from lab.machines import Machine
from lab.network import eventually

SIZE = 3
NODES = "abcd"
ALLOWANCE = 1.5
GLOO = {"GLOO_SOCKET_IFNAME": "eth0"}
STORE_PORT = 29400
# Nothing shows when a torchrun agent has loaded and is waiting.
SECONDS_FOR_AN_AGENT = 6

# In place of the attempt, which torchrun does not know, it records when it was started.
PROGRAM = """
import itertools, os, pathlib, sys, time
born, folder, node = int(time.time() * 1000), pathlib.Path(sys.argv[1]), os.uname().nodename
import torch.distributed
torch.distributed.init_process_group("gloo")
for step in itertools.count():
    torch.distributed.all_reduce(torch.ones(8))
    with open(folder / "steps", "a") as log:
        print(born, os.environ["RANK"], node, step, time.time(), file=log)
    if (crash := folder / f"crash-{node}").exists():
        crash.unlink()
        os._exit(7)
    time.sleep(0.05)
"""
PRINTER = """
import sys, time
began = time.perf_counter()
for _ in range(500):
    for _ in range(100):
        print("x" * 4999)
    time.sleep(0.01)
print("took", time.perf_counter() - began, file=sys.stderr)
"""
STORE = f"""
import signal, torch.distributed
store = torch.distributed.TCPStore("localhost", {STORE_PORT}, None, True, wait_for_workers=False)
print(flush=True)
signal.pause()
"""


def run():
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        program = Path(folder, "program.py")
        program.write_text(PROGRAM)
        fleet.add(*NODES, advertisement=None)
        cold = statistics.median(cold_start(fleet, program, 2222 + n) for n in range(3))
        yield Result("a cold start of three ranks", f"{cold:.1f} s")
        theirs = dict(under_torchrun(fleet, program))
        for fault, took in under_run(fleet, program):
            if fault in theirs:
                measured = f"{took:.1f} s; torchrun {theirs[fault]:.1f} s"
                yield Result(fault, measured, "no slower", took <= theirs[fault])
            else:
                target = f"a cold start plus {ALLOWANCE} s"
                yield Result(fault, f"{took:.1f} s", target, took <= cold + ALLOWANCE)
        yield printing(fleet)


def printing(fleet):
    node = fleet.nodes["b"]
    node.nodeagent("clear-faults")
    line = f"python -c '{PRINTER}' 2>&1 >{fleet.folder}/printed"
    plain, took = (
        float(re.search(r"took (\S+)", node.shell(f"{launcher} {line}"))[1])
        for launcher in ("", "nodeagent run torch --size=1 --name=printing --")
    )
    measured = f"{took:.2f} s; by itself {plain:.2f} s"
    return Result("a program that prints 50 MB/s", measured, "10%", took < 1.1 * plain)


def recovery(fleet, began):
    """The seconds until every rank has stepped in a process that is younger, and their nodes."""

    def firsts():
        found = {s.rank: s for s in fleet.steps()[::-1] if s.attempt / 1000 >= began - 0.001}
        time.sleep(0.2)
        return len(found) == SIZE and [found[rank] for rank in range(SIZE)]

    steps = eventually(firsts, 180)
    return max(step.time for step in steps) - began, [step.node for step in steps]


def cold_start(fleet, program, port):
    began = time.time()
    meeting = {"MASTER_ADDR": fleet.nodes["a"].address, "MASTER_PORT": str(port)}
    for rank, name in enumerate(NODES[:SIZE]):
        place = {"RANK": str(rank), "WORLD_SIZE": str(SIZE)}
        fleet.start("python", program, fleet.shared, on=[name], env=GLOO | meeting | place)
    took, names = recovery(fleet, began)
    for name in names:
        fleet.signal(name)
    return took


def losses(fleet):
    def silence(name):
        fleet.network.cut(fleet.nodes[name])
        fleet.signal(name)

    yield "a worker is killed", 1, fleet.signal
    yield "rank 0 is killed", 0, fleet.signal
    yield "a node falls silent", 1, silence


def timed(fleet, began, faults, repair):
    _, ranks = recovery(fleet, began)
    victim = None
    for fault, rank, strike in faults:
        if victim:
            fleet.network.reconnect(fleet.nodes[victim])
            if fleet.supervisors[victim].poll() is not None:
                fleet.start_again(victim)
        repair(victim)
        victim, began = ranks[rank], time.time()
        strike(victim)
        took, ranks = recovery(fleet, began)
        yield fault, took
    fleet.network.reconnect(fleet.nodes[victim])
    for name in NODES:
        fleet.signal(name)


def under_torchrun(fleet, program):
    hub = fleet.network.hub
    store = hub.start("python", "-c", STORE, stdout=PIPE)
    store.stdout.readline()
    began = time.time()
    for name, node in fleet.nodes.items():
        fleet.start(
            *("torchrun", f"--nnodes={SIZE}", "--max-restarts=9", f"--local-addr={node.address}"),
            *("--rdzv-backend=c10d", f"--rdzv-endpoint={hub.address}:{STORE_PORT}", "--rdzv-id=1"),
            "--rdzv-conf=is_host=0",
            *(program, fleet.shared),
            on=[name],
            env=GLOO | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        )
    yield from timed(
        fleet, began, [*losses(fleet)][-1:], lambda _: time.sleep(SECONDS_FOR_AN_AGENT)
    )
    store.kill()


def under_run(fleet, program):
    gpus = {}
    for name, node in fleet.nodes.items():
        machine = Machine(fleet.folder / f"machine-{name}")
        [gpus[name]] = machine.add_nvidia_gpus(1)
        machine.install(node)
        Served(node)

    def drain(name, reason="a benchmark"):
        with fleet.registry() as registry:
            registry.drain(name, reason, "benchmark")

    def repair(victim):
        if victim:
            drain(victim, None)
        eventually(lambda: (report := fleet.report()).standbys and not report.unfit)
        time.sleep(1)

    faults = [
        *losses(fleet),
        ("a drain", 1, drain),
        ("SIGTERM", 0, lambda name: fleet.supervisors[name].terminate()),
        ("a crash", 1, lambda name: (fleet.shared / f"crash-{name}").touch()),
        ("a fatal Xid", 2, lambda name: gpus[name].log_xid(79)),
    ]
    began = time.time()
    fleet.run("torch", f"--size={SIZE}", "--", "python", program, fleet.shared)
    yield from timed(fleet, began, faults, repair)
