import io
import os
import subprocess

import pytest
from google.protobuf import proto, text_format

from nodeagent.tf.protos import DeviceAttributes
from tests.support.jobs import StoredCluster, with_gpus

PS, WORKER = "/job:ps/replica:0/task:0/device:", "/job:worker/replica:0/task:1/device:"
GPUS = [f"{WORKER}GPU:0", f"{WORKER}GPU:1"]


@pytest.fixture
def cluster(sandbox, tmp_path):
    cluster = StoredCluster(tmp_path).install(sandbox)
    cluster.add("gone", advertisement=with_gpus(3), down=True)
    cluster.add("busy", advertisement=with_gpus(2))
    cluster.add("store", "ps")
    return cluster


def test_the_devices_of_members_that_are_up_are_listed_despite_a_damaged_record(sandbox, cluster):
    cluster.damage("stray")
    result = sandbox.nodeagent("devices")
    assert result.stdout.splitlines() == [f"{PS}CPU:0", f"{WORKER}CPU:0", *GPUS]
    assert "nodes/stray" in result.stderr


@pytest.mark.usefixtures("cluster")
class TestPatterns:
    def test_a_pattern_selects(self, sandbox):
        assert sandbox.nodeagent("devices", "/job:worker/device:GPU:*").stdout.split() == GPUS
        assert sandbox.nodeagent("devices", " GPU:1\r").stdout.split() == GPUS[1:]
        assert sandbox.nodeagent("devices", "/gpu:*", "--first").stdout.split() == GPUS[:1]

    @pytest.mark.parametrize(
        ("arguments", "status", "says"),
        [
            (["/device:TPU:*", "--first"], 1, "no device matches /device:TPU:*"),
            (["/device:gpu"], 0, "the device types are CPU, GPU"),
            (["/gpu:2"], 0, "Only members that are down"),
            (["--cluster", "other"], 0, "other has no members"),
            (["/job:my-job"], 2, "at character 8"),
        ],
    )
    def test_finding_nothing_is_explained(self, sandbox, arguments, status, says):
        result = sandbox.nodeagent("devices", *arguments, status=status)
        assert result.stdout == ""
        assert says in result.stderr


@pytest.mark.usefixtures("cluster")
class TestFormats:
    def test_json_says_how_each_device_compiles(self, sandbox):
        [device] = sandbox.json("devices", "/gpu:1")["devices"]
        assert (device["name"], device["node"], device["uuid"]) == (GPUS[1], "busy", "GPU-1abc")
        assert device["xla"] == {
            "compilation_device": "XLA_GPU_JIT",
            "pjrt_platform": "cuda",
            "ordinal": 1,
            "multiple_streams": True,
        }

    def test_attributes_come_as_a_stream_or_as_one_bare_message(self, sandbox):
        def printed(*arguments):
            return sandbox.nodeagent("devices", "/gpu:*", "--format", *arguments, text=False).stdout

        texts = printed("TEXT").split(b"\n\n")
        messages = [text_format.Parse(text, DeviceAttributes()) for text in texts]
        assert [message.name for message in messages] == GPUS
        stream = io.BytesIO(printed("binary"))
        parsed = [proto.parse_length_prefixed(DeviceAttributes, stream) for _ in range(3)]
        assert parsed == [*messages, None]
        assert DeviceAttributes.FromString(printed("binary", "--first")) == messages[0]

    def test_a_terminal_gets_a_table_and_never_binary(self, sandbox):
        reader, terminal = os.openpty()
        on_terminal = {"stdout": terminal, "stderr": subprocess.DEVNULL, "env": {"COLUMNS": "80"}}
        assert sandbox.start("nodeagent", "devices", "--format=binary", **on_terminal).wait() == 2
        assert sandbox.start("nodeagent", "devices", **on_terminal).wait() == 0
        shown = os.read(reader, 2**16).decode()
        os.close(reader)
        os.close(terminal)
        assert all(text in shown for text in (GPUS[0], "busy", "Tesla T4", "16 GiB"))
