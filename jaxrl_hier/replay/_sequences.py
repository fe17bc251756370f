"""A buffer of whole episodes, sampled in chunks."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree
from jaxrl_hier.core._trees import batched_zeros, index, merge_time, zero_where
from jaxrl_hier.replay._ring import Ring


class Chunk(NamedTuple):
    """Consecutive rows of one episode, for each of B sequences."""

    rows: PyTree
    """`[T, B, ...]`, with zeros after an episode's last row."""
    mask: jax.Array
    """`[T, B]`, true for real rows."""
    first: jax.Array
    """`[T, B]`, true for the row that opens an episode."""


class SequenceRing(NamedTuple):
    """Each environment copy's latest rows, in order. An episode of n steps has n + 1 rows."""

    rings: Ring
    """One for each copy. An item is a row with its place in its episode."""
    place: jax.Array
    """`[copies]`: that of each copy's latest row."""

    @classmethod
    def init(cls, row: PyTree, *, copies: int, capacity: int) -> Self:
        """Return an empty buffer for `capacity` rows in all, shaped like the example."""
        place = jnp.zeros((), jnp.int32)
        ring = jax.eval_shape(lambda: Ring.init((row, place), capacity=capacity // copies))
        return cls(*batched_zeros((ring, place), copies))

    def add(self, rows: PyTree, openings: PyTree, first: jax.Array) -> "SequenceRing":
        """Append each step's row. Where it is the `first` of an episode, its opening goes before.

        All arguments are `[T, copies, ...]`.
        """

        def count(place: jax.Array, first: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (jnp.where(first, 0, place) + 1,) * 2

        place, places = jax.lax.scan(count, self.place, first)
        items, keep = merge_time(
            jax.tree.map(
                lambda opening, row: jnp.stack([opening, row], 1),
                ((openings, jnp.zeros_like(places)), first),
                ((rows, places), jnp.ones_like(first)),
            )
        )
        return SequenceRing(jax.vmap(Ring.add, (0, 1, 1))(self.rings, items, keep), place)

    def sample(self, key: jax.Array, count: int, length: int) -> Chunk:
        """Draw chunks that each lie within one episode. Those of short episodes are padded.

        A chunk is laid at a random offset over a random row, and pushed back inside the episode if
        it sticks out. So an episode's last row, which may end the task, is drawn about half as
        often as those in its middle, where a uniform start would make that 1 / `length`.
        """
        _, places = self.rings.items
        copies, capacity = places.shape
        draws = jax.random.bits(key, (3, count), jnp.uint32).astype(jnp.int32) & (2**31 - 1)
        copy, offset = draws[0] % copies, draws[1] % length
        size, position = self.rings.size[copy], self.rings.position[copy]
        chosen = draws[2] % jnp.maximum(size, 1)  # counted from the oldest row

        def at(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
            return copy, (position - size + chosen + shift) % capacity

        shifts = jnp.arange(1 - length, length)[:, None]
        stored = (chosen + shifts >= 0) & (chosen + shifts < size)
        joined = stored & (places[at(shifts)] == places[at(jnp.array(0))] + shifts)
        before, after = joined[: length - 1].sum(0), joined[length:].sum(0)
        offset = jnp.minimum(jnp.maximum(offset, length - 1 - after), before)

        shifts = jnp.arange(length)[:, None] - offset
        mask, (rows, places) = shifts <= after, index(self.rings.items, at(shifts))
        return Chunk(zero_where(~mask, rows), mask, mask & (places == 0))
