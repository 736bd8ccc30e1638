"""What a large cluster costs etcd and an operator, beside the last release.

The nodes are simulated as in cluster.py, with a TTL so long that they need not beat. Where a
command only reads, both releases read the same etcd, which this one filled. Bytes are those that
etcd counts as sent; its JSON gateway makes them a third to twice as many again on the wire.
"""

import re
from pathlib import Path

from benchmarks import Result
from benchmarks.programs.crowd import BEATS
from lab.crowd import command, crowd, fresh_etcd
from lab.members import settings_for
from lab.network import eventually
from nodeagent.registry.connect import open_registry

BOTH = (False, True)


def run():
    yield join_and_wait()
    yield from growth()
    yield from lapsed()


def join_and_wait():
    with fresh_etcd() as etcd:
        cost = crowd(etcd, "serve_and_wait", range(1000), job_size=1000)
        status = Path(f"/proc/{etcd.process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
    return Result(
        "1,000 nodes of 8 GPUs join at once, and each waits for all",
        f"{cost.sent / 1e6:.0f} MB from etcd, which peaks at {peak:.0f} MiB, "
        f"in {cost.seconds:.0f} s",
        "200 MB, 512 MiB",
        cost.sent <= 200e6 and peak < 512,
    )


def growth():
    def measure(first, size):
        crowd(etcd, "serve", range(first, size))
        env = ("env", "torch", f"--wait=worker={size}", "--node=node0")
        waits = [command(etcd, *env, released=released).sent for released in BOTH]
        crowd(etcd, "stop", range(size - 1, size))
        spare = {"nodes": range(9999, 10_000), "job_size": size}
        beats = [crowd(etcd, "beat", **spare, released=released).sent for released in BOTH]
        crowd(etcd, "serve", range(size - 1, size))
        return waits, [sent / BEATS for sent in beats]

    with fresh_etcd() as etcd:
        (small_waits, small_beats), (waits, beats) = measure(0, 100), measure(100, 1000)
    now, old = ((large - small) / 900 for large, small in zip(waits, small_waits, strict=True))
    yield Result(
        "what one more member adds to `env torch --wait`",
        f"{now:.0f} bytes; the release: {old:.0f}",
        "200 bytes",
        now <= 200,
    )
    yield Result(
        "a spare's beat while one of 100 members is down, and one of 1,000",
        f"{small_beats[0]:.0f} and {beats[0]:.0f} bytes; "
        f"the release: {small_beats[1]:.0f} and {beats[1]:.0f}",
        "does not grow",
        beats[0] <= small_beats[0] * 1.05,
    )


def lapsed():
    with fresh_etcd() as etcd, open_registry(settings_for(etcd.url)) as registry:
        crowd(etcd, "serve", range(1000), at_once=20, ttl=5)
        eventually(lambda: registry.census()[:2] == (1000, 0))
        now, old = (command(etcd, "nodes", released=released) for released in BOTH)
        yield Result(
            "`nodes` with 1,000 lapsed members",
            f"{now.seconds:.2f} s, {now.requests:.0f} requests; "
            f"the release: {old.seconds:.2f} s, {old.requests:.0f}",
            "2 s",
            now.seconds <= 2,
        )
        took = command(etcd, "evict", *(f"node{number}" for number in range(50))).seconds
        assert registry.census().members == 950
        yield Result("evicting 50 of them", f"{took:.2f} s", "2 s", took <= 2)
