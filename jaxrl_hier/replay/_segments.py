"""A buffer of short runs of steps, such as those taken under one subgoal."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree
from jaxrl_hier.core._trees import batched_zeros, index, select, zero_where
from jaxrl_hier.replay._ring import Ring


class Segment(NamedTuple):
    """Up to T consecutive steps of one episode."""

    steps: PyTree
    """`[T, ...]`, with zeros after the last valid step."""
    mask: jax.Array
    """`[T]`, true for valid steps."""
    ending: PyTree
    """What only the last step supplies, such as the observation after it."""

    def following(self, values: PyTree, final: PyTree) -> PyTree:
        """Move `values [T, ...]` one step earlier, with `final [...]` after the last valid step."""
        followed = jnp.roll(self.mask, -1, 0).at[-1].set(False)
        return select(~followed, final, jax.tree.map(lambda x: jnp.roll(x, -1, 0), values))


class SegmentRing(NamedTuple):
    """Finished segments, and the unfinished one of each environment copy."""

    finished: Ring
    unfinished: PyTree
    """`[copies, T, ...]`."""

    @classmethod
    def init(cls, step: PyTree, ending: PyTree, *, length: int, copies: int, capacity: int) -> Self:
        """Return an empty buffer for steps and endings shaped like these examples."""
        segment = Segment(batched_zeros(step, length), jnp.zeros(length, bool), ending)
        return cls(Ring.init(segment, capacity=capacity), batched_zeros(step, copies, length))

    def add(self, step: PyTree, ending: PyTree, slot: jax.Array, last: jax.Array) -> "SegmentRing":
        """Write each copy's step at its `slot`, and store the segments for which it is the `last`.

        All arguments are `[copies, ...]`. Slot 0 starts a segment and drops an unfinished one.
        """
        copies, length = jax.tree.leaves(self.unfinished)[0].shape[:2]
        mask = jnp.arange(length) <= slot[:, None]
        steps = jax.tree.map(
            lambda old, new: old.at[jnp.arange(copies), slot].set(new), self.unfinished, step
        )
        steps = zero_where(~mask, steps)
        return SegmentRing(self.finished.add(Segment(steps, mask, ending), last), steps)

    def sample(self, key: jax.Array, count: int) -> Segment:
        """Draw finished segments: steps `[T, count, ...]`, mask `[T, count]`, `[count, ...]`."""
        return self.at(jax.random.randint(key, (count,), 0, self.finished.size))

    def at(self, rows: jax.Array) -> Segment:
        """Return the finished segments in these places `[count]`, shaped as by `sample`."""
        steps, mask, ending = index(self.finished.items, rows)
        return Segment(jax.tree.map(lambda x: x.swapaxes(0, 1), steps), mask.T, ending)
