"""The networks behind `latent_model_loss`, and their training."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl_hier.agents._common.checks import require_entries
from jaxrl_hier.agents._common.networks import example_parts, own_network
from jaxrl_hier.agents._off_policy.learner import make_encoder
from jaxrl_hier.agents._off_policy.preprocessing import NetworkInputs
from jaxrl_hier.agents._off_policy.schedule import UpdateSchedule
from jaxrl_hier.agents._value_plan.config import ValuePlanConfig
from jaxrl_hier.core import (
    Metrics,
    PyTree,
    RunningStats,
    Transition,
    gradient_step,
    index,
    make_optimizer,
)
from jaxrl_hier.core._batches import scan_prefetched
from jaxrl_hier.distributions import two_hot_value
from jaxrl_hier.hierarchy import merge_context, zero_entries
from jaxrl_hier.networks import MLP
from jaxrl_hier.world_model import LatentPrediction, latent_model_loss

_LEAST_CHANGE = 0.01
"""No feature's error is magnified more than if it changed by this much in a step."""
_RECENT_BATCHES = 1_000


class ModelState(NamedTuple):
    encoder: PyTree
    dynamics: PyTree
    change: RunningStats
    """These are the moments of the features' recent changes in one step."""
    any_terminated: jax.Array
    """Some batch has held a termination."""


class LatentModel:
    """Encodes the networks' inputs as features z, and predicts z' = z + scale · f(z, a).

    A plain vector is its own features, and each entry's scale is its usual change in a step. The
    features of an encoder have the scale 1. Any goal follows them. Actions lie within ±1.
    """

    def __init__(
        self,
        config: ValuePlanConfig,
        shapes: dict[str, tuple[int, ...]],
        schedule: UpdateSchedule,
        *,
        context_sizes: Sequence[int],
        action_size: int,
    ) -> None:
        require_entries("masked_dims", config.masked_dims, *shapes.get("vector", (0,)))
        self._config = own = config.model
        self._masked_dims = config.masked_dims
        self._encoder, size = make_encoder(config, shapes)
        self._parts, self.size = example_parts(shapes), size + sum(context_sizes)
        self._example = {"x": jnp.zeros(self.size), "action": jnp.zeros(action_size)}
        outputs = self.size + own.bins + 1
        self._dynamics: nn.Module = MLP(outputs, own.hidden, own.activation, layer_norm=True)
        if own.network:
            self._dynamics, _ = own_network("model.network", own.network, self._example, outputs)
        self._num_updates = schedule.num_updates(own.updates_per_step)
        optimizer = schedule.optimizer(own.optimizer, self._num_updates)
        self._optimizer = make_optimizer(optimizer, own.lr)

    def init(self, key: jax.Array) -> tuple[ModelState, optax.OptState]:
        encoder_key, dynamics_key = jax.random.split(key)
        encoder = self._encoder.init(encoder_key, self._parts) if self._encoder else None
        dynamics = self._dynamics.init(dynamics_key, *self._example.values())
        params = encoder, dynamics
        state = ModelState(*params, RunningStats.init((self.size,)), jnp.array(False))
        return state, self._optimizer.init(params)

    def encode(self, state: ModelState, inputs: NetworkInputs) -> jax.Array:
        """Return the features `[..., size]`."""
        inputs = inputs._replace(state=zero_entries(inputs.state, self._masked_dims))
        if not self._encoder:
            return merge_context(inputs.state, inputs.context)
        features: PyTree = self._encoder.apply(state.encoder, inputs.parts)
        return merge_context(features, inputs.context)

    def predict(
        self, state: ModelState, features: jax.Array, action: jax.Array
    ) -> LatentPrediction:
        outputs: PyTree = self._dynamics.apply(state.dynamics, features, action)
        change, reward_logits = outputs[..., : self.size], outputs[..., self.size : -1]
        following = features + self._scale(state) * change
        return LatentPrediction(following, reward_logits, outputs[..., -1])

    def step(
        self, state: ModelState, features: jax.Array, action: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return the next features, the normalised reward and the probability of going on."""
        following, reward_logits, continue_logit = self.predict(state, features, action)
        # Until an episode has ended, a plan could only exploit the errors in that probability.
        continues = jnp.where(state.any_terminated, jax.nn.sigmoid(continue_logit), 1)
        return following, two_hot_value(reward_logits, limit=self._config.limit), continues

    def update(
        self,
        state: ModelState,
        opt_state: optax.OptState,
        sample: Callable[[jax.Array, int, int], tuple[Transition, jax.Array]],
        key: jax.Array,
        *,
        prefetch: int,
        trains_encoder: bool = True,
    ) -> tuple[ModelState, optax.OptState, Metrics]:
        """Take one rollout's updates, on masked windows from `sample(key, count, length)`.

        Up to `prefetch` transitions are drawn at once.
        """
        config = self._config

        def step(carry: PyTree, drawn: tuple[Transition, jax.Array]) -> tuple[PyTree, Metrics]:
            (state, opt_state), (window, mask) = carry, drawn
            state = self._measure(state, window)

            def loss(params: tuple[PyTree, PyTree]) -> tuple[jax.Array, Metrics]:
                trained = ModelState(*params, state.change, state.any_terminated)
                return self.loss(trained, window, mask)

            (encoder, dynamics), opt_state, metrics = gradient_step(
                loss, (state.encoder, state.dynamics), opt_state, self._optimizer
            )
            encoder = encoder if trains_encoder else state.encoder
            state = state._replace(encoder=encoder, dynamics=dynamics)
            return (state, opt_state), metrics

        def draw(key: jax.Array) -> tuple[Transition, jax.Array]:
            return sample(key, config.batch_size, config.horizon)

        keys = jax.random.split(key, self._num_updates)
        ahead = prefetch // (config.batch_size * config.horizon)
        (state, opt_state), metrics = scan_prefetched(step, (state, opt_state), draw, keys, ahead)
        return state, opt_state, metrics

    def loss(
        self, state: ModelState, window: Transition, mask: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the `latent_model_loss` of a window `[H, B]` of the networks' inputs."""
        config, first = self._config, self.encode(state, index(window.obs, slice(1)))
        window = window._replace(obs=first, next_obs=self.encode(state, window.next_obs))
        loss, metrics = latent_model_loss(
            functools.partial(self.predict, state),
            window,
            mask,
            limit=config.limit,
            decay=config.decay,
            scale=self._scale(state),
            reward_weight=config.reward_weight,
            continues_weight=config.continues_weight,
        )
        return loss, metrics | {"feature_std": first[0].std(0).mean()}

    def _measure(self, state: ModelState, window: Transition) -> ModelState:
        state = state._replace(any_terminated=state.any_terminated | (window.continues == 0).any())
        if self._encoder:
            return state
        changes = self.encode(state, window.next_obs) - self.encode(state, window.obs)
        return state._replace(change=state.change.recent(changes[0], batches=_RECENT_BATCHES))

    def _scale(self, state: ModelState) -> jax.Array:
        return jnp.ones(()) if self._encoder else jnp.maximum(state.change.rms, _LEAST_CHANGE)
