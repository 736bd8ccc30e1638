"""`nodeagent mount-ssds`, `unmount-ssds`, `wipe-ssds` and `forget-ssds`."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace
from typer import Argument, Option

from nodeagent.cli import output
from nodeagent.cli.options import DISKS, JsonOption
from nodeagent.cli.views.ssds import (
    erase_bars,
    paths_view,
    progress_line,
    receipts_view,
    report_view,
)
from nodeagent.disks import forget, provision, teardown, wipe
from nodeagent.disks.binds.plan import Keep
from nodeagent.disks.facts import Ssd
from nodeagent.disks.ownership import real_path
from nodeagent.disks.report import PathResult, Report, failure_of
from nodeagent.errors import NodeAgentError, UsageError
from nodeagent.settings import Settings
from nodeagent.settings.disks import MAX_DISKS


def mount_ssds(
    settings: Annotated[Settings, *DISKS],
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan; change nothing.")] = False,
    adopt: Annotated[
        bool, Option("--adopt", help="Also mount ext4 and XFS that nodeagent did not make.")
    ] = False,
    accept_names: Annotated[
        bool, Option("--accept-names", help="Take the present names of misplaced disks as right.")
    ] = False,
    keep_copy: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Give this bound directory the contents that are on the SSD."),
    ] = None,
    keep_original: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Give this bound directory the contents that lie under it."),
    ] = None,
    late: Annotated[
        str | None,
        Option(metavar="DEVICE", help="For udev: act only if this new disk is a local SSD."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Mount or link the local SSDs. A disk that holds data, or may, is never formatted."""
    if adopt:
        settings = replace(settings, disks=replace(settings.disks, foreign_filesystem="adopt"))
    keep = _choices(keep_copy or [], keep_original or [])
    request = provision.Request(dry_run=dry_run, late=late, accept_names=accept_names, keep=keep)
    report = mount_with_progress(settings, request)
    if as_json:
        output.print_json(
            changed=report.changed,
            dry_run=report.dry_run,
            disks=report.disks,
            directories=report.directories,
            missing=report.missing,
            reasons=[report.shortfall] if report.shortfall else [],
        )
    elif not settings.disks.enabled:
        output.show("disks.enabled is false, so the disks were left alone.")
    elif late and not report.disks and not report.shortfall:
        output.show(f"{late} is no new local SSD, so nothing was done.")
    elif not report.shortfall:
        output.show(report_view(report))
    if failure := report.failure:
        raise failure


def unmount_ssds(settings: Settings, as_json: JsonOption = False) -> None:
    """Undo the mounts, links and array. The data stays."""
    results = teardown.unmount_ssds(settings)
    if as_json:
        output.print_json(changed=any(result.steps for result in results), paths=results)
    else:
        output.show(paths_view(results))
    _fail_for(results)


def wipe_ssds(
    settings: Settings,
    indices: Annotated[
        list[str] | None, Argument(metavar="[INDEX|FIRST-LAST...]", help="As `scan` shows them.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Wipe every local SSD.")] = False,
    quick: Annotated[
        bool, Option("--quick", help="Only make the disks blank. Their data can still be read.")
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Erase the named local SSDs, and print a receipt. Their data is lost."""
    if every == bool(indices):
        raise UsageError("name the disks to wipe, or give --all, but not both")
    named = wipe.choose_ssds(settings, None if every else _parse_indices(indices or []))
    if not yes:
        _ask_to_wipe(named)
    with erase_bars(named, shown=sys.stderr.isatty() and not quick) as progress:
        wiped = wipe.wipe_ssds(settings, named, quick=quick, progress=progress)
    if as_json:
        changed = any(result.steps for result in wiped.paths)
        output.print_json(changed=changed, paths=wiped.paths, receipts=wiped.receipts)
    else:
        output.show(paths_view(wiped.paths), receipts_view(wiped.receipts))
    if quick and wiped.receipts:
        print("The disks are blank, but their data can still be read.", file=sys.stderr)
    _fail_for(wiped.paths)


def forget_ssds(
    settings: Settings,
    indices: Annotated[list[str], Argument(metavar="INDEX...", help="Of the missing disks.")],
    as_json: JsonOption = False,
) -> None:
    """Retire local SSDs that are gone for good. It writes to no disk."""
    forgotten = forget.forget_ssds(settings, _parse_indices(indices))
    if as_json:
        output.print_json(changed=True, forgotten=forgotten)
    else:
        output.show(f"No longer expected: {', '.join(f'ssd{index}' for index in forgotten)}.")


def mount_with_progress(settings: Settings, request: provision.Request | None = None) -> Report:
    if (request and request.dry_run) or not sys.stderr.isatty():
        return provision.mount_ssds(settings, request)
    with progress_line() as show:
        return provision.mount_ssds(settings, request, show)


def _choices(copies: Sequence[Path], originals: Sequence[Path]) -> dict[str, Keep]:
    keep: dict[str, Keep] = {}
    for side, paths in (Keep.COPY, copies), (Keep.ORIGINAL, originals):
        for path in paths:
            if keep.setdefault(real_path(str(path.absolute())), side) != side:
                raise UsageError(f"{path} cannot keep both its copy and its original")
    return keep


def _parse_indices(words: Sequence[str]) -> set[int]:
    indices: set[int] = set()
    for word in " ".join(words).replace(",", " ").split() or [""]:
        if not (
            span := re.fullmatch(r"(?:ssd)?([0-9]{1,9})(?:-(?:ssd)?([0-9]{1,9}))?", word.lower())
        ):
            raise UsageError(f"{word!r:.80} is neither an index nor a range such as 0-3")
        first, last = int(span[1]), int(span[2] or span[1])
        if first > last:
            raise UsageError(f"the range {word} is backwards", hint=f"Did you mean {last}-{first}?")
        if last >= MAX_DISKS:
            raise UsageError(
                f"there is no local SSD with index {last}: the last is {MAX_DISKS - 1}"
            )
        indices.update(range(first, last + 1))
    return indices


def _ask_to_wipe(ssds: Sequence[Ssd]) -> None:
    if not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask at, so nothing was wiped", hint="Add --yes.")
    for ssd in ssds:
        name = f"{ssd.name}  {ssd.path}  {ssd.device}  {output.size(ssd.size_bytes)}"
        print(output.plain(name), file=sys.stderr)
    if not typer.confirm(f"Destroy all data on {output.count(len(ssds), 'disk')}?", err=True):
        raise NodeAgentError("nothing was wiped")


def _fail_for(results: Sequence[PathResult]) -> None:
    if failure := failure_of((result.path, result.reasons) for result in results):
        raise failure
