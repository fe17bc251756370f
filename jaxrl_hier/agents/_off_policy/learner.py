"""One actor-critic on a state joined with a context. Flat agents and HIRO's levels hold one."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl_hier._errors import require
from jaxrl_hier.actor_critic import gaussian_noise, noise_decay
from jaxrl_hier.agents._common.checks import require_entries, require_size
from jaxrl_hier.agents._common.networks import example_parts, own_network
from jaxrl_hier.agents._off_policy.config import LearnerConfig, make_algorithm
from jaxrl_hier.agents._off_policy.preprocessing import NetworkInputs
from jaxrl_hier.agents._off_policy.schedule import UpdateSchedule
from jaxrl_hier.core import Bounds, Metrics, Part, PyTree, Transition, index, key_for
from jaxrl_hier.core._batches import for_device, scan_prefetched
from jaxrl_hier.hierarchy import merge_context, zero_entries
from jaxrl_hier.networks import MLP
from jaxrl_hier.networks._observations import Encoded, ImageFeatures


class OffPolicyLearner:
    """An actor and its critics, trained by an `Algorithm`. The caller holds state and replay.

    The `shapes` are those of the state's "vector" and of any images. With `normalize`, the critics
    see actions within ±1. An actor that is `loaded` from another run acts in the warm-up too.
    `frozen` may name the "actor" and the "critic". `prefix` goes before settings' names in errors.
    """

    def __init__(
        self,
        config: LearnerConfig,
        shapes: dict[str, tuple[int, ...]],
        schedule: UpdateSchedule,
        *,
        context_sizes: Sequence[int],
        action_size: int,
        normalize: bool = True,
        critic_outputs: int = 1,
        critic_hook: Callable[..., jax.Array] | None = None,
        loaded: bool = False,
        frozen: Collection[str] = (),
        prefix: str = "",
    ) -> None:
        for name in ("noise", "target_noise", "target_noise_clip"):
            require_size(name, getattr(config, name), action_size)
        (size,) = shapes.get("vector", (0,))
        require_entries("masked_dims", config.masked_dims, size)
        require(
            not config.l1_weight or config.l1_from < action_size,
            f"l1_weight has no effect, as l1_from spares all {action_size} entries. Lower l1_from.",
        )
        require(
            config.capacity >= schedule.steps_per_rollout,
            f"capacity is {config.capacity}, below the {schedule.steps_per_rollout} steps of one "
            "rollout. Raise it, or lower update_every.",
        )
        self._schedule, self._critic_hook, self._normalize = schedule, critic_hook, normalize
        self.algorithm = make_algorithm(config.algorithm)
        self._loaded, self.is_frozen = loaded, {"actor", "critic"} <= set(frozen)

        self._num_updates = schedule.num_updates(config.updates_per_step / config.critic_steps)
        critic_updates = self._num_updates * config.critic_steps
        optimizers: dict[str, Any] = {
            "actor_optimizer": schedule.optimizer(config.actor_optimizer, self._num_updates),
            "critic_optimizer": schedule.optimizer(config.critic_optimizer, critic_updates),
        }
        optimizers |= {f"{name}_optimizer": optax.set_to_zero() for name in frozen}
        self.config = config = dataclasses.replace(config.with_built_terms(), **optimizers)

        parts = example_parts(shapes)
        encoder, size = make_encoder(config, shapes, prefix)
        self._has_encoder, self._action = encoder is not None, jnp.zeros(action_size)
        self._example = NetworkInputs(
            state=parts.pop("vector", jnp.zeros(0)),
            context=tuple(map(jnp.zeros, context_sizes)),
            images=parts,
        )

        def network(
            name: str, outputs: int, hidden: Sequence[int], blocks: int = 0, **action: jax.Array
        ) -> nn.Module:
            body: nn.Module = MLP(
                outputs, tuple(hidden), config.activation, config.layer_norm, blocks
            )
            if own := getattr(config, name):
                inputs = {"x": jnp.zeros(size + sum(context_sizes)), **action}
                body, _ = own_network(prefix + name, own, inputs, outputs)
            return Encoded(encoder, body) if encoder else body

        self._actor = network(
            "actor", self.algorithm.outputs_per_action * action_size, config.hidden
        )
        hidden, blocks = config.critic_hidden or config.hidden, config.critic_blocks
        self._critic = network("critic", critic_outputs, hidden, blocks, action=self._action)

    def init(self, key: jax.Array) -> PyTree:
        actor_key, *critic_keys = jax.random.split(key, 1 + self.config.critics)
        x = self._arguments(self._example)
        critics = [self._critic.init(key, *x, self._action) for key in critic_keys]
        return self.algorithm.init(self._actor.init(actor_key, *x), critics, self.config)

    def model(self, bounds: Bounds) -> Any:
        """Return the networks as functions of `NetworkInputs`, with actions in the box's units."""

        def actor(params: PyTree, inputs: NetworkInputs) -> jax.Array:
            output: PyTree = self._actor.apply(params, *self._arguments(inputs))
            return output

        def critic(params: PyTree, inputs: NetworkInputs, action: jax.Array) -> jax.Array:
            action = bounds.to_unit(action) if self._normalize else action
            output: PyTree = self._critic.apply(params, *self._arguments(inputs), action)
            if self._critic_hook:
                return jax.vmap(self._critic_hook)(output, *inputs.raw)
            return output[..., 0]

        return self.algorithm.model(actor, critic, bounds)

    def act(
        self,
        actor: PyTree,
        inputs: NetworkInputs,
        bounds: Bounds,
        steps: jax.Array,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> jax.Array:
        """Return one action `[A]`, with exploration unless `greedy`."""
        model = self.model(bounds)
        if greedy:
            return model.actor(actor, inputs)
        action = self.algorithm.sample(actor, inputs, key_for(key, "policy"), model)
        return self.explore(action, bounds, steps, key)

    def explore(
        self, action: jax.Array, bounds: Bounds, steps: jax.Array, key: jax.Array
    ) -> jax.Array:
        """Add the noise that is due after so many `steps`. In the warm-up, draw an action."""
        config = self.config
        noise_key, uniform_key = jax.random.split(key)
        decay = noise_decay(
            steps,
            rate=config.noise_decay,
            period=config.noise_decay_steps,
            floor=config.noise_floor,
        )
        std = jnp.asarray(config.noise) * decay
        noisy = gaussian_noise(
            noise_key, action, bounds, std=std, bounded=config.clip_noisy_actions
        )
        if self._loaded:
            return noisy
        return jnp.where(self._schedule.acts_uniformly(steps), bounds.sample(uniform_key), noisy)

    def update(
        self,
        state: PyTree,
        sample: Callable[[jax.Array, int], tuple[Transition, Metrics]],
        bounds: Bounds,
        key: jax.Array,
        *,
        prefetch: int = 4096,
    ) -> tuple[PyTree, Metrics]:
        """Take one rollout's updates of the algorithm, on transitions from `sample(key, count)`.

        About `prefetch` transitions are drawn at once, or fewer if they are wide.
        """
        if self.is_frozen:
            return state, {}
        config, model = self.config, self.model(bounds)
        shape = (config.critic_steps, config.batch_size)

        def draw(keys: jax.Array) -> tuple[Transition, jax.Array, Metrics]:
            batch, metrics = sample(keys[0], math.prod(shape))
            batch = batch._replace(reward=config.reward_scale * batch.reward)
            return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), batch), keys[1], metrics

        def step(state: PyTree, drawn: PyTree) -> tuple[PyTree, Metrics]:
            batches, key, sample_metrics = drawn
            state, metrics = self.algorithm.update(state, batches, key, model, config)
            return state, metrics | sample_metrics

        input_size = sum(x.size for x in jax.tree.leaves(self._example))
        ahead = prefetched_rows(input_size, prefetch) // math.prod(shape)
        keys = jax.random.split(key, (self._num_updates, 2))
        return scan_prefetched(step, state, draw, keys, ahead)

    def q_values(
        self, state: PyTree, inputs: NetworkInputs, action: jax.Array | None, bounds: Bounds
    ) -> jax.Array:
        """Return each critic's value of one action, or of the actor's own."""
        model, inputs = self.model(bounds), index(jax.tree.map(jnp.asarray, inputs), None)
        action = model.actor(state.actor, inputs) if action is None else action.reshape(1, -1)
        return jnp.concatenate([model.critic(x, inputs, action) for x in state.critics])

    def _arguments(self, inputs: NetworkInputs) -> tuple[PyTree, ...]:
        state = zero_entries(inputs.state, self.config.masked_dims)
        if not self._has_encoder:
            return (merge_context(state, inputs.context),)
        return inputs._replace(state=state).parts, inputs.context


def prefetched_rows(row_size: int, most: int = 4096) -> int:
    """Return how many transitions to draw at once, if a state has so many numbers."""
    return for_device(min(most, 2**18 // row_size))


def make_encoder(
    config: LearnerConfig, shapes: dict[str, tuple[int, ...]], prefix: str = ""
) -> tuple[nn.Module | None, int]:
    """Return the encoder of a state's parts, or None for a plain vector, and its features' size."""
    (size,) = shapes.get("vector", (0,))
    if config.encoder:
        return own_network(f"{prefix}encoder", config.encoder, {"parts": example_parts(shapes)})
    if shapes.keys() - {"vector"}:
        encoder = ImageFeatures(config.embedding, config.width, config.image_layers)
        return encoder, size + config.embedding
    return None, size


def network_part(field: str, names: Collection[str], prefix: str = "") -> Part:
    """Return the "actor" or the "critics" of a learner's state, with the state's statistics."""
    fields = [f"{field}.{target}{name}" for name in names for target in ("", "target_")]
    fields += [f"{field}.log_temperature"] * ("actor" in names)
    settings = ("state_parts", "normalize", f"{prefix}masked_dims", f"{prefix}activation")
    return Part((*fields, "stats.state"), settings)
