import pytest

from lab.machines import Machine


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def gpus(machine, monkeypatch):
    """Two of NVIDIA's, on a machine with a kernel log."""
    monkeypatch.setenv(*machine.environment.popitem())
    machine.make_kernel_log()
    return machine.add_nvidia_gpus(2)
