"""The errors that amdgpu counts in each block of a GPU, and its list of bad memory pages."""

import re
from collections.abc import Iterator

from nodeagent.accelerators.bus import RESET
from nodeagent.accelerators.checks.results import Finding, Marks, error_counter
from nodeagent.hardware import pci
from nodeagent.hardware.source import Source
from nodeagent.model.condition import Condition, Health

KERNEL_MESSAGE = r"amdgpu.*(?:uncorrectable|deferred) hardware error"
COUNTER_FILE = re.compile(r"(\w+)_err_count|aca_(\w+)")
PAGE_STATES = {
    "P": ("bad_page_pending", "a bad memory page is still in use"),
    "F": ("bad_page_not_retired", "a bad memory page could not be taken out of use"),
}


def check(source: Source, address: str, marks: Marks) -> Iterator[Finding]:
    folder = f"{pci.DEVICES}/{address}/ras"
    for file in filter(None, map(COUNTER_FILE.fullmatch, source.names(folder))):
        block, text = file[1] or file[2], source.text(f"{folder}/{file[0]}") or ""
        counts = {kind: int(n) for kind, n in re.findall(r"^(ue|de): ([0-9]{1,20})$", text, re.M)}
        # The counts start with the driver, so even those of the first look are of this boot.
        for kind, found in ("ue", _uncorrected(block)), ("de", _deferred(block)):
            name = f"{file[0]} {kind}"
            yield from error_counter(marks, name, counts.get(kind), risen=found, at_first=found)
    pages = source.text(f"{folder}/gpu_vram_bad_pages") or ""
    for flag, (code, message) in PAGE_STATES.items():
        if re.search(rf": {flag}$", pages, re.M):
            yield Condition(code, message, Health.DEGRADED, remedy=RESET)


def _uncorrected(block: str) -> Condition:
    message = f"an uncorrected error in its {block} block"
    return Condition("ras_uncorrected", message, Health.UNHEALTHY, remedy=RESET)


def _deferred(block: str) -> Condition:
    message = f"a deferred error in its {block} block: bad data that no program has read"
    return Condition("ras_deferred", message, Health.DEGRADED, remedy=RESET)
