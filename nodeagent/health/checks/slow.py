"""Runs the checks that need root or time, side by side, and saves each result as it comes."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import structlog
from msgspec.structs import replace

from nodeagent import state
from nodeagent.disks.status import Storage
from nodeagent.health.checks import nvme_smart, results, scripts
from nodeagent.health.checks.results import CheckResult, Results
from nodeagent.health.lasting import LastingFile, LastingHealth
from nodeagent.log import printable
from nodeagent.model.condition import Condition
from nodeagent.settings import Settings
from nodeagent.settings.health import SCRIPTS, HealthSettings

log = structlog.get_logger()

MOST_SCRIPTS = 64

Job = Callable[[], CheckResult | None]
"""With None, the last result stays until it expires."""


def run_slow_checks(
    all_settings: Settings, storage: Storage, root: str = "", *, retry_boot_checks: bool = True
) -> None:
    """Run them. A boot check that has passed is not run again in this boot."""
    settings, file = all_settings.health, results.file(root)
    lasting = LastingFile(all_settings.node.state_dir, root)

    def keep(name: str, result: CheckResult) -> None:
        def noted(known: LastingHealth) -> LastingHealth:
            others = {other: it for other, it in known.failures.items() if other != name}
            failures = others | {name: result} if result.failed else others
            return replace(known, failures=failures) if result.failed or result.passed else known

        try:
            lasting.update(noted)
        finally:
            save(lambda saved: saved | {name: result})

    def save(change: Callable[[dict[str, CheckResult]], dict[str, CheckResult]]) -> None:
        file.update(lambda saved: Results(results=change(saved.results)))
        if file.problem:
            raise file.problem

    # Two stress tests at once would fail each other.
    with state.locked(Path(f"{root}{results.FILE.parent}/running.lock")):
        folder = Path(f"{root}{scripts.FOLDER}")
        jobs = dict(_smart_jobs(settings, storage))
        earlier = file.recall().results
        settled = {
            name: it
            for name, it in earlier.items()
            if it.passed or (it.failed and not retry_boot_checks)
        }
        jobs |= _script_jobs(settings, folder, settled)
        save(lambda saved: {name: saved[name] for name in saved if name in jobs})
        with ThreadPoolExecutor(max(len(jobs), 1)) as pool:
            names = {pool.submit(job): name for name, job in jobs.items()}
            for done in as_completed(names):
                if result := done.result():
                    keep(names[done], result)
        # A script that has been switched off can no longer pass.
        lasting.update(
            lambda known: replace(
                known,
                failures={
                    name: it for name, it in known.failures.items() if name in jobs or not it.script
                },
            )
        )
    if lasting.problem:
        raise lasting.problem


def _smart_jobs(settings: HealthSettings, storage: Storage) -> Iterator[tuple[str, Job]]:
    def ask(disk: str, device: str) -> CheckResult | None:
        if (page := nvme_smart.read_log(device)) is None:
            log.debug("no SMART log", disk=disk, device=device)
            return None
        found = tuple(nvme_smart.judge(disk, page))
        return CheckResult("nvme_smart", found, time.monotonic() + settings.result_seconds)

    for disk in storage.disks if settings.runs("nvme_smart") else ():
        if Path(device := storage.devices.get(disk.index, "")).name.startswith("nvme"):
            yield disk.name, partial(ask, disk.name, device)


def _script_jobs(
    settings: HealthSettings, folder: Path, earlier: dict[str, CheckResult]
) -> Iterator[tuple[str, Job]]:
    named = {f"{SCRIPTS}/{printable(script.name)}": script for script in scripts.find(folder)}
    wanted = [(name, script) for name, script in named.items() if settings.runs(name)]
    for name, script in wanted[:MOST_SCRIPTS]:
        yield name, partial(_run_script, name, script, settings, earlier.get(name))
    if len(wanted) > MOST_SCRIPTS:
        message = f"only the first {MOST_SCRIPTS} checks are run"
        excess = scripts.broken(folder, "check_not_run", message, "Remove some, or combine them.")
        yield SCRIPTS, lambda: _result(SCRIPTS, folder, [excess], settings.result_seconds)


def _run_script(
    name: str, script: Path, settings: HealthSettings, earlier: CheckResult | None
) -> CheckResult | None:
    if script.name not in settings.boot_checks:
        found = list(scripts.run(script, settings.check_timeout))
        return _result(name, script, found, settings.result_seconds)
    if earlier and earlier.expires_at is None and earlier.script_changed_ns == _changed_ns(script):
        return None
    found = list(scripts.run(script, settings.boot_check_timeout))
    return _result(name, script, found, None)


def _result(name: str, script: Path, found: list[Condition], seconds: float | None) -> CheckResult:
    expires_at = seconds and time.monotonic() + seconds
    return CheckResult(name, tuple(found), expires_at, os.fsencode(script), _changed_ns(script))


def _changed_ns(script: Path) -> int | None:
    return script.stat().st_mtime_ns if script.exists() else None
