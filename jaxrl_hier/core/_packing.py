"""A PyTree of arrays as one array of bytes, to keep as a single state or to fetch at once."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core._protocol import PyTree


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def to_bytes(tree: PyTree) -> jax.Array:
    leaves = [jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(tree)]
    return jnp.concatenate([x.ravel().view(np.uint8) for x in leaves])


def from_bytes(data: jax.Array, shapes: PyTree) -> PyTree:
    """Undo `to_bytes`, for a tree of these shapes and dtypes."""
    wanted, structure = jax.tree.flatten(shapes)
    leaves = []
    for leaf in wanted:
        plain = jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf
        own, data = jnp.split(data, [plain.size * plain.dtype.itemsize])
        array = own.view(plain.dtype).reshape(plain.shape)
        leaves.append(jax.random.wrap_key_data(array) if is_key(leaf) else array)
    return jax.tree.unflatten(structure, leaves)


def host_reader(shapes: PyTree) -> Callable[[jax.Array], PyTree]:
    """Return a function that fetches `to_bytes` of such a tree, and gives it as NumPy arrays."""
    leaves, structure = jax.tree.flatten(shapes)
    starts = np.cumsum([0, *(math.prod(x.shape) * x.dtype.itemsize for x in leaves)]).tolist()
    places = [(x.shape, x.dtype, start) for x, start in zip(leaves, starts, strict=False)]

    def read(data: jax.Array) -> PyTree:
        buffer = np.asarray(data)
        arrays = [np.ndarray(shape, dtype, buffer, start) for shape, dtype, start in places]
        return jax.tree.unflatten(structure, arrays)

    return read
