"""How `runs` prints."""

import time
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Column, Table

from nodeagent.cli import output
from nodeagent.jobs.run.report import RunReport
from nodeagent.model.run import Incident

RECENT_INCIDENTS = 5
INCIDENT_HEADERS = ("Time", "Node", "Cause", "Lost", "What happened")
COLOURS = {"running": "green", "succeeded": "green", "failed": "red"}


def show_runs(reports: Sequence[RunReport], *, whole: bool, as_json: bool) -> None:
    if as_json:
        output.print_json(runs=[report._asdict() for report in reports])
    elif not reports:
        output.show("There are no runs. `nodeagent run` starts one.")
    else:
        output.show(*[part for report in reports for part in ("", *_parts(report, whole))][1:])


def _parts(report: RunReport, whole: bool) -> Iterator[RenderableType]:
    yield output.styled(
        f"{report.name}: {report.state}", f"bold {COLOURS.get(report.state, 'yellow')}"
    )
    unfit = report.unfit
    facts = Table.grid(Column(style="dim"), Column(overflow="fold"), padding=(0, 3))
    for label, text in {
        "Job": f"{report.framework} on {output.count(report.size, 'node')}",
        "User": report.user,
        "Failed, as": report.why_failed,
        "Checkpoint": report.checkpoint
        and f"{report.checkpoint}, {report.checkpoint_age:.0f} s ago",
        "Waiting for": report.waiting_for,
        "Exit code": report.exit_code,
        "Attempt": report.ranks
        and f"{report.attempt}, with {report.restarts} of {report.max_restarts} restarts spent",
        "Ranks": ", ".join(f"{n} {node or '(vacant)'}" for n, node in enumerate(report.ranks)),
        "Standbys": ", ".join(f"{n} ({unfit[n]})" if n in unfit else n for n in report.standbys),
    }.items():
        if text:
            facts.add_row(label, output.styled(text))
    yield facts
    rows = list(map(_row, report.incidents, report.work_lost))
    shown = rows if whole else rows[-RECENT_INCIDENTS:]
    if shown:
        yield ""
        yield output.table(None, INCIDENT_HEADERS, shown)
    if earlier := len(report.incidents) - len(shown):
        yield f"`nodeagent runs {report.name}` also shows the {earlier} before these."
    for past in reversed(report.earlier if whole else ()):
        state = "was abandoned" if past.exit_code is None else past.state
        yield ""
        yield f"An earlier run, of {output.count(past.attempts, 'attempt')}: {state}"
        if past.incidents:
            yield output.table(None, INCIDENT_HEADERS, map(_row, past.incidents))


def _row(incident: Incident, work_lost: float | None = None) -> tuple[object, ...]:
    lost = None if incident.seconds_lost is None else f"{incident.seconds_lost:.1f} s"
    if work_lost is not None:
        lost = f"{lost}, and {work_lost:.0f} s of work"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(incident.time))
    return when, incident.node, incident.cause, lost, incident.message
