"""A buffer of whole episodes, sampled in chunks. A row is an observation and the step to it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import PyTree, batched_zeros, index, merge_time, zero_where
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.replay._buffer import ReplayBuffer


class Chunk(NamedTuple):
    """Consecutive rows of one episode, for each of B sequences."""

    rows: PyTree
    """`[T, B, ...]`, with zeros after an episode's last row."""
    mask: jax.Array
    """`[T, B]`, true for real rows."""
    first: jax.Array
    """`[T, B]`, true for the row that opens an episode."""


class SequenceBuffer(NamedTuple):
    """Each environment's latest rows, in order. An episode of n steps has n + 1 rows."""

    rings: ReplayBuffer
    """There is one buffer for each environment. An item is a row and its index in its episode."""
    episode_step: jax.Array
    """`[num_envs]`: that index, for each environment's latest row."""

    @classmethod
    def init(cls, row: PyTree, *, num_envs: int, capacity: int) -> Self:
        """Return an empty buffer for `capacity` rows in all, shaped like the example."""
        step = jnp.zeros((), jnp.int32)
        one = jax.eval_shape(lambda: ReplayBuffer.init((row, step), capacity=capacity // num_envs))
        return cls(*batched_zeros((one, step), num_envs))

    @classmethod
    def holding(cls, rows: PyTree, openings: PyTree, first: jax.Array) -> "SequenceBuffer":
        """Return a full buffer of just these steps `[T, 1]`. This does not work under `jit`."""
        starts, count = np.flatnonzero(first), len(first)
        latest = np.maximum.accumulate(np.where(np.ravel(first), np.arange(count), 0))
        steps = (np.arange(1, count + 1) - latest).astype(np.int32)

        def joined(row: PyTree, opening: PyTree) -> jax.Array:
            return jnp.asarray(
                np.insert(np.asarray(row), starts, opening[starts], 0).swapaxes(0, 1)
            )

        items = jax.tree.map(joined, rows, openings), jnp.asarray(np.insert(steps, starts, 0)[None])
        size = jnp.full(1, count + len(starts), jnp.int32)
        return cls(ReplayBuffer(items, jnp.zeros_like(size), size), jnp.asarray(steps[-1:]))

    def add(self, rows: PyTree, openings: PyTree, first: jax.Array) -> "SequenceBuffer":
        """Append each step's row. Before the `first` step of an episode goes its opening row.

        All arguments are `[T, num_envs, ...]`.
        """

        def count(step: jax.Array, first: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (jnp.where(first, 0, step) + 1,) * 2

        last_step, steps = scan(count, self.episode_step, first)
        items, keep = merge_time(
            jax.tree.map(
                lambda opening, row: jnp.stack([opening, row], 1),
                ((openings, jnp.zeros_like(steps)), first),
                ((rows, steps), jnp.ones_like(first)),
            )
        )
        rings = jax.vmap(ReplayBuffer.add, (0, 1, 1))(self.rings, items, keep)
        return SequenceBuffer(rings, last_step)

    def sample(self, key: jax.Array, count: int, length: int) -> Chunk:
        """Draw chunks that each lie within one episode. Those of short episodes are padded.

        A chunk is laid at a random offset over a random row, and pushed back inside the episode if
        it sticks out. So an episode's last row, which may end the task, is drawn about half as
        often as those in its middle, where a uniform start would make that 1 / `length`.
        """
        _, steps = self.rings.items
        num_envs, capacity = steps.shape
        draws = jax.random.bits(key, (3, count), jnp.uint32).astype(jnp.int32) & (2**31 - 1)
        env, offset = draws[0] % num_envs, draws[1] % length
        size, position = self.rings.size[env], self.rings.position[env]
        chosen = draws[2] % jnp.maximum(size, 1)  # It is counted from the oldest row.

        def at(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
            return env, (position - size + chosen + shift) % capacity

        shifts = jnp.arange(1 - length, length)[:, None]
        stored = (chosen + shifts >= 0) & (chosen + shifts < size)
        same_episode = stored & (steps[at(shifts)] == steps[at(jnp.array(0))] + shifts)
        before, after = same_episode[: length - 1].sum(0), same_episode[length:].sum(0)
        offset = jnp.minimum(jnp.maximum(offset, length - 1 - after), before)

        shifts = jnp.arange(length)[:, None] - offset
        mask = shifts <= after
        rows, steps = index(self.rings.items, at(shifts))
        return Chunk(zero_where(~mask, rows), mask, mask & (steps == 0))
