"""Seeing images as keypoints, so that the rest of an agent learns as it would from a vector.

An autoencoder on single frames finds the points. The features of a stack are the newest frame's
points, and their movements from each frame to the next (Boney et al. 2021, arXiv:2106.07995).
"""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl_hier.agents._off_policy.preprocessing import NormStats, Preprocessor
from jaxrl_hier.agents._off_policy.schedule import UpdateSchedule
from jaxrl_hier.agents._value_plan.config import KeypointConfig
from jaxrl_hier.core import Metrics, PyTree, RunningStats, gradient_step, key_for, make_optimizer
from jaxrl_hier.core._batches import for_device, map_chunks
from jaxrl_hier.core._images import frames_shape, is_image
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.networks import KeypointDecoder, KeypointEncoder, concentration, spatial_softmax
from jaxrl_hier.replay import FrameBuffer

_FRAMES_AT_ONCE = 8
_PIXEL = 1 / 32
"""This is the side of a pixel in a frame of 64, in the points' coordinates."""
_LEAST_STD = 0.005
"""Points that move by less than this, a sixth of a pixel in 64, show mostly noise."""
_MEASURED_ROWS, _RECENT_BATCHES = 256, 10


class KeypointParams(NamedTuple):
    encoders: dict[str, PyTree]
    decoders: dict[str, PyTree]
    averaged_encoders: dict[str, PyTree]
    """These find the points. The encoders in training waver from step to step."""
    moments: RunningStats
    """These are the features' recent moments."""


class StoredPoints(NamedTuple):
    """The points of each frame in a replay, from which batches are drawn with no encoder at all."""

    points: dict[str, jax.Array]
    """`[frames, count, 2]` for each image, at the frames' own positions."""
    turns: dict[str, jax.Array]
    """These frames are the next to be encoded again."""


class Keypoints:
    """Finds the points of each image in the state, and keeps those of a replay up to date."""

    def __init__(
        self, config: KeypointConfig, preprocessor: Preprocessor, schedule: UpdateSchedule
    ) -> None:
        self._config, self._preprocessor = config, preprocessor
        names = [name for name in preprocessor.shapes if name != "vector"]
        parts = filter(is_image, leaf_spaces(preprocessor.state_space))
        self._spaces = dict(zip(names, parts, strict=True))
        self._shapes = {name: frames_shape(space) for name, space in self._spaces.items()}
        self._encoder = KeypointEncoder(config.count, config.channels)
        self._decoders = {
            name: KeypointDecoder((height, width, colours), config.channels)
            for name, (_, height, width, colours) in self._shapes.items()
        }
        self.size = sum(2 * config.count * shape[0] for shape in self._shapes.values())
        self._num_updates = schedule.num_updates(config.updates_per_step)
        self._num_refreshed = schedule.num_updates(config.refreshed_per_step)
        optimizer = schedule.optimizer(config.optimizer, self._num_updates)
        self._optimizer = make_optimizer(optimizer, config.lr)

    def init(self, learner: PyTree, key: jax.Array) -> PyTree:
        """Fill in a new learner's `keypoints`, `keypoint_optimizer` and `stored_points`."""
        encoders, decoders, point = {}, {}, jnp.zeros((self._config.count, 2))
        for name, shape in self._shapes.items():
            encoder_key, decoder_key = jax.random.split(key_for(key, name))
            encoders[name] = self._encoder.init(encoder_key, jnp.zeros(shape[1:]))
            decoders[name] = self._decoders[name].init(decoder_key, point)
        buffers = self._images(learner.replay.frames)
        stored = StoredPoints(
            {name: jnp.zeros((x.capacity, *point.shape)) for name, x in buffers.items()},
            {name: jnp.zeros((), jnp.int32) for name in buffers},
        )
        params = KeypointParams(encoders, decoders, encoders, RunningStats.init((self.size,)))
        opt_state = self._optimizer.init((encoders, decoders))
        return learner._replace(
            keypoints=params, keypoint_optimizer=opt_state, stored_points=stored
        )

    def frames(self, obs: PyTree) -> dict[str, jax.Array]:
        """Return each image of observations as a stack `[..., K, H, W, C]`."""
        return {
            name: x.reshape(*x.shape[: -len(self._spaces[name].shape or ())], *self._shapes[name])
            for name, x in self._images(obs).items()
        }

    def find(self, params: KeypointParams, stats: NormStats, obs: PyTree) -> dict[str, jax.Array]:
        """Return the points `[..., K, count, 2]` of each image's K frames."""
        return {name: self._encode(params, stats, name, x) for name, x in self.frames(obs).items()}

    def look_up(self, learner: PyTree, positions: PyTree) -> dict[str, jax.Array]:
        """Return the same for observations that hold their frames' `positions` in the replay."""
        return {
            name: learner.stored_points.points[name][
                x if self._shapes[name][0] > 1 else x[..., None]
            ]
            for name, x in self._images(positions).items()
        }

    def features(self, params: KeypointParams, points: dict[str, jax.Array]) -> jax.Array:
        """Return the standardised features `[..., size]`.

        A frame's points share one scale, so that an idle point's noise is not magnified.
        """
        by_frame = params.moments.variance.reshape(-1, 2 * self._config.count)
        scale = jnp.sqrt(by_frame.mean(1) + _LEAST_STD**2).repeat(by_frame.shape[1])
        return (_joined(points) - params.moments.mean) / scale

    def without_pixels(self, learner: PyTree) -> FrameBuffer:
        """Return a view of the replay whose observations hold their frames' positions."""
        space = self._preprocessor.space
        return learner.replay._replace(frames=nest(space, [None for _ in leaf_spaces(space)]))

    def record(self, learner: PyTree, count: int) -> PyTree:
        """Encode the frames of the replay's newest `count` transitions."""
        transitions = learner.replay.transitions
        newest = transitions.take(
            (transitions.position - 1 - jnp.arange(count)) % transitions.capacity
        )
        before, after = self._images(newest.obs), self._images(newest.next_obs)
        return self._refresh(learner, {k: jnp.append(before[k], after[k]) for k in before})

    def update(self, learner: PyTree, key: jax.Array) -> tuple[PyTree, Metrics]:
        """Take one rollout's gradient steps on the `loss`, and measure the features anew."""
        config, buffers = self._config, self._images(learner.replay.frames)

        def step(carry: PyTree, key: jax.Array) -> tuple[PyTree, Metrics]:
            params, opt_state = carry
            frames = {k: x.sample(key, config.batch_size) for k, x in buffers.items()}

            def loss(networks: tuple[PyTree, PyTree]) -> tuple[jax.Array, Metrics]:
                trained = KeypointParams(*networks, params.averaged_encoders, params.moments)
                return self.loss(trained, learner.stats, frames)

            (encoders, decoders), opt_state, metrics = gradient_step(
                loss, (params.encoders, params.decoders), opt_state, self._optimizer
            )
            averaged = optax.incremental_update(encoders, params.averaged_encoders, config.tau)
            params = KeypointParams(encoders, decoders, averaged, params.moments)
            return (params, opt_state), metrics

        carry = learner.keypoints, learner.keypoint_optimizer
        keys = jax.random.split(key, self._num_updates)
        (params, opt_state), metrics = jax.lax.scan(step, carry, keys)
        learner = self.refresh(learner._replace(keypoints=params, keypoint_optimizer=opt_state))

        rows = self.without_pixels(learner).sample(key_for(key, "moments"), _MEASURED_ROWS)
        features = _joined(self.look_up(learner, rows.obs))
        params = params._replace(moments=params.moments.recent(features, batches=_RECENT_BATCHES))
        return learner._replace(keypoints=params), jax.tree.map(jnp.mean, metrics)

    def refresh(self, learner: PyTree) -> PyTree:
        """Encode one rollout's share of the replay's frames again, in turn."""
        buffers, stored = self._images(learner.replay.frames), learner.stored_points
        due = {
            name: (turn + jnp.arange(self._num_refreshed + 1)) % jnp.maximum(buffers[name].size, 1)
            for name, turn in stored.turns.items()
        }
        stored = stored._replace(turns={name: x[-1] for name, x in due.items()})
        learner = learner._replace(stored_points=stored)
        return self._refresh(learner, {name: x[:-1] for name, x in due.items()})

    def loss(
        self, params: KeypointParams, stats: NormStats, frames: dict[str, jax.Array]
    ) -> tuple[jax.Array, Metrics]:
        """Return the mean squared error of redrawing each image's `frames [B, ...]`.

        The maps' mean `concentration` is added, with its weight.
        """
        total, metrics = jnp.zeros(()), {}
        for name, pixels in frames.items():
            x = self._normalized(stats, name, pixels.reshape(-1, *self._shapes[name][1:]))
            logits: PyTree = self._encoder.apply(params.encoders[name], x, method="logits")
            drawn = self._decoders[name].apply(params.decoders[name], spatial_softmax(logits))
            error = metrics[name] = jnp.mean((drawn - nn.avg_pool(x, (2, 2), (2, 2))) ** 2)
            penalty = metrics[f"{name}_concentration"] = concentration(logits).mean()
            total += error + self._config.concentration_weight * penalty
        return total, metrics

    def _images(self, obs: PyTree) -> dict[str, PyTree]:
        """Return, by name, what stands in the place of each image of the state."""
        space, parts = self._preprocessor.state_space, self._preprocessor.state_parts(obs)
        leaves = zip(leaf_spaces(space), leaf_values(space, parts), strict=True)
        return dict(zip(self._spaces, (x for part, x in leaves if is_image(part)), strict=True))

    def _normalized(self, stats: NormStats, name: str, frames: jax.Array) -> jax.Array:
        """Take away the mean frame, and divide by one number, so that what moves stands out."""
        moments = stats.state[name]
        mean = moments.mean[..., -frames.shape[-1] :]
        return (frames - mean) / jnp.sqrt(moments.variance.mean() + 1)

    def _encode(
        self, params: KeypointParams, stats: NormStats, name: str, frames: jax.Array
    ) -> jax.Array:
        def encode(frames: jax.Array) -> PyTree:
            x = self._normalized(stats, name, frames)
            return self._encoder.apply(params.averaged_encoders[name], x)

        flat = frames.reshape(math.prod(frames.shape[:-3]), *frames.shape[-3:])
        points = map_chunks(encode, flat, for_device(_FRAMES_AT_ONCE))
        return points.reshape(*frames.shape[:-3], *points.shape[1:])

    def _refresh(self, learner: PyTree, positions: dict[str, jax.Array]) -> PyTree:
        buffers, points = self._images(learner.replay.frames), dict(learner.stored_points.points)
        for name, at in positions.items():
            frames = buffers[name].take(at).reshape(len(at), *self._shapes[name][1:])
            found = self._encode(learner.keypoints, learner.stats, name, frames)
            points[name] = points[name].at[at].set(found)
        return learner._replace(stored_points=learner.stored_points._replace(points=points))


def _joined(points: dict[str, jax.Array]) -> jax.Array:
    """Return the newest points and the movements of each `[..., K, count, 2]`, as one vector.

    A point leaps when its thing leaves the view. The asinh keeps that from dwarfing true movements.
    """
    parts = []
    for x in points.values():
        parts += [x[..., -1:, :, :], jnp.arcsinh(jnp.diff(x, axis=-3) / _PIXEL) * _PIXEL]
    return jnp.concatenate([jax.lax.collapse(part, -3) for part in parts], -1)
