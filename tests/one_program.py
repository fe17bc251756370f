"""Op by op, JAX compiles a program for each operation and shape, which takes most tests' time."""

import jax
import numpy as np

Array = np.ndarray | np.generic | jax.Array


def compiled(function):
    """Make a function one program, whose results are NumPy arrays.

    The arrays among its arguments are traced. A call whose other arguments are the same objects as
    in an earlier one reuses its program.
    """
    programs = {}

    def call(*args, **keywords):
        leaves, structure = jax.tree.flatten((args, keywords))
        arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, Array)}

        def traced(arrays):
            args, keywords = structure.unflatten(arrays.get(i, x) for i, x in enumerate(leaves))
            return function(*args, **keywords)

        key = structure, *(None if i in arrays else id(x) for i, x in enumerate(leaves))
        return jax.device_get(programs.setdefault(key, jax.jit(traced))(arrays))

    return call
