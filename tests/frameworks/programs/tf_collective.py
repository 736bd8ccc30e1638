"""Sums a number from each task. With an argument, it asks the Python API in place of TF_CONFIG."""

import os
import sys

import tensorflow as tf

import nodeagent

resolver = None
if sys.argv[1:]:
    del os.environ["TF_CONFIG"]
    resolver = nodeagent.cluster_resolver()
    assert resolver.num_accelerators() == {}
    assert resolver.master() == f"grpc://{nodeagent.this_member().address}"
strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
value = {"chief": 1.0, "worker": 10.0}[strategy.cluster_resolver.task_type]


def step():
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.constant(value))


print("sum", float(strategy.run(tf.function(step))))
