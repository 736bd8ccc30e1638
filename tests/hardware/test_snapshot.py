import os
import shutil
from pathlib import Path

import pytest

from lab.machines import verdicts
from nodeagent.accelerators.scan import record, replay
from nodeagent.errors import NodeAgentError
from nodeagent.hardware import snapshot
from nodeagent.settings import Settings
from nodeagent.settings.accelerators import AcceleratorSettings

SAMPLE = Path(__file__).with_name("samples") / "snapshot-1.json"
DEFAULTS = Settings()


def test_a_replay_gives_the_same_scan_without_the_machine(machine, tmp_path, monkeypatch):
    monkeypatch.setenv(*machine.environment.popitem())
    whole, split, lost = machine.add_nvidia_gpus(3)
    whole.information.write_text("Model: X\nBoard Serial Number: 1650124014249\n")
    split.add_mig_instance(0, gpu_instance=3)
    lost.fall_off_the_bus()
    machine.add_amd_gpu("0000:63:00.0", partitions=2)
    machine.add_tpus(1)
    machine.add_function("0000:70:00.0", "1e52:401e", "1200", "tenstorrent")
    machine.add_rdma_port("mlx5_0", "0000:71:00.0")
    types = {"1e52:401e": "TT"}
    expected = machine.scan(types=types)
    file = tmp_path / "snapshot.json"
    file.write_bytes(
        record(
            machine.source(), (), Settings(accelerators=AcceleratorSettings(types=types))
        ).encode()
    )
    shutil.rmtree(machine.root)

    assert len(expected.accelerators) == 6
    assert replay(snapshot.load(file), DEFAULTS) == expected
    assert "1650124014249" not in file.read_text()
    assert "secret-host" not in file.read_text()


@pytest.mark.parametrize(
    "saved", [bytes, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")]
)
def test_format_1_is_still_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "copy").write_bytes(saved(SAMPLE.read_bytes()))
    inventory = replay(snapshot.load(tmp_path / "copy"), DEFAULTS)
    assert verdicts(inventory) == ["healthy", "unhealthy lost"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "not a snapshot: Input data was truncated"),
        (b'{"format_version": 1, "readings": {"fi', "not a snapshot: Input data was truncated"),
        (b'{"schema_version": 1, "disks": []}', "missing required field `format_version`"),
        (b'{"format_version": 1, "readings": {"files": 3}}', "got `int` - at `.*readings.files`"),
        (b'{"format_version": 2}', "has format 2, and this release reads up to 1"),
        (b"\x1f\x8b\x08", "not UTF-8"),
        pytest.param(b'{"x":' + b"[" * 100_000, "not a snapshot", id="nested"),
    ],
)
def test_a_bad_snapshot_is_explained(tmp_path, content, complaint):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(NodeAgentError, match=complaint):
        snapshot.load(tmp_path / "file")


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(NodeAgentError, match="No such file"):
        snapshot.load(tmp_path / "file")
    (tmp_path / "file").touch()
    os.truncate(tmp_path / "file", 2**36)
    with pytest.raises(NodeAgentError, match="limit of 64 MiB"):
        snapshot.load(tmp_path / "file")
