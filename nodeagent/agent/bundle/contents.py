"""What goes into a bundle. Each part is fetched by itself, so one that fails costs no other."""

import platform
import stat
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from nodeagent import command, config, state
from nodeagent.errors import NodeAgentError
from nodeagent.hardware import facts
from nodeagent.hardware.kernel_log import KernelLog
from nodeagent.hardware.source import LiveSource
from nodeagent.model.accelerator import Inventory
from nodeagent.registry.identity import node_name
from nodeagent.settings.accelerators import pci_address
from nodeagent.version import __version__

CHECK, SCAN = "check.json", "scan.json"
# Only the hardware's messages. Others, such as the kernel's command line, can hold secrets.
KERNEL_MESSAGES = (
    "NVRM|nvidia|SXid|amdgpu|kfd|neuron|NEURON|habanalabs|i915|mlx[45]_|efa |infiniband|nvme|"
    "EXT4-fs|XFS|md/raid|I/O error|AER|pcieport|EDAC|mce:|Hardware Error"
)
# Not nodeagent-check.service, whose log has what the operator's checks printed for root alone.
UNITS = ("nodeagent.service", "nodeagent-ssds.service", "nodeagent-late-ssd@*")
MOST_LINES = 5000
SECONDS_FOR_A_PART = 60
REGISTRY_TIMEOUT = 3
SERIAL_FILES = (
    "/sys/class/dmi/id/*_serial",
    "/sys/class/nvme/*/serial",
    "/sys/class/infiniband/*/node_guid",
    "/sys/bus/pci/devices/*/serial_number",
)

FetchPart = Callable[[], str]


class BundleContents(NamedTuple):
    files: dict[str, str]
    missing: dict[str, str]
    """Why each of these files could not be had."""

    def fetch(self, parts: dict[str, FetchPart]) -> None:
        with ThreadPoolExecutor(len(parts)) as threads:
            started = {name: threads.submit(fetch) for name, fetch in parts.items()}
        for name, part in started.items():
            try:
                self.files[name] = part.result()
            except (NodeAgentError, OSError) as error:
                self.missing[name] = str(error)


def collect(loaded: config.Config) -> BundleContents:
    contents, own = BundleContents({}, {}), partial(_own_command, loaded)
    name = node_name(loaded.settings)
    # First, so that the state that is copied has the faults that this finds.
    contents.fetch({CHECK: partial(own, "check", "--json")})
    contents.fetch(
        {
            SCAN: partial(own, "scan", "--all", "--json"),
            "topology.txt": partial(own, "topology"),
            "snapshot.json": partial(own, "snapshot"),
            "doctor.json": partial(own, "doctor", "--json"),
            "record.json": partial(own, "nodes", name, "--json"),
            "events.json": partial(own, "events", name, "--json"),
            "settings.json": lambda: _json(settings=loaded.settings, sources=loaded.sources),
            "kernel.log": _kernel_log,
            "kernel-last-boot.log": partial(_journal, "-k", "-b-1", f"--grep={KERNEL_MESSAGES}"),
            "nodeagent.log": partial(_journal, *(f"--unit={unit}" for unit in UNITS)),
            **dict(_state_files(Path(loaded.settings.node.state_dir))),
        }
    )
    scan = contents.files.get(SCAN, "{}")
    contents.fetch(
        {"versions.json": partial(_versions, scan), "serials.json": partial(_serials, scan)}
    )
    return contents


def _own_command(loaded: config.Config, *arguments: str) -> str:
    """Return what one of our commands prints. A process can be given a deadline."""
    settings = loaded.settings
    given = {
        "node.name": node_name(settings),
        "registry.url": settings.registry.url or "",
        "registry.cluster": settings.registry.cluster,
        "registry.timeout": str(min(settings.registry.timeout, REGISTRY_TIMEOUT)),
    }
    python = sys.executable, "-I" if sys.flags.isolated else "-P", "-m", "nodeagent"
    done = command.run(
        [*python, *arguments, *([f"--config={loaded.file}"] if loaded.file else [])],
        timeout=settings.accelerators.timeout + SECONDS_FOR_A_PART,
        accept=command.ANY_STATUS,
        variables={config.variable_name(key): value for key, value in given.items()},
    )
    if not done.stdout:
        raise NodeAgentError(" ".join(done.stderr.split()))
    return done.stdout


def _kernel_log() -> str:
    with closing(KernelLog(KERNEL_MESSAGES)) as log:
        records = log.backlog()
    # After a flood, the first messages have the cause, and the last the present state.
    del records[MOST_LINES:-MOST_LINES]
    return "".join(f"{_timestamp(each.time)} {each.message}\n" for each in records)


def _journal(*matches: str) -> str:
    options = "--no-pager", "--utc", "--output=short-iso", f"--lines={MOST_LINES}"
    return command.run(["journalctl", *options, *matches], timeout=SECONDS_FOR_A_PART).stdout


def _state_files(state_dir: Path) -> Iterator[tuple[str, FetchPart]]:
    """Yield the records of faults, checks and disks. What not everyone may read stays out."""
    for folder in (state.RUNTIME_DIR, state.RUNTIME_DIR / "checks", state_dir):
        for file in filter(_is_public, sorted(folder.glob("*.json"))):
            yield f"state{file}", partial(file.read_text, errors="replace")


def _is_public(file: Path) -> bool:
    mode = file.lstat().st_mode
    return stat.S_ISREG(mode) and bool(mode & stat.S_IROTH)


def _versions(scan: str) -> str:
    found = facts.gather(LiveSource(), msgspec.json.decode(scan, type=Inventory))
    system = LiveSource().text("/etc/os-release")
    return _json(nodeagent=__version__, python=platform.python_version(), **found, system=system)


def _serials(scan: str) -> str:
    source, serials = LiveSource(), _nvidia_serials()
    files = (str(file) for each in SERIAL_FILES for file in sorted(Path("/").glob(each[1:])))
    return _json(
        accelerators={
            each.pci_address: {
                "model": each.model,
                "uuid": each.uuid,
                "serial": serials.get(each.pci_address),
            }
            for each in msgspec.json.decode(scan, type=Inventory).accelerators
        },
        **{file: source.text(file) for file in files},
    )


def _nvidia_serials() -> dict[str | None, str]:
    """A vendor asks for the number on the board, which no scan needs."""
    argv = ["nvidia-smi", "--query-gpu=pci.bus_id,serial", "--format=csv,noheader"]
    with suppress(NodeAgentError, OSError):
        rows = command.run(argv, timeout=SECONDS_FOR_A_PART, accept=command.ANY_STATUS).stdout
        pairs = (row.partition(",") for row in rows.splitlines())
        return {pci_address(address): serial.strip() for address, _, serial in pairs}
    return {}


def _json(**document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document, enc_hook=str)).decode() + "\n"


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
