"""What an update needs of a network's parameters, whichever library made them."""

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core import PyTree


def require_trainable(name: str, params: PyTree) -> None:
    """Refuse a PyTree that holds anything but floats, such as a module's activation or its keys."""
    for path, leaf in jax.tree.leaves_with_path(params):
        dtype = getattr(leaf, "dtype", None)
        if not (isinstance(leaf, float) if dtype is None else jnp.issubdtype(dtype, jnp.inexact)):
            kind = type(leaf).__name__ if dtype is None else f"an array of {dtype}"
            raise UsageError(
                f"{name}{jax.tree_util.keystr(path)} must be an array of floats, got {kind}. Pass "
                "the parameters alone, as from eqx.partition(module, eqx.is_inexact_array) or "
                "nnx.split(module, nnx.Param, ...), and rebuild the module in the model's function."
            )
