"""Other libraries' states, made fit to be carried through a compiled loop."""

import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree


def with_fixed_types(state: PyTree, *, like: PyTree = None) -> PyTree:
    """Return a copy whose numbers are arrays with definite dtypes: their own, or those of `like`.

    Every dict in it is new, so a library that changes its dicts in place leaves the original alone.
    """
    if like is None:
        like = jax.tree.map(jnp.asarray, state)
    return jax.tree.map(lambda x, model: jnp.asarray(x).astype(model.dtype), state, like)
