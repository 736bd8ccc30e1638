import pytest

from lab.machines import Machine


@pytest.fixture
def gpus(sandbox, tmp_path):
    machine = Machine(tmp_path / "machine")
    gpus = machine.add_nvidia_gpus(3)
    machine.install(sandbox)
    return gpus
