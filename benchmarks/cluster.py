"""The registry at scale, through the product's own code, against one real etcd on loopback.

Each simulated node is a thread with its own settings and connection, and advertises 8 GPUs. The
threads are spread over one process for each core, and share those cores with etcd, which writes
to disk as usual. Requests and bytes are counted by etcd. The baseline lists the taken indices and
then claims the lowest free one by compare-and-swap, through the same client. Recovery is timed on
a real `serve`, whose packets are dropped until its lease lapses; that part needs root.
The release's figures come from the same program, on its code and an etcd of its own. In both,
`registry.timeout` is 120 s, since the nodes must share a few cores. The joins of 1,000 are the
median of five, taken in turns with the release.
"""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import Result, seconds
from benchmarks.programs.crowd import BASELINE_SECONDS, BEATS
from lab.crowd import command, crowd, fresh_etcd
from lab.etcd import Etcd
from lab.members import settings_for
from lab.network import Network, entered, eventually
from nodeagent.registry.connect import open_registry
from nodeagent.registry.wait import wait_for

RECOVERY_TTL = 5
TURNS = 5
# The replies to a beat carry about ten revisions, and a larger number takes more bytes.
REVISION_BYTES = 30


def run():
    with fresh_etcd() as etcd:
        crowd(etcd, "up", range(1000))
        yield server_def(etcd)
        yield change_latency(etcd)
    yield stampede("up")
    yield stampede("serve")
    with fresh_etcd() as etcd:
        yield baseline(etcd)
    with fresh_etcd() as etcd:
        yield from ten_thousand(etcd)
    yield recovery()


def is_dense(etcd, count):
    with open_registry(settings_for(etcd.url)) as registry:
        return [member.task for member in registry.membership().members] == list(range(count))


def stampede(act):
    costs, dense = {False: [], True: []}, True
    for released in [False, True] * TURNS:
        with fresh_etcd() as etcd:
            costs[released].append(crowd(etcd, act, range(1000), released=released))
            dense &= is_dense(etcd, 1000)
    now, old = (sorted(each)[TURNS // 2] for each in costs.values())
    return Result(
        f"1,000 nodes at once, as `{act}` joins",
        f"{now.seconds:.2f} s, {now.requests / 1000:.2f} requests a node, "
        f"{'dense' if dense else 'NOT DENSE'}; "
        f"the release: {old.seconds:.2f} s, {old.requests / 1000:.2f}",
        "no worse than the release, give or take 10%",
        dense and now.seconds <= old.seconds * 1.1 and now.requests <= old.requests * 1.1,
    )


def baseline(etcd):
    requests = crowd(etcd, "claim_lowest_free", range(1000)).requests / 1000
    placed = etcd.call("kv/range", key=b"plain/", range_end=b"plain0", count_only=True)["count"]
    return Result(
        "baseline: 1,000 at once by lowest-free compare-and-swap",
        f"{placed} placed in {BASELINE_SECONDS} s, {requests:.1f} requests a node",
    )


def server_def(etcd):
    def median(*arguments):
        argv = [sys.executable, "-m", "nodeagent", "server-def", *arguments]
        runs = (
            seconds(lambda: subprocess.run(argv, check=True, capture_output=True)) for _ in range(5)
        )
        return statistics.median(runs)

    start_up = median("--num-tasks=1")
    beyond = median(f"--registry={etcd.url}", "--node=node0") - start_up
    return Result(
        "`server-def` for 1,000 nodes of 8 GPUs",
        f"{beyond:.2f} s beyond the {start_up:.2f} s that it takes for one task and no registry",
        "0.5 s",
        beyond <= 0.5,
    )


def change_latency(etcd):
    settings = settings_for(etcd.url)
    delays = []
    with open_registry(settings) as operator, open_registry(settings) as waiter:
        for _ in range(10):
            operator.drain("node0", "benchmark", "ops")
            waiting = threading.Event()
            with ThreadPoolExecutor(1) as thread:
                done = thread.submit(
                    wait_for, waiter, {"worker": 1000}, 60, lambda _, e=waiting: e.set()
                )
                waiting.wait(60)
                time.sleep(0.2)
                started = time.perf_counter()
                operator.drain("node0", None, "ops")
                done.result()
                delays.append(time.perf_counter() - started)
    return Result(
        "an undrain reaches a node that waits for 1,000",
        f"median {statistics.median(delays):.3f} s, worst of 10 {max(delays):.3f} s",
        "0.5 s",
        max(delays) <= 0.5,
    )


def ten_thousand(etcd):
    alone = crowd(etcd, "beat", range(1))
    thousands = [
        crowd(etcd, "up", range(max(n, 1), n + 1000), at_once=200) for n in range(0, 10_000, 1000)
    ]
    crowded = crowd(etcd, "beat", range(1))
    memory = etcd.metric("process_resident_memory_bytes") / 2**20
    first, last = thousands[0], thousands[-1]
    dense = is_dense(etcd, 10_000)
    yield Result(
        "10,000 nodes, 200 at a time",
        f"{sum(cost.seconds for cost in thousands):.1f} s, {'dense' if dense else 'NOT DENSE'}; "
        f"the first thousand {first.seconds:.1f} s "
        f"and {first.requests / 1000:.2f} requests a node, "
        f"the last {last.seconds:.1f} s and {last.requests / 1000:.2f}; "
        f"etcd holds {memory:.0f} MiB",
        "requests a node stay constant",
        dense and last.requests <= first.requests * 1.05,
    )
    yield Result(
        "one heartbeat, alone and among 10,000",
        " and ".join(
            f"{cost.requests / BEATS:g} requests answered with {cost.sent / BEATS:.0f} bytes"
            for cost in (alone, crowded)
        ),
        "does not grow",
        crowded.requests <= alone.requests and crowded.sent <= alone.sent + BEATS * REVISION_BYTES,
    )
    table, document = (command(etcd, "nodes", *flags).cpu for flags in ([], ["--json"]))
    yield Result(
        "`nodes` for 10,000 members",
        f"{table:.2f} s of CPU, and {document:.2f} s with --json; "
        f"the release: {command(etcd, 'nodes', released=True).cpu:.2f} s",
        "2 s",
        max(table, document) <= 2,
    )
    diff = command(etcd, "nodes", "--diff").cpu
    yield Result("`nodes --diff` for them", f"{diff:.2f} s of CPU", "3 s", diff <= 3)


def recovery():
    with (
        tempfile.TemporaryDirectory() as folder,
        Network(folder) as network,
        Etcd(Path(folder, "etcd"), network.hub) as etcd,
        entered(network.hub),
        open_registry(settings_for(etcd.url)) as registry,
    ):

        def until(*states):
            eventually(lambda: tuple(m.state for m in registry.membership().members) == states)

        node = network.add_node("node")
        serve = ["nodeagent", "serve", f"--registry={etcd.url}", f"--ttl={RECOVERY_TTL}"]
        node.start(*serve, stderr=subprocess.DEVNULL)
        until("up")
        delays = []
        for longer in (0, 3, 7):
            network.cut(node)
            until("down")
            time.sleep(longer)
            network.reconnect(node)
            delays.append(seconds(lambda: until("up")))
    return Result(
        "`serve` is up again after a partition",
        f"worst of 3 {max(delays):.2f} s",
        f"one TTL, {RECOVERY_TTL} s",
        max(delays) <= RECOVERY_TTL,
    )
