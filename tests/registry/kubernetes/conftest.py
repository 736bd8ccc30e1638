import pytest

from lab.members import Cluster
from nodeagent.registry.kubernetes.clock import clock_of


class Objects:
    """A cluster's objects, as an administrator with kubectl gets at them."""

    def __init__(self, namespace, cluster):
        self._namespace, self._request = namespace, namespace.api.request
        self._start = f"nodeagent.{cluster.registry.cluster}."

    def _path(self, name):
        kind = "configmaps" if name.startswith(("node.", "run.")) else "leases"
        return self._namespace.path(kind, self._start + name)

    def names(self):
        lists = (self._request("GET", self._namespace.path(k)) for k in ("configmaps", "leases"))
        names = (each["metadata"]["name"] for listed in lists for each in listed["items"])
        return [name.removeprefix(self._start) for name in names if name.startswith(self._start)]

    def get(self, name):
        return self._request("GET", self._path(name))

    def edit(self, name, **patch):
        self._request("PATCH", self._path(name), patch)

    def delete(self, *names):
        for name in names:
            self._request("DELETE", self._path(name))


@pytest.fixture
def cluster(kubernetes_url):
    clock_of.cache_clear()
    with Cluster(kubernetes_url) as made:
        yield made


@pytest.fixture
def objects(shared_namespace, cluster):
    return Objects(shared_namespace, cluster)
