import pytest

from lab.guest import Guest


@pytest.fixture
def guest(tmp_path):
    with Guest(tmp_path / "guest") as machine:
        yield machine


@pytest.fixture
def node(guest):
    guest.before_first_boot("/etc/systemd/system/nodeagent.service").symlink_to("/dev/null")
    return guest
