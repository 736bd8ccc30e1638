import jax
import numpy

import nodeagent

nodeagent.initialize_jax(initialization_timeout=200)
values = numpy.array([10.0 ** jax.process_index()])
print("sum", float(jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i")(values)[0]))
