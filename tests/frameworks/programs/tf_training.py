"""Adds up a number from each task at each step, with a checkpoint in TensorFlow's format."""

import tensorflow as tf
import training

import nodeagent

strategy = tf.distribute.MultiWorkerMirroredStrategy(nodeagent.cluster_resolver())
rank = strategy.cluster_resolver.task_id


@tf.function
def replica_sum():
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.constant(10.0**rank))


def reduce():
    return strategy.run(replica_sum)


state = tf.train.Checkpoint(step=tf.Variable(0), total=tf.Variable(0.0))
if training.RESUME_FROM:
    state.read(f"{training.RESUME_FROM}/state").assert_consumed()
for step in training.steps(int(state.step), rank, reduce):
    state.total.assign_add(step * reduce())
    state.step.assign(step)
    if step % training.SAVE_EVERY == 0 and rank == 0:
        state.write(f"{training.SAVES}/step-{step}/state")
        (training.SAVES / f"step-{step}.done").touch()
print("result", float(state.total))
