"""Where the episodes lie in a replay buffer, for n-step returns and hindsight."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier.core import merge_time
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.replay._buffer import ReplayBuffer


class EpisodeIndex(NamedTuple):
    """Goes beside a `ReplayBuffer` of the same capacity, and finds the later steps of an episode.

    That buffer must get every step of all environments, as `buffer.add(merge_time(steps))`. A
    *position* is an index into its `items`.
    """

    episode_steps: ReplayBuffer
    """This holds the index of each stored step within its episode."""
    latest: jax.Array
    """`[num_envs]`: that index, for each environment's latest step."""

    @classmethod
    def init(cls, *, num_envs: int, capacity: int) -> Self:
        """Return the index of an empty buffer."""
        steps = ReplayBuffer.init(jnp.zeros((), jnp.int32), capacity=capacity)
        return cls(steps, jnp.full(num_envs, -1, jnp.int32))

    def add(self, first: jax.Array) -> "EpisodeIndex":
        """Note steps `[T, num_envs]`, each flagged if it is the `first` of an episode."""

        def count(step: jax.Array, first: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (jnp.where(first, 0, step + 1),) * 2

        latest, steps = scan(count, self.latest, first)
        return EpisodeIndex(self.episode_steps.add(merge_time(steps)), latest)

    def later(self, positions: jax.Array, offsets: jax.Array) -> jax.Array:
        """Return the positions of the same environments' steps, `offsets` steps later."""
        return (positions + offsets * len(self.latest)) % self.episode_steps.capacity

    def remaining(self, positions: jax.Array, *, at_most: int | None = None) -> jax.Array:
        """Count the stored steps that follow each position in its episode, by bisection."""
        steps, num_envs = self.episode_steps, len(self.latest)
        at_most = steps.capacity // num_envs if at_most is None else at_most
        newer = (steps.position - 1 - positions) % steps.capacity
        limit, start = jnp.minimum(newer // num_envs, at_most), steps.items[positions]

        def extend(bit: jax.Array, count: jax.Array) -> jax.Array:
            further = count + (1 << (bits - 1 - bit))
            is_same = steps.items[self.later(positions, further)] == start + further
            return jnp.where((further <= limit) & is_same, further, count)

        bits = at_most.bit_length()
        return jax.lax.fori_loop(0, bits, extend, jnp.zeros_like(positions))

    def window(self, positions: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
        """Return the positions `[length, B]` of consecutive steps, and a mask of the real ones.

        Where an episode has no more stored steps, its last position is repeated and masked.
        """
        offsets = jnp.arange(length)[:, None]
        remaining = self.remaining(positions, at_most=length - 1)
        return self.later(positions, jnp.minimum(offsets, remaining)), offsets <= remaining
