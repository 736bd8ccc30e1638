"""Reads and writes the catalogs of checkpoints, which every backend stores as opaque bytes."""

from contextlib import suppress

import msgspec

from nodeagent.model.checkpoint import Catalog
from nodeagent.registry.base import Registry
from nodeagent.registry.runs import BadRunError

FORMAT_VERSION = 1


class _Header(msgspec.Struct):
    format_version: int


class _CatalogFile(_Header):
    catalog: Catalog


def write_catalog(registry: Registry, catalog: Catalog) -> None:
    data = msgspec.json.encode(_CatalogFile(FORMAT_VERSION, catalog))
    registry.put_catalog(catalog.run, catalog.user, data)


def read_catalog(registry: Registry, name: str, user: str) -> Catalog | None:
    """Raises BadRunError."""
    return next(map(_decode, registry.catalogs(name, user)), None)


def list_catalogs(registry: Registry, name: str | None = None) -> list[Catalog]:
    """Return those that can be read, of every user, for one name or for all."""
    found = []
    for data in registry.catalogs(name):
        with suppress(BadRunError):
            found.append(_decode(data))
    return sorted(found, key=lambda each: (each.run, each.user))


def _decode(data: bytes) -> Catalog:
    try:
        if (found := msgspec.json.decode(data, type=_Header).format_version) > FORMAT_VERSION:
            raise ValueError(f"it has format {found}, which needs a newer nodeagent")
        return msgspec.json.decode(data, type=_CatalogFile).catalog
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BadRunError(f"the catalog of checkpoints cannot be read: {error!s:.200}") from error
