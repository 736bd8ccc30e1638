import pytest

from lab.etcd import Etcd, NewerEtcd
from lab.kubernetes import Kubernetes
from lab.members import Cluster
from lab.namespace import Namespace

# A backend joins the contract with its name here and a fixture NAME_url.
BACKENDS = (
    "sqlite",
    "etcd",
    pytest.param("newer_etcd", marks=pytest.mark.packages),
    pytest.param("kubernetes", marks=pytest.mark.kubernetes),
)


@pytest.fixture(scope="session")
def shared_etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path / "etcd") as server:
        yield server


@pytest.fixture
def etcd_url(shared_etcd):
    return shared_etcd.url


@pytest.fixture(scope="session")
def newer_etcd_url(tmp_path_factory):
    with NewerEtcd(tmp_path_factory.mktemp("etcd")) as etcd:
        assert etcd.call("maintenance/status")["version"].startswith("3.5.")
        yield etcd.url


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite://{tmp_path}/registry.db"


@pytest.fixture(scope="session")
def shared_namespace(tmp_path_factory):
    with Kubernetes(folder=tmp_path_factory.mktemp("kubernetes")) as api:
        yield Namespace(api)


@pytest.fixture
def kubernetes_url(shared_namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(shared_namespace.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return shared_namespace.url


@pytest.fixture(params=BACKENDS)
def cluster(request):
    """Every test that takes this is part of the contract that all backends keep."""
    with Cluster(request.getfixturevalue(f"{request.param}_url")) as made:
        yield made
