import pytest

from lab.members import Cluster


@pytest.fixture(params=["sqlite", "etcd"])
def cluster(request):
    """These tests reach behind the protocol, so they hold only for the key-value stores."""
    with Cluster(request.getfixturevalue(f"{request.param}_url")) as made:
        yield made
