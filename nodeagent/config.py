"""Merges the settings from defaults, files, the environment and flags. Later wins."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from errno import EACCES
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nodeagent.errors import NodeAgentError, SettingsError, UsageError
from nodeagent.settings import Settings
from nodeagent.settings.cluster import KUBERNETES_TTL
from nodeagent.settings.values import UnquotableError, convert, fold

MAIN_FILE = Path("/etc/nodeagent/nodeagent.toml")
DROP_IN_FOLDER = Path("/etc/nodeagent/conf.d")
MAX_FILE_BYTES = 2**20
TOML_HINT = "Text needs straight quotes. Write true and false in lower case, and no no-break space."

VARIABLE_PREFIX = "NODEAGENT_"
# What `nodeagent exec` tells a job. These are not settings.
RUN_VARIABLE_PREFIX = "NODEAGENT_RUN_"
# What Kubernetes gives each pod for a Service named nodeagent or nodeagent-*, as NAME=VALUE.
SERVICE_LINK = re.compile(
    r"\w*_(SERVICE_(HOST|PORT\w*)=|PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)\w*=)"
)
KUBERNETES_SCRIPT_VARIABLES = {
    "NODE_LOCAL_SSDS_EXT": "disks.spec",
    "NODE_LOCAL_SSDS_EPHEMERAL": "disks.ephemeral",
    "CONTAINER_RUNTIME_NAME": "disks.container_runtime",
}

FLAG = "an argument"
DEFAULT = "default"

SECTIONS = {section.name: section.type for section in msgspec.structs.fields(Settings)}
SETTING_TYPES = {
    f"{name}.{field.name}": field.type
    for name, section in SECTIONS.items()
    for field in msgspec.structs.fields(section)
}


class Assignment(NamedTuple):
    key: str
    value: object
    source: str

    def error(self, problem: str, hint: str | None = None) -> NodeAgentError:
        kind = UsageError if self.source == FLAG else SettingsError
        return kind(f"{problem} (from {self.source})", hint=hint)


class Config(NamedTuple):
    settings: Settings
    sources: Mapping[str, str]
    """Where each setting came from, by its dotted key."""
    file: Path | None
    """The file that was named in place of those in /etc/nodeagent."""

    def from_flag(self, key: str) -> bool:
        return self.sources[key] == FLAG


def load(
    file: Path | None = None,
    flags: Mapping[str, object] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Config:
    """Merge the layers. `flags` maps dotted keys to values, and None means not given."""
    assignments = [
        *(assignment for path in _files(file) for assignment in _read_file(path)),
        *_read_environment(environ),
        *(Assignment(key, flag, FLAG) for key, flag in (flags or {}).items() if flag is not None),
    ]
    merged = {item.key: item._replace(value=_checked_value(item)) for item in assignments}
    url = merged.get("registry.url")
    if url and str(url.value).startswith("kubernetes:"):
        merged.setdefault("registry.ttl", Assignment("registry.ttl", KUBERNETES_TTL, DEFAULT))
    sections = {name: _build_section(name, merged) for name in SECTIONS}
    sources = dict.fromkeys(SETTING_TYPES, DEFAULT) | {k: v.source for k, v in merged.items()}
    return Config(Settings(**sections), sources, file)


def variable_name(key: str) -> str:
    return VARIABLE_PREFIX + key.replace(".", "_").upper()


def _files(file: Path | None) -> list[Path]:
    if file:
        return [file]
    main = [path for path in _list(MAIN_FILE.parent) if path == MAIN_FILE]
    return main + [path for path in _list(DROP_IN_FOLDER) if path.match("[!.]*.toml")]


def _list(folder: Path) -> list[Path]:
    """List a folder of settings. It may be absent, but to skip it could mean another cluster."""
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not folder.is_symlink():
            return []
        raise _unreadable(folder, error) from error


def _unreadable(path: Path, error: OSError) -> SettingsError:
    hint = "Settings hold no secrets, so all may read them." if error.errno == EACCES else None
    return SettingsError(f"cannot read {path}: {error.strerror}", hint=hint)


def _read_file(path: Path) -> Iterator[Assignment]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise SettingsError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        document = tomllib.loads(text)
    except OSError as error:
        raise _unreadable(path, error) from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text", hint="Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}", hint=TOML_HINT) from error

    seen: set[str] = set()
    for section, table in document.items():
        entries = table.items() if isinstance(table, dict) else [("", table)]
        for name, value in entries:
            key = fold(f"{section}.{name}" if name else section)
            if key in seen:
                raise SettingsError(f"{path} sets {key} twice")
            seen.add(key)
            yield Assignment(key, value, str(path))


def _read_environment(environ: Mapping[str, str]) -> Iterator[Assignment]:
    keys = KUBERNETES_SCRIPT_VARIABLES | {variable_name(key): key for key in SETTING_TYPES}
    ours = {
        name: value
        for name, value in environ.items()
        if name in keys or name.startswith(VARIABLE_PREFIX)
        if not name.startswith(RUN_VARIABLE_PREFIX) and not SERVICE_LINK.match(f"{name}={value}")
    }
    for name in ours:
        if name not in keys:
            hint = _suggest(name, list(keys))
            if name.startswith(f"{VARIABLE_PREFIX}CONFIG"):
                hint = "Name a settings file with --config."
            raise SettingsError(f"{name} names no setting", hint=hint)
    for name, key in keys.items():
        if ours.get(name, "").strip():
            yield Assignment(key, ours[name], name)


def _checked_value(assignment: Assignment) -> object:
    key, value, _ = assignment
    if key not in SETTING_TYPES:
        raise assignment.error(f"unknown setting {key:.200}", _suggest(key, list(SETTING_TYPES)))
    try:
        return convert(value, SETTING_TYPES[key])
    except (UnquotableError, RecursionError) as error:
        raise assignment.error(f"{key} cannot be used: {error}") from error
    except ValueError as error:
        raise assignment.error(f"{key} cannot be {value!r:.200}: {error}") from error


def _build_section(name: str, merged: Mapping[str, Assignment]) -> Any:
    given = [item for key, item in merged.items() if key.startswith(f"{name}.")]
    try:
        return SECTIONS[name](**{item.key.partition(".")[2]: item.value for item in given})
    except ValueError as error:
        sources = dict.fromkeys(item.source for item in given)
        kind = UsageError if FLAG in sources else SettingsError
        raise kind(f"[{name}] {error} (from {', '.join(sources)})") from error


def _suggest(name: str, known: list[str]) -> str:
    misplaced = [key for key in known if key.partition(".")[2] == name.rpartition(".")[2]]
    close = misplaced or difflib.get_close_matches(name[:200], known, n=1)
    return f"Did you mean {' or '.join(close)}?" if close else "`nodeagent config` lists them all."
