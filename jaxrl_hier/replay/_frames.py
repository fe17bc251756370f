"""A replay of transitions between images, in which each frame is stored once."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxrl_hier.core import PyTree, Transition, index, merge_time
from jaxrl_hier.core._images import frames_shape, is_image
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.replay._buffer import ReplayBuffer

_TRANSITIONS_PER_SPARE_FRAME = 8


class FrameBuffer(NamedTuple):
    """Holds `Transition`s between stacks of K frames, in about 1 / 2K of the usual memory.

    A frame that repeats one of the step before is stored as a reference to it. The pixels are
    compared, so any images come back unchanged. Each episode starts with K extra frames. If those
    are more than one for eight steps, or the stacks do not slide, fewer transitions are kept.
    """

    transitions: ReplayBuffer
    """In these, each frame is replaced by its position in `frames`."""
    frames: PyTree
    """This is shaped like an observation, with a `ReplayBuffer` for each image and else None."""
    intact: jax.Array
    """This many of the newest transitions have all their frames."""

    @classmethod
    def init(cls, example: Transition, space: Space, *, num_envs: int, capacity: int) -> Self:
        """Return an empty buffer for transitions like `example`, with observations in `space`."""
        stored: list[jax.Array] = []
        frames: list[ReplayBuffer | None] = []
        for part, x in zip(leaf_spaces(space), leaf_values(space, example.obs), strict=True):
            if not is_image(part):
                stored.append(x)
                frames.append(None)
                continue
            count = frames_shape(part)[0]
            in_use = 2 * count * (count + 1) * num_envs  # The next step may still refer to these.
            room = capacity + capacity // _TRANSITIONS_PER_SPARE_FRAME + in_use
            stored.append(jnp.zeros((count,) * (count > 1), jnp.int32))
            frames.append(ReplayBuffer.init(x[0] if count > 1 else x, capacity=room))
        example = example.map_obs(lambda _: nest(space, stored))
        transitions = ReplayBuffer.init(example, capacity=capacity)
        return cls(transitions, nest(space, frames), jnp.zeros((), jnp.int32))

    @property
    def size(self) -> jax.Array:
        return jnp.minimum(self.intact, self.transitions.size)

    def add(self, steps: Transition) -> "FrameBuffer":
        """Append transitions `[T, num_envs]`, at the positions that `EpisodeIndex` expects."""
        return scan(lambda buffer, step: (buffer._add_step(step), None), self, steps)[0]

    def take(self, positions: jax.Array) -> Transition:
        """Return the transitions at `positions [...]`."""

        def restored(x: jax.Array, frames: ReplayBuffer | None) -> jax.Array:
            return x if frames is None else frames.take(x)

        stored = self.transitions.take(positions)
        return stored.map_obs(lambda obs: jax.tree.map(restored, obs, self.frames))

    def contents(self) -> Transition:
        """Return the transitions as NumPy arrays, oldest first. This does not work under `jit`."""
        host = jax.device_get(self)
        return host.take(host.transitions.position + np.arange(-int(self.size), 0))

    def sample(self, key: jax.Array, count: int) -> Transition:
        """Draw transitions `[count, ...]`."""
        return self.take(self.sample_positions(key, count))

    def sample_positions(self, key: jax.Array, count: int) -> jax.Array:
        """Draw `count` positions for `take`."""
        ages = jax.random.randint(key, (count,), 0, self.size)
        return (self.transitions.position - 1 - ages) % self.transitions.capacity

    def _add_step(self, step: Transition) -> "FrameBuffer":
        transitions, num_envs = self.transitions, len(step.reward)
        ages = (transitions.position - 1 - jnp.arange(transitions.capacity)) % transitions.capacity
        latest = index(transitions.items.next_obs, transitions.position + jnp.arange(-num_envs, 0))
        kept = [self.size]

        def store(
            obs: jax.Array, next_obs: jax.Array, latest: jax.Array, held: jax.Array, old: PyTree
        ) -> PyTree:
            if old is None:
                return obs, next_obs, None
            shape = (num_envs, -1, *old.items.shape[1:])
            known = latest.reshape(num_envs, -1)
            new, before = _store(old, obs.reshape(shape), known, self.size >= num_envs)
            is_older = jnp.arange(known.shape[1]) < known.shape[1] - 1
            new, after = _store(new, next_obs.reshape(shape), jnp.roll(before, -1, 1), is_older)
            written = (new.position - old.position) % old.capacity
            is_lost = (held - old.position) % old.capacity < written
            kept.append(jnp.where(is_lost.reshape(len(ages), -1).any(1), ages, self.size).min())
            return before.reshape(latest.shape), after.reshape(latest.shape), new

        results = jax.tree.map(
            store, step.obs, step.next_obs, latest, transitions.items.obs, self.frames
        )
        obs, next_obs, frames = (
            jax.tree.map(lambda _, result, i=i: result[i], step.obs, results) for i in range(3)
        )
        transitions = transitions.add(step._replace(obs=obs, next_obs=next_obs))
        intact = jnp.minimum(jnp.stack(kept).min() + num_envs, transitions.capacity)
        return FrameBuffer(transitions, frames, intact)


def _store(
    buffer: ReplayBuffer, stacks: jax.Array, known: jax.Array, may_repeat: jax.Array
) -> tuple[ReplayBuffer, jax.Array]:
    """Store `stacks [B, K, ...]`. Return their positions: the `known` ones, for equal frames."""
    is_same = jax.lax.collapse(buffer.take(known) == stacks, 2).all(-1)
    is_new = ~(may_repeat & is_same)
    fresh = (buffer.position + jnp.cumsum(is_new).reshape(is_new.shape) - 1) % buffer.capacity
    return buffer.add(*merge_time((stacks, is_new))), jnp.where(is_new, fresh, known)
