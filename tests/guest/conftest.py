import pytest

from lab.guest import Guest


@pytest.fixture
def guest(tmp_path):
    with Guest(tmp_path / "guest") as machine:
        yield machine
