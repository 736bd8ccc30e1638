"""Packs a bundle's contents, with a summary for people, and takes out what looks like a secret."""

import io
import re
import tarfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path, PurePath

import msgspec

from nodeagent.agent.bundle.contents import CHECK, BundleContents
from nodeagent.log import printable
from nodeagent.model.condition import Condition
from nodeagent.version import __version__

SUMMARY = "summary.txt"
# No file with a secret is read. These are for what another program may have put in a message.
SECRETS = (
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:[^-\"]|-(?!----END))*"),
    re.compile(r"(\b(?:Bearer|Basic) )[\w.~+/=-]{8,}"),
    re.compile(r"(://)[^\s/@\"]{1,500}(?=@)"),
    re.compile(r"((?:passw(?:or)?d|secret|token|(?:api|access)_?key)=)[^\s\"\\]+", re.IGNORECASE),
    re.compile(r"(\b)eyJ[\w-]+\.[\w-]+\.[\w-]+"),
)


class _Checked(msgspec.Struct):
    health: str = "unknown"
    conditions: tuple[Condition, ...] = ()


def pack(node: str, contents: BundleContents) -> bytes:
    """Return a .tar.gz of one folder, which only its owner can read once it is unpacked."""
    now = time.time()
    folder = f"nodeagent-{node}-{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}"
    summary = "".join(f"{printable(line)}\n" for line in _summary(node, contents))
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in {SUMMARY: summary, **contents.files}.items():
            data = without_secrets(text).encode(errors="replace")
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mtime, entry.mode = len(data), int(now), 0o600
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def is_bundle(file: Path) -> bool:
    try:
        with tarfile.open(file, "r:gz") as archive:
            first = archive.next()
    except (tarfile.TarError, EOFError):
        return False
    return first is not None and PurePath(first.name).match(f"nodeagent-*/{SUMMARY}")


def without_secrets(text: str) -> str:
    for secret in SECRETS:
        text = secret.sub(r"\1REDACTED", text)
    return text


def _summary(node: str, contents: BundleContents) -> Iterator[str]:
    checked = msgspec.json.decode(contents.files.get(CHECK, "{}"), type=_Checked)
    yield f"Node {node}, as nodeagent {__version__} sees it. Health: {checked.health}."
    for each in checked.conditions:
        yield ""
        yield f"{each.health}, {each.code}: {each}"
        if each.since:
            yield f"    Since {datetime.fromtimestamp(each.since, UTC):%Y-%m-%d %H:%M:%S} UTC"
        if each.remedy:
            yield f"    {each.remedy}"
    if contents.missing:
        yield ""
        yield from (f"Not included: {name}: {why}" for name, why in contents.missing.items())
