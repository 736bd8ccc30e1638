import shutil
from pathlib import Path

import pytest

from nodeagent import state
from nodeagent.errors import NodeAgentError

FOLDER = "run/nodeagent/checks"
DOWN = ["unhealthy port_down mlx5_0:1"]


@pytest.fixture
def port(node):
    return node.add_ports(1)[0]


def test_a_check_can_be_turned_off_or_made_to_report(node, port):
    node.look()
    node.write(port, state="1: DOWN")
    node.configure(report_only=("rdma_state",))
    assert node.look() == ["degraded port_down mlx5_0:1"]
    node.configure(off=("rdma_state",))
    assert node.look() == []


def test_a_full_run_folder_loses_no_fault(node, port, monkeypatch):
    def no_space(*_):
        raise NodeAgentError("no space left")

    with monkeypatch.context() as patch:
        patch.setattr(state, "save", no_space)
        node.look()
        node.write(port, state="1: DOWN")
        assert node.look() == node.look() == DOWN
    node.look()
    node.configure()
    assert node.look() == DOWN


def test_a_damaged_file_is_kept_and_named_and_stops_no_other_check(node):
    node.add_check("mine", "exit 2")
    node.run()
    node.write(FOLDER, **{"baselines.json": "{"})
    assert node.look() == ["degraded checks_unknown baselines", "unhealthy check_failed mine"]
    assert "baselines.json is damaged" in node.conditions[0].message
    assert (node.root / FOLDER / "baselines.json").read_text() == "{\n"


def test_the_files_of_format_1_are_read(node):
    for name in "baselines", "results":
        sample = Path(__file__).with_name("samples") / f"{name}-1.json"
        shutil.copy(sample, node.write(FOLDER) / f"{name}.json")
    assert node.look() == [
        "unhealthy port_missing mlx5_0:1",
        "unhealthy memory_uncorrected mc0",
        "unhealthy disk_io_error ssd0",
        "unhealthy smart_spare ssd1",
    ]
