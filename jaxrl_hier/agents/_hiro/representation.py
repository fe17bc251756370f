"""The networks and the optimiser behind a learned goal space (Nachum et al. 2019)."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import BatchSize, Checked, Fraction, Positive, Rate, Size, Widths
from jaxrl_hier.agents._parts.checks import Unused, require_entries, unused
from jaxrl_hier.agents._parts.descent import Descent
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import NormStats, Preprocessor
from jaxrl_hier.core import Metrics, OptimizerConfig, PyTree, Segment, select
from jaxrl_hier.hierarchy import (
    EmbeddingBank,
    draw_offsets,
    embed_segments,
    representation_loss,
    zero_entries,
)
from jaxrl_hier.networks import MLP
from jaxrl_hier.networks._mlp import Activation
from jaxrl_hier.replay import SegmentBuffer


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepresentationConfig(Checked):
    """Settings of a learned goal space. The defaults are the paper's."""

    size: Size = 2
    """The learned goal space has this many dimensions."""
    hidden: Widths = (100, 100)
    """The hidden layers of the state's embedding have these widths."""
    action_hidden: Widths = (400, 300)
    """The hidden layers of the actions' embedding have these widths."""
    activation: Activation = "relu"
    """The hidden layers of both embeddings have this activation."""
    layer_norm: bool = False
    """Normalise each hidden layer of both embeddings."""
    frozen: bool = False
    """Keep the embeddings as they start, or as `init_from` loads them."""
    lr: Positive = 1e-4
    """The embeddings are trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the embeddings."""
    batch_size: BatchSize = 100
    """Each gradient step takes this many segments."""
    updates_per_step: Rate = 1.0
    """The embeddings take this many gradient steps for each decision."""
    bank: BatchSize = 1024
    """Predictions are contrasted with this many recent embeddings."""
    discount: Fraction = 0.99
    """With this probability, the step to predict lies beyond any given step of a segment."""
    masked_dims: tuple[int, ...] = ()
    """Both embeddings see these entries of the state as 0, such as the time."""
    action_masked_dims: tuple[int, ...] = ()
    """The actions' embedding also sees these entries as 0. If they are all that tell the place, a
    move has the same effect everywhere in the goal space, which then cannot fold over."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(2 <= self.batch_size <= self.bank, "batch_size must be between 2 and bank")


class EmbeddingParams(NamedTuple):
    state: PyTree
    actions: PyTree


class RepresentationState(NamedTuple):
    params: EmbeddingParams
    optimizer: optax.OptState
    bank: EmbeddingBank


class Representation:
    """Learns f from segments of `period` steps. No reinforcement loss reaches it."""

    def __init__(
        self, config: RepresentationConfig, preprocessor: Preprocessor, pace: Pace, period: int
    ) -> None:
        size, self._plan_size = preprocessor.vector_size, period * preprocessor.actions.size
        for name in ("masked_dims", "action_masked_dims"):
            require_entries(f"representation.{name}", getattr(config, name), size)
        self._hidden_from_actions = [self._plan_size + i % size for i in config.action_masked_dims]
        self._config, self._preprocessor = config, preprocessor
        self.size, options = config.size, (config.activation, config.layer_norm)
        self._state_net = MLP(self.size, config.hidden, *options)
        self._actions_net = MLP(self.size, config.action_hidden, *options)
        self._descent = Descent.of(config.optimizer, config.lr, config.updates_per_step, pace)

    def init(self, key: jax.Array) -> RepresentationState:
        state_key, actions_key = jax.random.split(key)
        state_size = self._preprocessor.flat_size
        params = EmbeddingParams(
            self._state_net.init(state_key, jnp.zeros(state_size)),
            self._actions_net.init(actions_key, jnp.zeros(self._plan_size + state_size)),
        )
        bank = EmbeddingBank.init(self._config.bank, self._config.size)
        return RepresentationState(params, self._descent.optimizer.init(params), bank)

    def position(self, params: PyTree, stats: NormStats, obs: PyTree) -> PyTree:
        """Return f(obs), `[..., size]`, given the parameters of the state's embedding."""
        return self._state_net.apply(params, self._state(stats, obs))

    def update(
        self,
        state: RepresentationState,
        replay: SegmentBuffer,
        stats: NormStats,
        key: jax.Array,
        is_due: ArrayLike = True,
    ) -> tuple[RepresentationState, Metrics]:
        """Take one rollout's gradient steps on `representation_loss`, and keep them if due."""
        if self._config.frozen:
            return state, {}

        def draw(segment_key: jax.Array, offset_key: jax.Array) -> PyTree:
            segments = replay.sample(segment_key, self._config.batch_size)
            offsets = draw_offsets(offset_key, segments.mask, discount=self._config.discount)
            return *self._states_and_actions(stats, segments), offsets

        def loss(params: EmbeddingParams, bank: EmbeddingBank, batch: PyTree) -> PyTree:
            f: PyTree = functools.partial(self._state_net.apply, params.state)
            psi: PyTree = functools.partial(self._embed_actions, params.actions)
            total, (bank, metrics) = representation_loss(*embed_segments(f, psi, *batch), bank)
            return total, bank, metrics

        params, opt_state, bank, metrics = self._descent.run(loss, *state, draw, key, num_keys=2)
        updated = RepresentationState(params, opt_state, bank)
        return select((replay.finished.size > 0) & is_due, updated, state), metrics

    def unused(self) -> Unused:
        of_training = "lr", "optimizer", "batch_size", "updates_per_step", "discount"
        needs = "frozen set to false"
        return unused(
            *of_training, "action_masked_dims", unless=not self._config.frozen, needs=needs
        )

    def _embed_actions(self, params: PyTree, plan_and_state: jax.Array) -> PyTree:
        seen = zero_entries(plan_and_state, self._hidden_from_actions)
        return self._actions_net.apply(params, seen)

    def _states_and_actions(
        self, stats: NormStats, segments: Segment
    ) -> tuple[jax.Array, jax.Array]:
        """Return states `[T + 1, B, S]`, in which the last one repeats, and actions `[T, B, A]`."""
        steps, mask, end = segments
        last = self._state(stats, end.next_obs)[None]
        states = jnp.concatenate([select(~mask, last, self._state(stats, steps.obs)), last])
        actions = steps.action
        if self._preprocessor.config.normalize:
            actions = self._preprocessor.bounds.to_unit(actions)
        return states, mask[..., None] * actions

    def _state(self, stats: NormStats, obs: PyTree) -> jax.Array:
        return self._preprocessor.inputs(stats, obs).flattened(self._config.masked_dims)
