"""What the agents' functions of raw observations share."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import PyTree, zeros
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest


def as_arrays(name: str, space: Space, x: PyTree) -> tuple[PyTree, tuple[int, ...]]:
    """Return members of a space as JAX arrays, and the leading axes to which they broadcast."""
    examples = [zeros(part) for part in leaf_spaces(space)]
    shapes = jax.tree.map(np.shape, zeros(space))
    wanted = f"{name} must have the shape {shapes} after any leading axes"
    require(
        isinstance(x, Mapping) or not isinstance(space, spaces.Dict),
        f"{wanted}, so it must be a dict, not {type(x).__name__}.",
    )
    try:
        values = zip(leaf_values(space, x), examples, strict=True)
        arrays = [jnp.asarray(value, example.dtype) for value, example in values]
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{wanted}: {type(error).__name__}: {error}") from error
    given = jax.tree.map(np.shape, nest(space, arrays))
    pairs = list(zip(arrays, examples, strict=True))
    require(
        all(a.ndim >= b.ndim and a.shape[a.ndim - b.ndim :] == b.shape for a, b in pairs),
        f"{wanted}, but has {given}.",
    )
    try:
        leading = np.broadcast_shapes(*(a.shape[: a.ndim - b.ndim] for a, b in pairs))
    except ValueError:
        raise UsageError(f"The leading axes do not agree within {name}: {given}.") from None
    return nest(space, [jnp.broadcast_to(a, leading + b.shape) for a, b in pairs]), leading


def map_items(function: Callable[..., PyTree], **arguments: tuple[Space, PyTree]) -> PyTree:
    """Apply a function of one item to members of some spaces, whose leading axes broadcast.

    The function gets them by name, except for those that are None.
    """
    arguments = {name: pair for name, pair in arguments.items() if pair[1] is not None}
    read = [as_arrays(name, *pair) for name, pair in arguments.items()]
    try:
        leading = np.broadcast_shapes(*(own for _, own in read))
    except ValueError:
        axes = {name: own for name, (_, own) in zip(arguments, read, strict=True)}
        raise UsageError(f"The leading axes do not agree: {axes}.") from None

    def flattened(tree: PyTree, rank: int) -> PyTree:
        def one(x: jax.Array) -> jax.Array:
            item = x.shape[rank:]
            return jnp.broadcast_to(x, leading + item).reshape(int(np.prod(leading)), *item)

        return jax.tree.map(one, tree)

    flat = [flattened(tree, len(own)) for tree, own in read]
    results = jax.vmap(function)(**dict(zip(arguments, flat, strict=True)))
    return jax.tree.map(lambda x: x.reshape(leading + x.shape[1:]), results)


def vectors(size: int) -> Space:
    """Return the space of all vectors of a size."""
    return spaces.Box(-np.inf, np.inf, (size,))
