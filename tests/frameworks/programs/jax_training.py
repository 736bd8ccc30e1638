"""A sharded array, of which each process saves its own part with Orbax."""

import jax
import numpy
import orbax.checkpoint as ocp
import training
from jax.experimental import multihost_utils

import nodeagent

nodeagent.initialize_jax(initialization_timeout=200)
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"))
weights = jax.jit(lambda: jax.numpy.arange(8.0), out_shardings=sharding)()
update = jax.jit(lambda w, step: w - jax.numpy.sin(w.sum() * step + w), out_shardings=sharding)

alone = ocp.options.MultiprocessingOptions(primary_host=None)
arrays = ocp.type_handlers.ArrayHandler(
    primary_host=None, replica_id=None, use_replica_parallel=False
)
registry = ocp.type_handlers.create_type_handler_registry((jax.Array, arrays))
handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, type_handler_registry=registry)
saver = ocp.Checkpointer(handler, multiprocessing_options=alone)

done = 0
if training.RESUME_FROM:
    how = {"weights": ocp.ArrayRestoreArgs(sharding=sharding)}
    weights = saver.restore(training.RESUME_FROM, restore_args=how)["weights"]
    done = int(training.RESUME_FROM.rpartition("-")[2])

for step in training.steps(
    done, jax.process_index(), lambda: multihost_utils.sync_global_devices("busy")
):
    weights = update(weights, step)
    if step % training.SAVE_EVERY == 0:
        saver.save(training.SAVES / f"step-{step}", {"weights": weights})
        (training.SAVES / f"step-{step}.done").touch()
print("result", numpy.asarray(multihost_utils.process_allgather(weights, tiled=True)).tolist())
