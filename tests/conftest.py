import shutil
import signal

import pytest
from hypothesis import settings

from lab.sandbox import Runner, Sandbox
from tests.support.needs import marks_for

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # nohup and a shell's `&` leave these ignored, and so they would be in all that the tests start.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for mark in marks_for(item):
            item.add_marker(mark)
    # Guests take longest, so they start first and the other tests fill in beside them.
    items.sort(key=lambda item: not item.get_closest_marker("guest"))


@pytest.fixture
def runner():
    return Runner()


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path / "sandbox") as node:
        yield node
    shutil.rmtree(node.folder)
