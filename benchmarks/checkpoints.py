"""Checkpoints between sandboxes, whose stores share one disk, beside `rsync --fsync` to its daemon.

A recovery is the time from the kill of one of two ranks to the program's start on an empty
standby, less the same for an empty file. The pause is the time
to write and mark 256 MiB, with time for the copying in between. Memory is the
peak resident size of the supervisors and copiers. Bytes and connections are those of the busiest
node for one commit of 4 MiB a rank. Times are medians, from a warm page cache.
"""

import re
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks import Result, seconds
from lab.fleet import SCRATCH, Fleet
from lab.network import eventually

ROUNDS = 3
SETTINGS = "[supervisor]\ngather = 0\n"
FILL = {
    "an empty file": "touch x",
    "1 GiB": "head -c 1G /dev/urandom >x",
    "10,000 small files": "head -c 40000K /dev/urandom | split -b 4K -a 4",
}
SAVES = """
import os, pathlib, statistics, time
folder = pathlib.Path(os.getenv("NODEAGENT_RUN_CHECKPOINT_DIR", "/mnt/scratch"))
data, pauses = os.urandom(2**28), []
for n in range(9):
    began = time.perf_counter()
    (folder / f"s{n}").write_bytes(data)
    (folder / f"s{n}.done").touch()
    pauses.append(time.perf_counter() - began)
    time.sleep(3)
    (folder / f"s{n}").unlink()
print("pause", statistics.median(pauses))
"""


def run():
    times = {kind: [recovery(fill) for _ in range(ROUNDS)] for kind, fill in FILL.items()}
    empty, *others = (
        [statistics.median(it) for it in zip(*rows, strict=True)] for rows in times.values()
    )
    for kind, (ours, rsync, _), most in zip([*FILL][1:], others, (1.5, 3), strict=True):
        added = ours - empty[0]
        measured = f"{added:.2f} s; rsync {rsync:.2f} s"
        yield Result(f"what {kind} add to a recovery", measured, f"{most} x", added <= most * rsync)
    peak = max(row[2] for rows in times.values() for row in rows)
    yield Result("the largest process of ours", f"{peak:.0f} MiB", "100 MiB", peak <= 100)
    plain, kept = pause(), pause("--checkpoints")
    yield Result("a save", f"{kept:.3f} s; without {plain:.3f} s", "5%", kept <= 1.05 * plain)
    small, large = traffic(4), traffic(40)
    measured = f"{small[0]:.2f} and {large[0]:.2f} MiB; {small[1]} and {large[1]} connections"
    flat = large[0] <= 1.05 * small[0] and large[1] <= small[1]
    yield Result("a node among 4, and among 40", measured, "no growth", flat)


@contextmanager
def on_disk(*names):
    with tempfile.TemporaryDirectory() as folder, Fleet(folder, settings=SETTINGS) as fleet:
        for name, node in fleet.add(*names).nodes.items():
            node.shell(f"mkdir {folder}/{name}; mount --bind {folder}/{name} {SCRATCH}")
        yield fleet


def recovery(fill):
    script = f"""
        cd $NODEAGENT_RUN_CHECKPOINT_DIR
        if [ $NODEAGENT_RUN_RESUME_FROM ]; then echo 1 $RANK x 0 $(date +%s.%N) >>$0/steps
        elif [ $RANK = 0 ]; then mkdir one; (cd one; {fill}); touch one.done; fi
        sleep inf
    """
    with on_disk(*"abc") as fleet:
        line = "torch", "--size=2", "--checkpoints", "--", "sh", "-c", script, fleet.shared
        fleet.run(*line, on="ab")
        eventually(fleet.committed, 300)
        fleet.run(*line, on="c")
        eventually(lambda: fleet.report().standbys)
        holder, lost = fleet.report().ranks
        fleet.nodes[holder].run("sync")
        began = time.time()
        fleet.signal(lost)
        took = max(step.time for step in fleet.stepped(1, 2)) - began
        time.sleep(5)
        supervisors = [psutil.Process(fleet.supervisors[name].pid) for name in (holder, "c")]
        ours = [each for it in supervisors for each in (it, *it.children())]
        return took, rsync(fleet.nodes[holder], fleet.nodes["c"]), max(map(peak_mib, ours))


def peak_mib(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def rsync(source, target):
    folder = source.shell(f"echo {SCRATCH}/*/*/*/work/one").strip()
    source.write("/run/rsyncd.conf", f"[one]\npath = {folder}\nuid = 0\nreverse lookup = no")
    source.run("rsync", "--daemon", "--config=/run/rsyncd.conf")
    source.run("sync")
    line = "rsync", "-a", "--fsync", f"rsync://{source.address}/one", f"{SCRATCH}/by-rsync"
    return seconds(lambda: target.run(*line))


def pause(*options):
    program = f"[ $RANK != 0 ] || exec python -c '{SAVES}'"
    with on_disk(*"ab") as fleet:
        fleet.run("torch", "--size=2", *options, "--", "sh", "-c", program)
        fleet.exit_codes()
        return float(re.search(r"pause (\S+)", fleet.log("a") + fleet.log("b"))[1])


def traffic(size):
    script = """
        cd $NODEAGENT_RUN_CHECKPOINT_DIR; head -c 4M /dev/urandom >one
        echo 0 $RANK x 0 1 >>$0/steps
        [ $RANK != 0 ] || { read go <$0/go; touch one.done; }; sleep inf
    """
    counters = "chain in { type filter hook input priority 0; tcp sport 29901 counter; "
    counters += "tcp dport 29901 counter; tcp sport 29901 tcp flags syn,ack / syn,ack counter; }"
    with on_disk(*(f"n{number}" for number in range(size))) as fleet:
        fleet.network.hub.run("mkfifo", fleet.shared / "go")
        line = "torch", f"--size={size}", "--checkpoints", "--", "sh", "-c", script, fleet.shared
        fleet.run(*line, env={"NODEAGENT_CHECKPOINTS_LAYOUT": "own"})
        fleet.stepped(0, size)
        for node in fleet.nodes.values():
            node.run("nft", "table inet count { " + counters + "; }")
        (fleet.shared / "go").write_text("\n")
        eventually(fleet.committed, 300)
        tables = (node.shell("nft list ruleset") for node in fleet.nodes.values())
        counts = [list(map(int, re.findall(r"(?:packets|bytes) (\d+)", it))) for it in tables]
    return max(it[1] + it[3] for it in counts) / 2**20, max(it[4] for it in counts)
