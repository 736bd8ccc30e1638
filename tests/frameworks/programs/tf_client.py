"""Starts this node's server, runs an op on each named device, and reports what TensorFlow found."""

import io
import json
import subprocess
import sys

import tensorflow as tf
from google.protobuf import json_format, proto, text_format
from tensorflow.core.framework.device_attributes_pb2 import DeviceAttributes
from tensorflow.python.client import device_lib

from nodeagent.tf import protos

v1 = tf.compat.v1


def nodeagent(*arguments):
    return subprocess.check_output(["nodeagent", *arguments])


def check_schema(ours, theirs):
    for field in ours.fields:
        twin = theirs.fields_by_name[field.name]
        for fact in ("number", "type", "is_repeated", "json_name"):
            assert getattr(field, fact) == getattr(twin, fact), (field.full_name, fact)
        if field.message_type:
            check_schema(field.message_type, twin.message_type)


def described(messages):
    return [json_format.MessageToDict(message) for message in messages]


for theirs in (tf.train.ServerDef.DESCRIPTOR, DeviceAttributes.DESCRIPTOR):
    check_schema(protos.POOL.FindMessageTypeByName(theirs.full_name), theirs)

flags = ["server-def", "--coordination-service", "--device-filter=/job:ps", "--format"]
server_def = text_format.Parse(nodeagent(*flags, "text"), tf.train.ServerDef())
assert json_format.Parse(nodeagent(*flags, "json"), tf.train.ServerDef()) == server_def
server = tf.distribute.Server(server_def)

with tf.Graph().as_default(), v1.Session(server.target) as session:
    placed = {}
    for name in sys.argv[1:]:
        number = v1.placeholder(tf.float32, [])
        with tf.device(name):
            square = tf.square(number)
        run = v1.RunMetadata()
        options = v1.RunOptions(output_partition_graphs=True)
        result = session.run(square, {number: 7}, options, run)
        devices = {node.device for graph in run.partition_graphs for node in graph.node}
        placed[name] = [float(result), name in devices]
    served = [device.name for device in session.list_devices()]

stream = io.BytesIO(nodeagent("devices", "/job:worker", "--format=binary"))
ours = list(iter(lambda: proto.parse_length_prefixed(DeviceAttributes, stream), None))
texts = nodeagent("devices", "/job:worker", "--format=text").split(b"\n\n")
assert [text_format.Parse(text, DeviceAttributes()) for text in texts] == ours

theirs = described(device_lib.list_local_devices())
print(json.dumps({"placed": placed, "served": served, "ours": described(ours), "theirs": theirs}))
