"""The networks and the optimiser behind a learned goal space."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl_hier._errors import require, require_fraction, require_positive
from jaxrl_hier.agents._task import Seen, Task
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._trees import select
from jaxrl_hier.hierarchy import (
    EmbeddingBank,
    draw_offsets,
    embed_segments,
    representation_loss,
    zero_entries,
)
from jaxrl_hier.networks import MLP
from jaxrl_hier.replay import Segment


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepresentationConfig:
    """Settings of a learned goal space. The defaults are the paper's."""

    size: int = 2
    """Dimensions of the goal space."""
    hidden: tuple[int, ...] = (100, 100)
    """Hidden widths of the state's embedding."""
    action_hidden: tuple[int, ...] = (400, 300)
    """Hidden widths of the actions' embedding."""
    lr: float = 1e-4
    """Adam's step size."""
    batch_size: int = 100
    """Segments in each gradient step."""
    updates_per_step: float = 1.0
    """Gradient steps for each environment step."""
    bank: int = 1024
    """Recent embeddings against which predictions are contrasted."""
    discount: float = 0.99
    """Chance that the step to predict lies beyond any given one of a segment."""
    blind_to: tuple[int, ...] = ()
    """Entries of the state that both embeddings see as 0, such as the time."""

    def __post_init__(self) -> None:
        require_positive(self, "size", "hidden", "action_hidden", "lr", "updates_per_step")
        require_fraction(self, "discount")
        require(2 <= self.batch_size <= self.bank, "batch_size must be between 2 and bank")


class Embeddings(NamedTuple):
    state: PyTree
    actions: PyTree


class RepresentationState(NamedTuple):
    params: Embeddings
    optimizer: optax.OptState
    bank: EmbeddingBank


class Representation:
    """Learns f from HIRO's segments. No reinforcement loss reaches it."""

    def __init__(self, config: RepresentationConfig, task: Task, period: int) -> None:
        task.require_entries("representation.blind_to", config.blind_to)
        self._config, self._task, self._period = config, task, period
        self._state_net = MLP(config.size, tuple(config.hidden))
        self._actions_net = MLP(config.size, tuple(config.action_hidden))
        self._optimizer = optax.adam(config.lr)

    def init(self, key: jax.Array) -> RepresentationState:
        task, config, (state_key, actions_key) = self._task, self._config, jax.random.split(key)
        inputs = jnp.zeros(self._period * task.action_size + task.state_size)
        params = Embeddings(
            self._state_net.init(state_key, jnp.zeros(task.state_size)),
            self._actions_net.init(actions_key, inputs),
        )
        bank = EmbeddingBank.init(config.bank, config.size)
        return RepresentationState(params, self._optimizer.init(params), bank)

    def position(self, params: PyTree, seen: Seen, obs: PyTree) -> PyTree:
        """Return f(obs), `[..., size]`, given the parameters of the state's embedding."""
        return self._state_net.apply(params, self._inputs(seen, obs))

    def fit(
        self,
        state: RepresentationState,
        sample: Callable[[jax.Array, int], Segment],
        seen: Seen,
        key: jax.Array,
    ) -> tuple[RepresentationState, Metrics]:
        """Take one rollout's share of updates, on segments from `sample(key, count)`."""
        config = self._config

        def step(state: RepresentationState, keys: jax.Array) -> tuple[PyTree, Metrics]:
            segments = sample(keys[0], config.batch_size)
            offsets = draw_offsets(keys[1], segments.mask, discount=config.discount)
            grads, (bank, metrics) = jax.grad(self._loss, has_aux=True)(
                state.params, state.bank, *self._arrays(seen, segments), offsets
            )
            updates, optimizer = self._optimizer.update(grads, state.optimizer)
            params = optax.apply_updates(state.params, updates)
            return RepresentationState(params, optimizer, bank), metrics

        count = self._task.burst(config.updates_per_step)
        state, metrics = jax.lax.scan(step, state, jax.random.split(key, (count, 2)))
        return state, jax.tree.map(jnp.mean, metrics)

    def _loss(self, params: Embeddings, bank: EmbeddingBank, *segments: jax.Array) -> PyTree:
        def embed_state(x: jax.Array) -> PyTree:
            return self._state_net.apply(params.state, x)

        def embed_actions(x: jax.Array) -> PyTree:
            return self._actions_net.apply(params.actions, x)

        return representation_loss(*embed_segments(embed_state, embed_actions, *segments), bank)

    def _arrays(self, seen: Seen, segments: Segment) -> tuple[jax.Array, jax.Array]:
        """Return states `[T + 1, B, S]`, in which the last one repeats, and actions `[T, B, A]`."""
        moves, mask, ending = segments
        last = self._inputs(seen, ending.next_obs)[None]
        states = jnp.concatenate([select(~mask, last, self._inputs(seen, moves.obs)), last])
        unit = self._task.bounds.to_unit(moves.action)
        return states, mask[..., None] * (unit if self._task.config.normalize else moves.action)

    def _inputs(self, seen: Seen, obs: PyTree) -> jax.Array:
        return zero_entries(self._task.scaled_state(seen, obs), self._config.blind_to)
