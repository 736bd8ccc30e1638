"""What `mount-ssds`, `unmount-ssds` and `wipe-ssds` did."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding

from nodeagent.cli import output
from nodeagent.disks.codes import remedy_for
from nodeagent.disks.facts import Ssd, Step
from nodeagent.disks.report import DiskResult, Outcome, PathResult, Report
from nodeagent.disks.wipe import OnErased, Receipt
from nodeagent.model.condition import Condition

STYLES = {Outcome.UNCHANGED: "dim", Outcome.REFUSED: "bold yellow", Outcome.FAILED: "bold red"}


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[str, Step | None], None]]:
    running: dict[str, Step] = {}
    lock = threading.Lock()
    status = Console(stderr=True).status("")

    def show(target: str, step: Step | None) -> None:
        with lock:
            running.pop(target, None)
            if step:
                running[target] = step
            doing = [f"{step} {target}" for target, step in running.items()]
            more = f", and {len(doing) - 1} more" if len(doing) > 1 else ""
            status.update(output.styled("".join(doing[:1]) + more))
            status.start()

    try:
        yield show
    finally:
        status.stop()


@contextlib.contextmanager
def erase_bars(ssds: Sequence[Ssd], *, shown: bool) -> Iterator[OnErased]:
    import rich.progress  # Only a wipe pays for loading it.

    with rich.progress.Progress(
        console=Console(stderr=True), transient=True, disable=not shown
    ) as bars:
        tasks = {ssd: bars.add_task(ssd.name, total=ssd.size_bytes) for ssd in ssds}
        yield lambda ssd, done: bars.update(tasks[ssd], completed=done)


def receipts_view(receipts: Sequence[Receipt]) -> RenderableType:
    if not receipts:
        return "No disk was wiped."
    rows = [
        (
            *(it.index, it.serial, output.size(it.size_bytes), it.method),
            "yes" if it.verified else "no",
            time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(it.time)),
        )
        for it in receipts
    ]
    headers = ("SSD", "Serial", "Size", "Method", "Verified", "Time")
    return Group("", output.table(f"Receipt for {output.plain(receipts[0].host)}", headers, rows))


def paths_view(results: Sequence[PathResult]) -> RenderableType:
    if not results:
        return "No local SSD is mounted or linked."
    rows = [(it.path, output.styled(it.outcome, STYLES.get(it.outcome, ""))) for it in results]
    return output.table(None, ("Path", "Outcome"), rows)


def report_view(report: Report) -> RenderableType:
    if not report.disks:
        return output.styled("No disk was set up." if report.shortfall else "No local SSDs found.")

    def last_column(outcome: Outcome, steps: Sequence[Step]) -> object:
        planned = report.dry_run and steps and outcome not in STYLES
        return output.styled(", ".join(steps) if planned else outcome, STYLES.get(outcome, "green"))

    rows: list[Sequence[object]] = [
        (
            *(disk.index, disk.device, output.size(disk.size_bytes)),
            _use(disk),
            *(disk.target, last_column(disk.outcome, disk.steps)),
        )
        for disk in report.disks
    ]
    rows += [
        ("", "", "", "bind", path.path, last_column(path.outcome, path.steps))
        for path in report.directories
    ]
    headers = ("SSD", "Device", "Size", "Use", "Target", "Plan" if report.dry_run else "Outcome")
    title = "Local SSDs" + (" (dry run: nothing was changed)" if report.dry_run else "")
    parts: list[RenderableType] = [output.table(title, headers, rows)]
    for disk in report.disks:
        parts += _explanation(f"{disk.name} ({disk.path})", disk.reasons, disk.index, disk.device)
    for path in report.directories:
        parts += _explanation(path.path, path.reasons)
    for index in report.missing:
        gone = (
            f"ssd{index} is missing. If it is gone for good, run `nodeagent forget-ssds {index}`."
        )
        parts += [output.styled(""), output.styled(gone, "bold yellow")]
    return Group(*parts)


def _use(disk: DiskResult) -> str | None:
    if disk.role == "filesystem":
        return disk.fs_type
    return f"{disk.role} {disk.fs_type or ''}".strip()


def _explanation(
    name: str, reasons: Sequence[Condition], index: int | None = None, device: str | None = None
) -> list[RenderableType]:
    if not reasons:
        return []
    remedies = dict.fromkeys(remedy_for(reason, index, device) for reason in reasons)
    lines = Group(
        *(output.styled(f"{reason.code}: {reason.message}") for reason in reasons),
        *(output.styled(remedy, "dim") for remedy in remedies),
    )
    return [output.styled(""), output.styled(name, "bold"), Padding.indent(lines, 2)]
