"""`nodeagent bundle`."""

import os
from pathlib import Path
from typing import Annotated

import structlog
from typer import Argument

from nodeagent import config, state
from nodeagent.agent.bundle.archive import is_bundle, pack
from nodeagent.agent.bundle.contents import collect
from nodeagent.cli import options, output
from nodeagent.errors import SettingsError, UsageError
from nodeagent.registry.identity import node_name

log = structlog.get_logger()


def bundle(
    load: Annotated[options.Loader, *options.CLUSTER],
    file: Annotated[Path, Argument(metavar="FILE", help="A .tar.gz, or - for standard output.")],
    as_json: options.JsonOption = False,
) -> None:
    """Write this machine's faults, serials, versions and logs to one file, with no secret."""
    _check_destination(file, as_json)
    missing = {}
    try:
        loaded = load()
    except SettingsError as error:
        missing["your settings (the defaults were used)"] = error.message
        loaded = config.load(Path(os.devnull), environ={})
    node = node_name(loaded.settings)
    contents = collect(loaded)
    contents.missing.update(missing)
    for name, why in contents.missing.items():
        log.warning(f"not included: {name}: {why}")
    if str(file) == "-":
        output.write_raw(pack(node, contents), binary=True)
        return
    state.write_atomically(file, pack(node, contents), mode=0o600)
    if as_json:
        output.print_json(file=str(file), files=list(contents.files), missing=contents.missing)
    else:
        output.show(f"Wrote {file}, which only its owner can read. It starts with summary.txt.")


def _check_destination(file: Path, as_json: bool) -> None:
    if str(file) == "-":
        if as_json:
            raise UsageError("the bundle and --json cannot both go to standard output")
        output.write_raw(b"", binary=True)
    elif not file.parent.is_dir():
        raise UsageError(f"there is no folder {file.parent}")
    elif file.exists() and not (file.is_file() and _is_replaceable(file)):
        raise UsageError(
            f"{file} exists and is no bundle, so it is left as it is",
            hint="Name a new file, such as node.tar.gz.",
        )


def _is_replaceable(file: Path) -> bool:
    return not file.stat().st_size or is_bundle(file)
