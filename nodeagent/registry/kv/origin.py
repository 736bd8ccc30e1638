"""Notices a machine's own SQLite registry that came from another machine, inside an image."""

import os
import socket
from pathlib import Path

import structlog
from msgspec import Struct

from nodeagent import state
from nodeagent.hardware.machine import Machine, this_machine

log = structlog.get_logger()

FORMAT_VERSION = 1


class _Origin(Struct, frozen=True):
    format_version: int
    machine: Machine
    host_name: str


def is_foreign(database: Path) -> bool:
    """Under the same host name its member is this node, whose task and drain should last."""
    origin = _load(database)
    renamed = origin is not None and origin.host_name != socket.gethostname()
    return bool(origin and renamed and origin.machine.differs_from(this_machine()))


def adopt(database: Path) -> None:
    """Set another machine's registry aside, and mark the place as this machine's."""
    here = _Origin(FORMAT_VERSION, this_machine(), socket.gethostname())
    if _load(database) == here or not os.access(database.parent, os.W_OK):
        return
    with state.locked(database.with_name(f"{database.name}.lock")):
        if is_foreign(database) and database.exists():
            aside = database.replace(database.with_name(f"{database.name}.other-machine"))
            log.warning(
                f"{database} was written by another machine, so it is now {aside.name}",
                hint=f"Empty {database.parent} before you make an image.",
            )
        state.save(_origin_file(database), here)


def _load(database: Path) -> _Origin | None:
    return state.load(_origin_file(database), _Origin, format_version=FORMAT_VERSION)


def _origin_file(database: Path) -> Path:
    return database.with_name("registry-origin.json")
