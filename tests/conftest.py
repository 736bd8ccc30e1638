import shutil

import pytest
from hypothesis import settings

from tests.support.sandbox import Sandbox

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path / "sandbox") as node:
        yield node
    shutil.rmtree(node.folder)
