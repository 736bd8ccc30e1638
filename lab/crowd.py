"""Runs benchmarks/programs/crowd.py and commands against an etcd, and says what they cost."""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from lab import release
from lab.etcd import Etcd
from lab.sandbox import CHECKOUT

PROCESSES = min(len(os.sched_getaffinity(0)), 4)
PROGRAM = CHECKOUT / "benchmarks/programs/crowd.py"
COUNTERS = ("grpc_server_started_total", "etcd_network_client_grpc_sent_bytes_total")


class Cost(NamedTuple):
    seconds: float
    cpu: float
    """Of the child processes that ended meanwhile."""
    requests: float
    sent: float
    """Bytes from etcd, before its gateway turns them into JSON."""


@contextlib.contextmanager
def fresh_etcd():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder, Etcd(Path(folder, "etcd")) as etcd:
        yield etcd


def cost(etcd, work):
    def clocks():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    counted = [*map(etcd.metric, COUNTERS)]
    before = *clocks(), *counted
    work()
    after = *clocks(), *map(etcd.metric, COUNTERS)
    return Cost(*(end - start for end, start in zip(after, before, strict=True)))


def crowd(etcd, act, nodes, *, at_once=1000, job_size=0, ttl=600, released=False):
    def release_them():
        for process in processes:
            process.stdin.close()
        assert all(process.stdout.readline() == "done\n" for process in processes)

    with contextlib.ExitStack() as stack:
        processes = []
        for share in filter(None, (nodes[n::PROCESSES] for n in range(PROCESSES))):
            numbers = share.start, share.stop, share.step, at_once // PROCESSES, job_size, ttl
            argv = [sys.executable, "-P", PROGRAM, etcd.url, act, *map(str, numbers)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(argv, env=_environment(released), **pipes)
            processes.append(stack.enter_context(process))
        assert all(process.stdout.readline() == "ready\n" for process in processes)
        return cost(etcd, release_them)


def command(etcd, *arguments, released=False):
    argv = [sys.executable, "-P", "-m", "nodeagent", *arguments, f"--registry={etcd.url}"]
    environment = _environment(released)
    return cost(
        etcd, lambda: subprocess.run(argv, env=environment, check=True, capture_output=True)
    )


def _environment(released):
    return os.environ | {
        "PYTHONPATH": str(release.checkout(release.LAST) if released else CHECKOUT)
    }
