"""A buffer of short runs of steps, such as those taken under one subgoal."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree, Segment, batched_zeros, index, zero_where
from jaxrl_hier.replay._buffer import ReplayBuffer


class SegmentBuffer(NamedTuple):
    """Finished segments, and the unfinished one of each environment."""

    finished: ReplayBuffer
    unfinished: PyTree
    """`[num_envs, T, ...]`."""

    @classmethod
    def init(cls, step: PyTree, end: PyTree, *, length: int, num_envs: int, capacity: int) -> Self:
        """Return an empty buffer for steps and ends shaped like these examples."""
        segment = Segment(batched_zeros(step, length), jnp.zeros(length, bool), end)
        unfinished = batched_zeros(step, num_envs, length)
        return cls(ReplayBuffer.init(segment, capacity=capacity), unfinished)

    def add(self, step: PyTree, end: PyTree, slot: jax.Array, last: jax.Array) -> "SegmentBuffer":
        """Write each environment's step, and store the segments of which it is the `last`.

        All arguments are `[num_envs, ...]`. `slot` is the step's index in its segment, so 0 starts
        a segment and drops an unfinished one.
        """
        num_envs, length = jax.tree.leaves(self.unfinished)[0].shape[:2]
        mask = jnp.arange(length) <= slot[:, None]
        steps = jax.tree.map(
            lambda old, new: old.at[jnp.arange(num_envs), slot].set(new), self.unfinished, step
        )
        steps = zero_where(~mask, steps)
        return SegmentBuffer(self.finished.add(Segment(steps, mask, end), last), steps)

    def sample(self, key: jax.Array, count: int) -> Segment:
        """Draw finished segments: steps and mask are `[T, count, ...]`, ends `[count, ...]`."""
        return self.at(jax.random.randint(key, (count,), 0, self.finished.size))

    def at(self, rows: jax.Array) -> Segment:
        """Return the finished segments at these indices `[count]`, shaped as by `sample`."""
        steps, mask, end = index(self.finished.items, rows)
        return Segment(jax.tree.map(lambda x: x.swapaxes(0, 1), steps), mask.T, end)
