"""Opens the registry that the settings name."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nodeagent.registry.base import Registry
from nodeagent.registry.kv.registry import KvRegistry
from nodeagent.registry.kv.sqlite import SqliteStore
from nodeagent.settings import Settings
from nodeagent.settings.cluster import NodeSettings, RegistryUrl

if TYPE_CHECKING:
    from nodeagent.kubernetes.permissions import Permission

REGISTRY_FILE = "registry.db"


def open_registry(settings: Settings) -> Registry:
    """Nothing is contacted or created until the registry is used."""
    url = registry_url(settings)
    if url.scheme == "sqlite":
        own = not settings.registry.url
        store = SqliteStore(Path(url.path), settings.registry.timeout, own=own)
        return KvRegistry(store, settings.registry)

    # These are imported late, as urllib3 and ssl are slow to import.
    if url.scheme == "kubernetes":
        from nodeagent.registry.kubernetes.registry import KubernetesRegistry

        return KubernetesRegistry(url.namespace, settings)

    from nodeagent.registry.kv.etcd import EtcdStore

    return KvRegistry(EtcdStore(url, settings.registry), settings.registry)


def kubernetes_permissions(settings: Settings) -> Iterator["Permission"]:
    """What RBAC must allow an agent for the registry's sake."""
    if namespace := registry_url(settings).namespace:
        from nodeagent.registry.kubernetes.api import permissions

        yield from permissions(namespace)


def registry_url(settings: Settings) -> RegistryUrl:
    if settings.registry.url:
        return RegistryUrl.parse(settings.registry.url)
    path = Path(settings.node.state_dir, REGISTRY_FILE)
    shared = settings.node.state_dir == NodeSettings().state_dir
    if shared and os.geteuid() != 0 and not os.path.lexists(path):
        path = _user_state_folder() / "nodeagent" / REGISTRY_FILE
    return RegistryUrl("sqlite", str(path))


def _user_state_folder() -> Path:
    folder = Path(os.environ.get("XDG_STATE_HOME", ""))
    return folder if folder.is_absolute() else Path.home() / ".local/state"
