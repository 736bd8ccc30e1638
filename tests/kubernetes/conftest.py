import itertools

import pytest

from lab.kubernetes import Kubernetes
from lab.sandbox import Sandbox
from nodeagent.schedulers.publish import publish
from nodeagent.settings import Settings
from nodeagent.settings.cluster import RegistrySettings
from nodeagent.settings.publish import PublishSettings

NUMBERS = itertools.count()


@pytest.fixture(scope="package")
def machine(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("machine")) as machine:
        yield machine


@pytest.fixture(scope="package")
def api(machine):
    # With that feature, a watch that starts from the present needs a newer etcd than Debian's.
    return Kubernetes(machine, flags=["--feature-gates=WatchList=false"])


@pytest.fixture
def new_node(api):
    def create():
        name = f"node-{next(NUMBERS)}"
        api.create_node(name)
        return name

    return create


@pytest.fixture
def node(new_node):
    return new_node()


@pytest.fixture
def send(api):
    """Publishes facts, as the shipped service account, in a cluster that is this test's own."""
    registry = RegistrySettings(cluster=f"pool-{next(NUMBERS)}")

    def send(facts, kubeconfig=None, **options):
        options = PublishSettings(kubeconfig=str(kubeconfig or api.kubeconfig()), **options)
        with api.network():
            return publish("kubernetes", facts, Settings(publish=options, registry=registry))

    return send
