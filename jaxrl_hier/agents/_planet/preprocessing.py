"""PlaNet's data: from steps to rows of replay, and from chunks of them to a model's batches."""

import contextlib
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.inspection import as_arrays
from jaxrl_hier.agents._planet.config import PlaNetConfig, is_bounded
from jaxrl_hier.core import (
    EnvSpec,
    Normalizer,
    PyTree,
    RunningStats,
    Step,
    batched_zeros,
    index,
    key_for,
    zeros,
)
from jaxrl_hier.core._images import resized_space, shrink, shrunk_size
from jaxrl_hier.networks import preprocess_pixels
from jaxrl_hier.replay import Chunk
from jaxrl_hier.world_model import Batch, augment, draw_offsets


class Row(NamedTuple):
    """An observation, and the step that led to it."""

    obs: PyTree
    action: jax.Array
    reward: jax.Array
    continues: jax.Array
    signals: dict[str, jax.Array]


class SequenceStats(NamedTuple):
    """Statistics of all the steps recorded so far."""

    steps: jax.Array
    any_terminated: jax.Array
    """Some episode has terminated."""
    parts: dict[str, RunningStats]
    """These are the moments of each part of the observation."""
    targets: dict[str, RunningStats]
    """These are the moments of the reward and of each signal."""


class SequencePreprocessor:
    """Normalises observations, rewards and signals, and augments frames.

    Attributes:
        space: the part of the observation that the model sees.
    """

    def __init__(self, spec: EnvSpec, actions: Actions, config: PlaNetConfig) -> None:
        self._config, self._actions, self._signals = config, actions, spec.signals
        self._action_space, self.is_masked = spec.action_space, spec.masked
        self._given = self._stored = spec.observation_space
        if side := config.model.image_side:
            self._stored = resized_space(self._given, functools.partial(shrunk_size, side=side))
        self.space = self._stored
        if config.state_parts:
            known = self.space.spaces if isinstance(self.space, spaces.Dict) else {}
            require(
                set(config.state_parts) <= set(known),
                f"state_parts {list(config.state_parts)} must be among "
                f"the observation's {list(known)}.",
            )
            self.space = spaces.Dict({name: known[name] for name in config.state_parts})
        self.normalizer = Normalizer(self.space, robust=False)
        zero = jnp.zeros(())
        signals = dict.fromkeys(spec.signals, zero)
        self.example_row = Row(zeros(self._stored), jnp.zeros(actions.size), zero, zero, signals)

    def stored(self, obs: PyTree) -> PyTree:
        """Return the environment's observations as the replay and the model take them."""
        return shrink(self._given, self._stored, obs) if self._config.model.image_side else obs

    def read_obs(self, obs: PyTree) -> tuple[PyTree, tuple[int, ...]]:
        """Check a user's observations. Return them as they are stored, and their leading axes."""
        with contextlib.suppress(UsageError):  # Those of the replay are averaged down already.
            return as_arrays("obs", self._stored, obs)
        obs, leading = as_arrays("obs", self._given, obs)
        return self.stored(obs), leading

    def read_actions(self, actions: PyTree) -> jax.Array:
        """Check a user's actions, and return them as the model takes them."""
        return self._actions.to_model(as_arrays("actions", self._action_space, actions)[0])

    def example_batch(self, length: int, count: int) -> Batch:
        """Return a batch `[length, count]` of zeros."""
        inputs = {name: jnp.zeros(shape) for name, shape in self.normalizer.shapes.items()}
        row, inputs, no = batched_zeros((self.example_row, inputs, False), length, count)
        return Batch(
            row.obs, inputs, row.action, row.reward, row.continues, no, no, signals=row.signals
        )

    def init_stats(self) -> SequenceStats:
        steps, parts = jnp.zeros((), jnp.int32), self.normalizer.init()
        targets = {name: RunningStats.init() for name in ("reward", *self._signals)}
        return SequenceStats(steps, jnp.array(False), parts, targets)

    def update_stats(self, stats: SequenceStats, steps: Step) -> SequenceStats:
        """Merge in `steps [T, num_envs]`."""
        values = steps.info | {"reward": steps.reward}
        return SequenceStats(
            steps=stats.steps + steps.reward.size,
            any_terminated=stats.any_terminated | steps.terminated.any(),
            parts=self.normalizer.update(stats.parts, self.stored(steps.next_obs)),
            targets={name: own.update(values[name]) for name, own in stats.targets.items()},
        )

    def rows(self, steps: Step) -> tuple[Row, Row]:
        """Return each step's row, and the row that would open an episode before it."""
        action, continues = self._actions.to_model(steps.action), jnp.float32(~steps.terminated)
        signals = {name: steps.info[name] for name in self._signals}
        row = Row(self.stored(steps.next_obs), action, steps.reward, continues, signals)
        blank = jax.tree.map(jnp.zeros_like, row._replace(obs=None))
        return row, blank._replace(obs=self.stored(steps.obs), continues=jnp.ones_like(continues))

    def steps(self, rows: dict[str, PyTree], sizes: jax.Array) -> Step:
        """Invert `rows`, for NumPy arrays that hold so many rows of each environment in turn."""
        oldest = np.isin(np.arange(len(rows["first"])), np.cumsum(sizes) - sizes)
        opens = rows["first"] | oldest
        later = np.flatnonzero(~opens)
        obs, row, first = index(rows["obs"], later - 1), index(rows, later), opens[later - 1]
        terminated = row["continues"] == 0
        flags = terminated, np.roll(first, -1) & ~terminated, first
        return Step(obs, row["action"], row["reward"], row["obs"], *flags, row["signals"])

    def batch(
        self, key: jax.Array, stats: SequenceStats, chunk: Chunk, *, training: bool = True
    ) -> Batch:
        """Prepare a chunk. Only in training are frames jittered, and repeated for each view."""
        settings, offsets = self._config.augment, None
        if settings and training:
            chunk = jax.tree.map(lambda x: jnp.concatenate([x] * settings.views, 1), chunk)
            offsets = draw_offsets(
                key_for(key, "offsets"),
                chunk.mask.shape,
                pad=settings.pad,
                per_frame=settings.per_frame,
            )
        row, mask, first = chunk

        def scaled(name: str, x: jax.Array) -> jax.Array:
            mean, std = self.target_scale(stats, name)
            return jnp.where(mask & ~first, (x - mean) / std, 0)

        mean, std = self.target_scale(stats, "reward")
        return Batch(
            obs=row.obs,
            inputs=self.inputs(key, stats, row.obs, offsets),
            action=row.action,
            reward=scaled("reward", row.reward),
            continues=row.continues,
            mask=mask,
            first=first,
            reward_offset=mean / std,
            signals={name: scaled(name, x) for name, x in row.signals.items()},
            offsets=offsets,
        )

    def inputs(
        self, key: jax.Array, stats: SequenceStats, obs: PyTree, offsets: jax.Array | None = None
    ) -> dict[str, jax.Array]:
        """Return what the encoder reads. With no offsets, augmented frames are centred."""
        config = self._config

        def prepared(name: str, x: jax.Array) -> jax.Array:
            if name == "vector":
                return x
            if settings := config.augment:
                at = jnp.full(2, settings.pad) if offsets is None else offsets
                x = augment(x, at, kind=settings.kind, pad=settings.pad)
            if config.normalize:
                return x
            return preprocess_pixels(key_for(key, name), x, bits=config.model.bits)

        parts = (
            self.normalizer(stats.parts, obs) if config.normalize else self.normalizer.split(obs)
        )
        return {name: prepared(name, x) for name, x in parts.items()}

    def target_scale(self, stats: SequenceStats, name: str) -> tuple[jax.Array, jax.Array]:
        """Return a target's mean and standard deviation. A nearly constant one is not blown up."""
        head = self._config.heads.get(name)
        is_raw = not self._config.normalize_rewards or (head and is_bounded(head))
        if is_raw or name not in stats.targets:
            return jnp.zeros(()), jnp.ones(())
        own = stats.targets[name]
        std = jnp.hypot(own.std, 0.1 * own.mean)
        return own.mean, jnp.where(std > 0, std, 1)

    def restored(self, stats: SequenceStats, name: str, x: jax.Array) -> jax.Array:
        """Return a predicted part of the observation in the environment's units."""
        if name != "vector":
            return jnp.uint8(jnp.clip(255 * self.brightness(stats, name, x) + 0.5, 0, 255))
        own = stats.parts[name]
        return own.mean + own.std * x if self._config.normalize else x

    def brightness(self, stats: SequenceStats, name: str, x: jax.Array) -> jax.Array:
        """Return the newest channels of an image, from the model's units, between 0 and 1."""
        if not self._config.normalize:
            return x + 0.5
        own = stats.parts[name]
        return (own.mean[..., -x.shape[-1] :] + self.normalizer.image_std(own) * x) / 255
