"""PlaNet's data: from steps to rows of replay, and from chunks of them to a model's batches."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.agents._actions import BoxActions, DiscreteActions
from jaxrl_hier.agents._planet_config import BOUNDED, PlaNetConfig
from jaxrl_hier.core import EnvSpec, PyTree, RunningStats, Step, zeros
from jaxrl_hier.core._images import resized_space, shrink, shrunk_size
from jaxrl_hier.core._keys import key_for
from jaxrl_hier.core._observations import split_observation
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


class Seen(NamedTuple):
    """Statistics of all the steps recorded so far."""

    steps: jax.Array
    any_ending: jax.Array
    """Some episode has terminated."""
    parts: dict[str, RunningStats]
    """Of each part of the observation."""
    targets: dict[str, RunningStats]
    """Of the reward and of each signal."""


class Experience:
    """Scales observations, rewards and signals, and augments frames.

    Attributes:
        space: the part of the observation that the model sees.
    """

    def __init__(
        self, spec: EnvSpec, actions: BoxActions | DiscreteActions, config: PlaNetConfig
    ) -> None:
        self._config, self._actions, self._signals = config, actions, spec.signals
        self._given = self._stored = spec.observation_space
        if side := config.model.image_side:
            self._stored = resized_space(self._given, functools.partial(shrunk_size, side=side))
        self.space = self._stored
        if config.state_parts:
            known = getattr(self.space, "spaces", {}) if isinstance(self.space, spaces.Dict) else {}
            require(
                set(config.state_parts) <= set(known),
                f"state_parts {list(config.state_parts)} must be among "
                f"the observation's {list(known)}.",
            )
            self.space = spaces.Dict({name: known[name] for name in config.state_parts})
        zero = jnp.zeros(())
        signals = dict.fromkeys(spec.signals, zero)
        self.blank_row = Row(zeros(self._stored), jnp.zeros(actions.size), zero, zero, signals)

    def stored(self, obs: PyTree) -> PyTree:
        """Return the environment's observations as the replay and the model take them."""
        return shrink(self._given, self._stored, obs) if self._config.model.image_side else obs

    def parts(self, obs: PyTree) -> dict[str, jax.Array]:
        return split_observation(self.space, obs)

    def init(self) -> Seen:
        blank = self.parts(self.blank_row.obs)
        parts = {name: RunningStats.init(x.shape) for name, x in blank.items()}
        targets = {name: RunningStats.init() for name in ("reward", *self._signals)}
        return Seen(jnp.zeros((), jnp.int32), jnp.array(False), parts, targets)

    def see(self, seen: Seen, steps: Step) -> Seen:
        values = steps.info | {"reward": steps.reward}
        parts = self.parts(self.stored(steps.next_obs))
        return Seen(
            seen.steps + steps.reward.size,
            seen.any_ending | steps.terminated.any(),
            {name: stats.update(jnp.float32(parts[name])) for name, stats in seen.parts.items()},
            {name: stats.update(values[name]) for name, stats in seen.targets.items()},
        )

    def rows(self, steps: Step) -> tuple[Row, Row]:
        """Return each step's row, and the row that would open an episode before it."""
        action, continues = self._actions.to_model(steps.action), jnp.float32(~steps.terminated)
        signals = {name: steps.info[name] for name in self._signals}
        row = Row(self.stored(steps.next_obs), action, steps.reward, continues, signals)
        blank = jax.tree.map(jnp.zeros_like, row._replace(obs=None))
        return row, blank._replace(obs=self.stored(steps.obs), continues=jnp.ones_like(continues))

    def batch(self, key: jax.Array, seen: Seen, chunk: Chunk, *, training: bool = True) -> Batch:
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
            center, spread = self.scaling(seen, name)
            return jnp.where(mask & ~first, (x - center) / spread, 0)

        center, spread = self.scaling(seen, "reward")
        return Batch(
            obs=row.obs,
            inputs=self.inputs(key, seen, row.obs, offsets),
            action=row.action,
            reward=scaled("reward", row.reward),
            continues=row.continues,
            mask=mask,
            first=first,
            reward_offset=center / spread,
            signals={name: scaled(name, x) for name, x in row.signals.items()},
            offsets=offsets,
        )

    def inputs(
        self, key: jax.Array, seen: Seen, obs: PyTree, offsets: jax.Array | None = None
    ) -> dict[str, jax.Array]:
        """Return what the encoder reads. With no offsets, augmented frames are centred."""
        config = self._config

        def prepared(name: str, x: jax.Array) -> jax.Array:
            if name == "vector":
                return seen.parts[name].standardize(x) if config.normalize else x
            if config.normalize:
                x = (x - seen.parts[name].mean) / _image_spread(seen.parts[name])
            if settings := config.augment:
                at = jnp.full(2, settings.pad) if offsets is None else offsets
                x = augment(x, at, kind=settings.kind, pad=settings.pad)
            if config.normalize:
                return x
            return preprocess_pixels(key_for(key, name), x, bits=config.model.bits)

        return {name: prepared(name, x) for name, x in self.parts(obs).items()}

    def scaling(self, seen: Seen, name: str) -> tuple[jax.Array, jax.Array]:
        """Return a target's centre and spread. A nearly constant one is not blown up."""
        head = self._config.heads.get(name)
        is_raw = not self._config.normalize_rewards or (head and head.output in BOUNDED)
        if is_raw or name not in seen.targets:
            return jnp.zeros(()), jnp.ones(())
        stats = seen.targets[name]
        spread = jnp.hypot(stats.std, 0.1 * stats.mean)
        return stats.mean, jnp.where(spread > 0, spread, 1)

    def brightness(self, seen: Seen, name: str, x: jax.Array) -> jax.Array:
        """Return the newest channels of an image, from the model's units, between 0 and 1."""
        if not self._config.normalize:
            return x + 0.5
        stats = seen.parts[name]
        return (stats.mean[..., -x.shape[-1] :] + _image_spread(stats) * x) / 255


def _image_spread(stats: RunningStats) -> jax.Array:
    """Return the RMS distance of a pixel from the mean image, or at least one grey level."""
    return jnp.sqrt(jnp.maximum(stats.variance.mean(), 1))
