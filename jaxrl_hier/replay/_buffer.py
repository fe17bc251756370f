"""A first-in-first-out buffer of any PyTree."""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, batched_zeros, index


class ReplayBuffer(NamedTuple):
    """The latest `capacity` items, sampled uniformly with replacement."""

    items: PyTree
    position: jax.Array
    """The next item goes at this index."""
    size: jax.Array

    @classmethod
    def init(cls, example: PyTree, *, capacity: int) -> Self:
        """Return an empty buffer for items shaped like `example`."""
        zero = jnp.zeros((), jnp.int32)
        return cls(batched_zeros(example, capacity), zero, jnp.copy(zero))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    def add(self, items: PyTree, keep: jax.Array | None = None) -> "ReplayBuffer":
        """Append `items [B, ...]` in order, or only those where `keep [B]` is true."""
        count, capacity = len(jax.tree.leaves(items)[0]), self.capacity
        require(count <= capacity, f"A capacity of {capacity} cannot take {count} items at once.")
        keep = jnp.ones(count, bool) if keep is None else keep
        slots = jnp.where(keep, (self.position + jnp.cumsum(keep) - 1) % capacity, capacity)
        added = keep.sum(dtype=jnp.int32)
        return ReplayBuffer(
            jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self.items, items),
            (self.position + added) % capacity,
            jnp.minimum(self.size + added, capacity),
        )

    def take(self, positions: jax.Array) -> PyTree:
        """Return the items at `positions [...]`."""
        return index(self.items, positions)

    def contents(self) -> PyTree:
        """Return the stored items as NumPy arrays, oldest first. This does not work under `jit`."""
        size, position = int(self.size), int(self.position)
        return index(jax.device_get(self.items), np.arange(position - size, position))

    def sample(self, key: jax.Array, count: int) -> PyTree:
        """Draw items `[count, ...]`. An empty buffer gives zeros."""
        return _sample(self, key, int(count))

    def sample_positions(self, key: jax.Array, count: int) -> jax.Array:
        """Draw `count` indices into `items`."""
        return jax.random.randint(key, (count,), 0, self.size)


@functools.partial(jax.jit, static_argnames="count", inline=True)
def _sample(buffer: ReplayBuffer, key: jax.Array, count: int) -> PyTree:
    return buffer.take(buffer.sample_positions(key, count))
