"""Seeing images as keypoints, so that the rest of an agent learns as it would from a vector.

An autoencoder on single frames finds the points. The features of a stack are the newest frame's
points, and their movements from each frame to the next (Boney et al. 2021, arXiv:2106.07995).
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import BatchSize, Bound, Checked, NonNegative, Positive, Rate, Size
from jaxrl_hier.agents._parts.descent import Descent
from jaxrl_hier.agents._parts.encoders import Encoder, Seen
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs, NormStats, Preprocessor
from jaxrl_hier.agents._parts.replay import ReplayState, Window
from jaxrl_hier.core import (
    Metrics,
    OptimizerConfig,
    PyTree,
    RunningStats,
    Transition,
    index,
    key_for,
    prefixed,
)
from jaxrl_hier.core._batches import for_device, map_chunks
from jaxrl_hier.core._images import frames_shape, is_image
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values
from jaxrl_hier.networks import KeypointDecoder, KeypointEncoder, concentration, spatial_softmax
from jaxrl_hier.replay import FrameBuffer, ReplayBuffer

_FRAMES_AT_ONCE, _FRAMES_SHOWN = 8, 6
_PIXEL = 1 / 32
"""This is the side of a pixel in a frame of 64, in the points' coordinates."""
_LEAST_STD = 0.005
"""Points that move by less than this, a sixth of a pixel in 64, show mostly noise."""
_MEASURED_ROWS, _RECENT_BATCHES = 256, 10

Points = dict[str, jax.Array]
"""`[..., K, count, 2]`: the points of each image's K frames."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeypointConfig(Checked):
    """Settings of the autoencoder that finds keypoints in each frame."""

    count: Size = 16
    """A frame has this many points."""
    channels: Size = 16
    """The encoder's and the decoder's layers have this many channels."""
    concentration_weight: NonNegative = 0.3
    """This weighs the penalty on maps that rest on few cells, whose points move in jumps."""
    batch_size: BatchSize = 16
    """Each gradient step takes this many frames."""
    updates_per_step: Rate = 0.25
    """The autoencoder takes this many gradient steps for each decision."""
    lr: Positive = 2e-3
    """The autoencoder is trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the autoencoder."""
    tau: Annotated[float, Bound(0, 1, above=True)] = 0.01
    """Points are found by an average of the encoder, which moves this far toward it at each
    gradient step."""
    refreshed_per_step: Positive = 12.0
    """The points of the replay's frames are stored. For each decision, this many of the frames are
    encoded again, in turn."""


class KeypointParams(NamedTuple):
    encoders: dict[str, PyTree]
    decoders: dict[str, PyTree]
    averaged_encoders: dict[str, PyTree]
    """These find the points. The encoders in training fluctuate from step to step."""
    moments: RunningStats
    """These are the features' recent moments."""


class StoredPoints(NamedTuple):
    """The points of each frame in a replay, from which batches are drawn with no encoder at all."""

    points: dict[str, jax.Array]
    """`[frames, count, 2]` for each image, at the frames' own positions."""
    turns: dict[str, jax.Array]
    """These frames are the next to be encoded again."""


class KeypointState(NamedTuple):
    params: KeypointParams
    optimizer: optax.OptState
    stored: StoredPoints


class Keypoints(Encoder):
    """Finds the points of each image in the state, and keeps those of a replay up to date.

    The features of the points join the context. If it is `frozen`, the autoencoder does not learn.
    """

    def __init__(
        self,
        config: KeypointConfig,
        preprocessor: Preprocessor,
        pace: Pace,
        masked_dims: Sequence[int] = (),
        frozen: bool = False,
    ) -> None:
        require(
            preprocessor.has_images,
            "keypoints needs convolutions, and a uint8 image of 16 pixels or more in the state. "
            "Try --env.pixels.",
        )
        self._config, self._preprocessor, self._frozen = config, preprocessor, frozen
        names = [name for name in preprocessor.shapes if name != "vector"]
        parts = filter(is_image, leaf_spaces(preprocessor.state_space))
        self._spaces = dict(zip(names, parts, strict=True))
        self._shapes = {name: frames_shape(space) for name, space in self._spaces.items()}
        self._encoder = KeypointEncoder(config.count, config.channels)
        self._decoders = {
            name: KeypointDecoder((height, width, colours), config.channels)
            for name, (_, height, width, colours) in self._shapes.items()
        }
        self._descent = Descent.of(config.optimizer, config.lr, config.updates_per_step, pace)
        self._num_refreshed = pace.count(config.refreshed_per_step)
        self._num_features = sum(2 * config.count * shape[0] for shape in self._shapes.values())
        size = preprocessor.state_size + self._num_features
        super().__init__(preprocessor.shapes, None, size, masked_dims)

    def init(self, key: jax.Array, replay: ReplayState) -> KeypointState:
        encoders, decoders, point = {}, {}, jnp.zeros((self._config.count, 2))
        for name, shape in self._shapes.items():
            encoder_key, decoder_key = jax.random.split(key_for(key, name))
            encoders[name] = self._encoder.init(encoder_key, jnp.zeros(shape[1:]))
            decoders[name] = self._decoders[name].init(decoder_key, point)
        buffers = self._buffers(replay)
        stored = StoredPoints(
            {name: jnp.zeros((x.capacity, *point.shape)) for name, x in buffers.items()},
            {name: jnp.zeros((), jnp.int32) for name in buffers},
        )
        moments = RunningStats.init((self._num_features,))
        params = KeypointParams(encoders, decoders, encoders, moments)
        return KeypointState(params, self._descent.optimizer.init((encoders, decoders)), stored)

    def params(self, state: KeypointState) -> KeypointParams:
        return state.params

    def record(
        self, state: KeypointState, replay: ReplayState, stats: NormStats, count: int
    ) -> KeypointState:
        transitions = _frame_buffer(replay).transitions
        newest = (transitions.position - 1 - jnp.arange(count)) % transitions.capacity
        before, after = self._frame_positions(replay, newest)
        positions = {name: jnp.append(before[name], after[name]) for name in before}
        return self._store(state, replay, stats, positions)

    def update(
        self, state: KeypointState, replay: ReplayState, stats: NormStats, key: jax.Array
    ) -> tuple[KeypointState, Metrics]:
        """Take one rollout's gradient steps on the `loss`, and measure the features anew."""
        if self._frozen:
            return self._refresh(state, replay, stats), {}
        config, buffers, params = self._config, self._buffers(replay), state.params

        def loss(networks: PyTree, averaged: PyTree, frames: dict[str, jax.Array]) -> PyTree:
            total, metrics = self.loss(networks[0], networks[1], stats, frames)
            return total, averaged, metrics

        networks, opt_state, averaged, metrics = self._descent.run(
            loss,
            (params.encoders, params.decoders),
            state.optimizer,
            params.averaged_encoders,
            lambda key: {name: x.sample(key, config.batch_size) for name, x in buffers.items()},
            key,
            follow=lambda new, averaged: optax.incremental_update(new[0], averaged, config.tau),
        )
        params = KeypointParams(*networks, averaged, params.moments)
        state = self._refresh(KeypointState(params, opt_state, state.stored), replay, stats)

        rows = replay.buffer.sample_positions(key_for(key, "moments"), _MEASURED_ROWS)
        points = self._stored_points(state, self._frame_positions(replay, rows)[0])
        moments = params.moments.recent(_joined(points), batches=_RECENT_BATCHES)
        state = state._replace(params=params._replace(moments=moments))
        return state, prefixed("keypoints", metrics)

    def reads_pixels(self, *, with_data: bool) -> bool:
        return with_data  # A dataset has no stored points.

    def look_up(self, state: KeypointState, replay: ReplayState, window: Window) -> Transition:
        """Add the stored points. Pixels that nothing then reads are compiled away."""
        if window.positions is None:
            return window.steps.map_obs(Seen)
        frames, steps = self._frame_positions(replay, window.positions), window.steps
        before, after = (self._stored_points(state, positions) for positions in frames)
        return steps._replace(obs=Seen(steps.obs, before), next_obs=Seen(steps.next_obs, after))

    def read(
        self, params: KeypointParams, stats: NormStats, seen: Seen, inputs: NetworkInputs
    ) -> NetworkInputs:
        features = self.features(params, seen.code or self.find(params, stats, seen.obs))
        return NetworkInputs(inputs.state, (*inputs.context, features))

    def pictures(
        self, params: KeypointParams, stats: NormStats, obs: PyTree
    ) -> dict[str, np.ndarray]:
        from jaxrl_hier.agents._plots.value_plan import draw_keypoints

        length = len(jax.tree.leaves(obs)[0])
        obs = index(obs, np.linspace(0, length - 1, _FRAMES_SHOWN).astype(int))
        stacks = self.frames(obs), self.find(params, stats, obs)
        return {"keypoints": draw_keypoints(*index(stacks, np.s_[:, -1]))}

    def frames(self, obs: PyTree) -> dict[str, jax.Array]:
        """Return each image of observations as a stack `[..., K, H, W, C]`."""
        return {
            name: x.reshape(*x.shape[: -len(self._spaces[name].shape or ())], *self._shapes[name])
            for name, x in self._images(obs).items()
        }

    def find(self, params: KeypointParams, stats: NormStats, obs: PyTree) -> Points:
        return {name: self._encode(params, stats, name, x) for name, x in self.frames(obs).items()}

    def features(self, params: KeypointParams, points: Points) -> jax.Array:
        """Return the standardised features of the points.

        A frame's points share one scale, so that an idle point's noise is not magnified.
        """
        by_frame = params.moments.variance.reshape(-1, 2 * self._config.count)
        scale = jnp.sqrt(by_frame.mean(1) + _LEAST_STD**2).repeat(by_frame.shape[1])
        return (_joined(points) - params.moments.mean) / scale

    def loss(
        self, encoders: PyTree, decoders: PyTree, stats: NormStats, frames: dict[str, jax.Array]
    ) -> tuple[jax.Array, Metrics]:
        """Return the mean squared error of redrawing each image's `frames [B, ...]`.

        The maps' mean `concentration` is added, with its weight.
        """
        total, metrics = jnp.zeros(()), {}
        for name, pixels in frames.items():
            x = _normalized(stats.state[name], pixels.reshape(-1, *self._shapes[name][1:]))
            logits: PyTree = self._encoder.apply(encoders[name], x, method="logits")
            drawn = self._decoders[name].apply(decoders[name], spatial_softmax(logits))
            error = metrics[name] = jnp.mean((drawn - nn.avg_pool(x, (2, 2), (2, 2))) ** 2)
            penalty = metrics[f"{name}_concentration"] = concentration(logits).mean()
            total += error + self._config.concentration_weight * penalty
        return total, metrics

    def _encode(
        self, params: KeypointParams, stats: NormStats, name: str, frames: jax.Array
    ) -> jax.Array:
        def encode(frames: jax.Array) -> PyTree:
            x = _normalized(stats.state[name], frames)
            return self._encoder.apply(params.averaged_encoders[name], x)

        flat = frames.reshape(math.prod(frames.shape[:-3]), *frames.shape[-3:])
        points = map_chunks(encode, flat, for_device(_FRAMES_AT_ONCE))
        return points.reshape(*frames.shape[:-3], *points.shape[1:])

    def _refresh(
        self, state: KeypointState, replay: ReplayState, stats: NormStats
    ) -> KeypointState:
        """Encode one rollout's share of the replay's frames again, in turn."""
        buffers = self._buffers(replay)
        due = {
            name: (turn + jnp.arange(self._num_refreshed + 1)) % jnp.maximum(buffers[name].size, 1)
            for name, turn in state.stored.turns.items()
        }
        state = state._replace(stored=state.stored._replace(turns=index(due, -1)))
        return self._store(state, replay, stats, index(due, np.s_[:-1]))

    def _store(
        self, state: KeypointState, replay: ReplayState, stats: NormStats, at: dict[str, jax.Array]
    ) -> KeypointState:
        """Encode the frames at these positions, and store their points."""
        points = dict(state.stored.points)
        for name, buffer in self._buffers(replay).items():
            frames = buffer.take(at[name]).reshape(-1, *self._shapes[name][1:])
            found = self._encode(state.params, stats, name, frames)
            points[name] = points[name].at[at[name]].set(found)
        return state._replace(stored=state.stored._replace(points=points))

    def _stored_points(self, state: KeypointState, positions: dict[str, jax.Array]) -> Points:
        return {
            name: state.stored.points[name][x if self._shapes[name][0] > 1 else x[..., None]]
            for name, x in positions.items()
        }

    def _frame_positions(
        self, replay: ReplayState, rows: jax.Array
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """Return where the frames before and after some of the replay's transitions lie."""
        stored = _frame_buffer(replay).transitions.take(rows)
        return self._images(stored.obs), self._images(stored.next_obs)

    def _buffers(self, replay: ReplayState) -> dict[str, ReplayBuffer]:
        return self._images(_frame_buffer(replay).frames)

    def _images(self, obs: PyTree) -> dict[str, PyTree]:
        """Return, by name, what stands in the place of each image of the state."""
        space, parts = self._preprocessor.state_space, self._preprocessor.state_parts(obs)
        leaves = zip(leaf_spaces(space), leaf_values(space, parts), strict=True)
        return dict(zip(self._spaces, (x for part, x in leaves if is_image(part)), strict=True))


def _frame_buffer(replay: ReplayState) -> FrameBuffer:
    assert isinstance(replay.buffer, FrameBuffer)
    return replay.buffer


def _normalized(moments: RunningStats, frames: jax.Array) -> jax.Array:
    """Take away the mean frame, and divide by one number, so that what moves stands out."""
    mean = moments.mean[..., -frames.shape[-1] :]
    return (frames - mean) / jnp.sqrt(moments.variance.mean() + 1)


def _joined(points: Points) -> jax.Array:
    """Return the newest points and the movements of each image, as one vector.

    A point jumps when its object leaves the view. The asinh keeps that from dwarfing true
    movements.
    """
    parts = []
    for x in points.values():
        parts += [x[..., -1:, :, :], jnp.arcsinh(jnp.diff(x, axis=-3) / _PIXEL) * _PIXEL]
    return jnp.concatenate([jax.lax.collapse(part, -3) for part in parts], -1)
