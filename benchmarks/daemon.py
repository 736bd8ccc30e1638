"""What `serve` and `check` cost, in a sandbox with the NVML double and a real etcd on loopback.

The large machine has 8 GPUs, 8 InfiniBand ports with all their counters, and 8 SSDs. Its sysfs
is plain files, so the time that a real adapter's firmware takes to answer is not measured.
Idle: daemons of several kinds run side by side for a minute after they settle. Memory is the
resident set of the daemon, and beside it the private memory of its NVML listener if it has one;
CPU counts both. The baseline is Python with the four libraries imported.
The kernel sends block events to every sandbox, so let nothing else use loop devices meanwhile.
Latency: from causing a change until a watch on etcd shows it, rescan included. The pause
before it differs in each round, so that changes do not fall in step with a periodic check.
Events: the kernel announces them on the sandbox's own network, and the daemon's metrics count
the rescans. For memory they come in 20 bursts, each followed by a rescan and a scrape.
`check`: the median of nine runs, less that of the baseline, taken in turns.
"""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks import BARE_START_UP, Result, seconds
from lab.daemon import METRICS, Served, uevents
from lab.etcd import Etcd
from lab.kubernetes import Kubernetes
from lab.machines import Machine
from lab.network import entered, eventually
from lab.sandbox import MIB, Sandbox
from nodeagent import config
from nodeagent.health.checks.rdma_errors import VERBS_RULES
from nodeagent.registry.connect import open_registry

IDLE_SECONDS = 60
SETTLE_SECONDS = 5
ROUNDS = 8
LARGE = "8 GPUs, 8 ports, 8 SSDs, etcd and metrics"


def run():
    with tempfile.TemporaryDirectory(prefix="nodeagent-") as name, ExitStack() as stack:
        folder = Path(name)
        bare = stack.enter_context(Sandbox(folder / "bare"))
        node = stack.enter_context(Sandbox(folder / "node"))
        node.add_google_ssds(8)
        node.nodeagent("mount-ssds")
        machine = Machine(folder / "machine")
        gpus = machine.add_nvidia_gpus(8)
        ports = [add_port(machine, number) for number in range(8)]
        machine.install(node)
        etcd = stack.enter_context(Etcd(folder / "etcd", node, host="127.0.0.1"))

        yield from check(node)
        yield from idle(bare, node, etcd)
        daemon = Served(node, "--registry", etcd.url, "--cluster", "busy", "--metrics", METRICS)
        yield from bursts(daemon)
        yield from growth(daemon)
        yield from latencies(node, etcd, gpus, ports)


def add_port(machine, number):
    machine.add_rdma_port(f"mlx5_{number}", f"0000:{0x20 + number:02x}:00.0")
    port = machine.root / f"sys/class/infiniband/mlx5_{number}/ports/1"
    for path in "counters/link_downed", *(rule.path for rule in VERBS_RULES):
        machine.write((port / path).parent, **{Path(path).name: 0})
    return port


def check(node):
    turns = [
        (seconds(lambda: node.nodeagent("check")), seconds(lambda: node.run(*BARE_START_UP)))
        for _ in range(9)
    ]
    whole, bare = map(statistics.median, zip(*turns, strict=True))
    measured = f"{whole - bare:.2f} s, of {whole:.2f} s"
    yield Result("`check` beyond start-up", measured, "0.3 s", whole - bare <= 0.3)


def idle(bare, node, etcd):
    baseline = bare.start(*BARE_START_UP[:-1], f"{BARE_START_UP[-1]}, signal; signal.pause()")
    api = Kubernetes(bare)
    api.create_node("published")
    publishing = {
        "NODEAGENT_PUBLISH_TARGETS": "kubernetes",
        "NODEAGENT_PUBLISH_KUBECONFIG": str(api.kubeconfig()),
    }
    daemons = {
        "default settings": Served(bare),
        LARGE: Served(node, "--registry", etcd.url, "--metrics", METRICS),
        "metrics and the Kubernetes publisher": Served(
            bare, "--node", "published", "--metrics", METRICS, env=publishing
        ),
    }
    time.sleep(SETTLE_SECONDS)
    before = {kind: cpu_seconds(daemon) for kind, daemon in daemons.items()}
    time.sleep(IDLE_SECONDS)
    shares = {kind: (cpu_seconds(it) - before[kind]) / IDLE_SECONDS for kind, it in daemons.items()}

    yield Result("memory of Python and the four libraries", f"{resident(baseline):.1f} MiB")
    for kind, daemon in daemons.items():
        own = resident(daemon.process)
        children = sum(child.memory_full_info().uss for child in family(daemon)[1:]) / MIB
        measured = f"{own:.1f} MiB" + (f" + {children:.1f} MiB listener" if children else "")
        mib, share = (50, 0.003) if kind == LARGE else (50, 0.002)
        yield Result(f"idle memory, {kind}", measured, f"{mib} MiB", own + children <= mib)
        used = shares[kind]
        yield Result(f"idle CPU, {kind}", f"{used:.2%}", f"{share:.1%}", used <= share)
        daemon.stop()
    bare.reboot()  # So that kube-apiserver takes no CPU from what follows.


def bursts(daemon):
    for manner, pause in (("at once", 0), ("over about 2 s", 0.002)):
        before = scans(daemon)
        send(daemon, 1000, pause)
        time.sleep(SETTLE_SECONDS)
        count = scans(daemon) - before
        yield Result(f"rescans for 1,000 events {manner}", f"{count:g}", "1 to 5", 1 <= count <= 5)


def growth(daemon):
    sizes = []
    for _ in range(1 + 20):
        before = scans(daemon)
        send(daemon, 500, 0.0002)
        daemon.until(lambda before=before: scans(daemon) > before)
        sizes.append(resident(daemon.process))
    measured = f"{sizes[0]:.1f} MiB, then {sizes[10]:.1f} halfway, then {sizes[-1]:.1f}"
    yield Result("memory over 10,000 events", measured, "within 1 MiB", sizes[-1] - sizes[0] <= 1)


def latencies(node, etcd, gpus, ports):
    machine, spare = gpus[0].machine, iter(gpus)
    addresses = (f"0000:{bus:02x}:00.0" for bus in range(0x40, 0x80))
    states = iter(["ro", "rw"] * ROUNDS)
    flags = {"registry.url": etcd.url, "registry.cluster": "busy"}
    with (
        uevents(node) as announce,
        entered(node),
        open_registry(config.load(Path("/dev/null"), flags, {}).settings) as registry,
    ):

        def plug():
            spares.append(machine.add_nvidia_gpu(next(addresses)))
            announce("add", "pci")

        spares = []
        lost_port = "a port that goes down"
        changes = {
            lost_port: lambda: machine.write(ports.pop(), state="1: DOWN"),
            "a new GPU": plug,
            "an Xid in the kernel log": lambda: next(spare).log_xid(79),
            "a GPU that NVML finds lost": lambda: spares.pop().fall_off_the_bus(),
            "an SSD turning read-only or back": lambda: node.run(
                "mount", "-o", f"remount,{next(states)}", "/mnt/disks/ssd0"
            ),
        }
        for name, change in changes.items():
            times = [until_registered(registry, change, 1 + n / ROUNDS) for n in range(ROUNDS)]
            measured = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s"
            most = 5 if name == lost_port else 1
            yield Result(f"{name} is in the registry", measured, f"{most} s", max(times) <= most)
        yield after_a_flood(registry, machine.add_nvidia_gpu(next(addresses)), announce)


def after_a_flood(registry, gpu, announce):
    until_registered(registry, lambda: announce("add", "pci"), 1)
    for xid in range(1000, 2000):
        gpu.log_xid(xid)
    began = time.perf_counter()
    gpu.log_xid(79)
    eventually(lambda: gpu.address in registry.membership().members[0].advertisement.withdrawn)
    took = time.perf_counter() - began
    return Result("a fatal Xid after 1,000 mild ones", f"{took:.2f} s", "1 s", took <= 1)


def until_registered(registry, change, pause):
    time.sleep(pause)
    memberships = registry.follow(time.monotonic() + 60)
    next(memberships)
    began = time.perf_counter()
    change()
    next(memberships)
    took = time.perf_counter() - began
    memberships.close()
    return took


def send(daemon, count, pause):
    with uevents(daemon.sandbox) as announce:
        for _ in range(count):
            announce("change", "pci")
            time.sleep(pause)


def scans(daemon):
    return daemon.metric("part_runs_total", part="accelerators")


def family(daemon):
    process = psutil.Process(daemon.process.pid)
    return [process, *process.children()]


def cpu_seconds(daemon):
    return sum(sum(process.cpu_times()[:4]) for process in family(daemon))


def resident(process):
    return psutil.Process(process.pid).memory_info().rss / MIB
