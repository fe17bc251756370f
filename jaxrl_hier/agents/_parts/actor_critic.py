"""An actor and its critics on a state joined with a context, for flat agents and HIRO's levels."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_hier._errors import require
from jaxrl_hier.actor_critic import (
    SACState,
    SACUpdateConfig,
    SoftmaxActor,
    TD3State,
    TD3UpdateConfig,
    choice_outputs,
    choice_value,
    gaussian_noise,
    mixed_policy,
    noise_decay,
    squashed_policy,
)
from jaxrl_hier.actor_critic._off_policy import ActorCriticConfig
from jaxrl_hier.agents._parts.actions import uniform_action
from jaxrl_hier.agents._parts.actor_critic_config import (
    ActorAndCriticsConfig,
    as_config_of,
    make_algorithm,
)
from jaxrl_hier.agents._parts.checks import Unused, require_size, unused
from jaxrl_hier.agents._parts.encoders import Encoder
from jaxrl_hier.agents._parts.networks import (
    Shapes,
    example_parts,
    own_network,
    unused_by_convolutions,
)
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.core import (
    Bounds,
    Metrics,
    Part,
    PyTree,
    Transition,
    index,
    key_for,
    select,
)
from jaxrl_hier.core._batches import for_device, scan_prefetched
from jaxrl_hier.hierarchy import merge_context
from jaxrl_hier.networks import MLP
from jaxrl_hier.networks._image_layers import feature_size
from jaxrl_hier.networks._observations import Encoded, ImageFeatures

ActorCriticState: TypeAlias = SACState | TD3State
"""A user's own `Algorithm` has a state with the same `actor` and `critics`."""
_Config = TypeVar("_Config", bound=ActorCriticConfig)


class ActorAndCritics:
    """An actor and its critics, trained by an `Algorithm`. Each has its own copy of the `encoder`.

    An action has `action_size` entries, and ends in a one-hot code for each of any `choices`.
    With `normalize`, the critics see actions within ±1. An actor that is `loaded` from another run
    acts in the warm-up too. `frozen` may name the "actor" and the "critic". `prefix` goes before
    the names of settings in errors. Unless it `has_actor`, the policy is a softmax of the critics.
    """

    def __init__(
        self,
        config: ActorAndCriticsConfig,
        encoder: Encoder,
        pace: Pace,
        *,
        context_sizes: Sequence[int],
        action_size: int,
        choices: Sequence[int] = (),
        has_actor: bool = True,
        normalize: bool = True,
        critic_outputs: int = 1,
        critic_hook: Callable[..., jax.Array] | None = None,
        loaded: bool = False,
        frozen: Collection[str] = (),
        prefix: str = "",
    ) -> None:
        self.config, self._encoder, self._pace = config, encoder, pace
        self._critic_hook, self._normalize = critic_hook, normalize
        self._loaded, self._is_frozen = loaded, {"actor", "critic"} <= set(frozen)
        self.clips = config.clip_noisy_actions or not np.any(config.noise)
        self.algorithm = make_algorithm(config.algorithm)
        self._choices, self._continuous = tuple(choices), action_size - sum(choices)
        require(
            not choices or issubclass(self.algorithm.Config, SACUpdateConfig),
            f"The algorithm {self.algorithm.name} needs continuous actions in a finite Box, but "
            "the environment has discrete ones. Use sac.",
        )
        require(not (choices and critic_hook), "critic_hook needs continuous actions.")
        self._has_actor = has_actor
        require(
            has_actor or (len(choices) == 1 and not self._continuous),
            "softmax_policy needs a single Discrete action. Set it to false.",
        )
        losses = as_config_of(self.algorithm, config)
        self._num_updates = pace.count(config.updates_per_step / losses.critic_steps)
        self._losses = with_paced_optimizers(losses, pace, self._num_updates, frozen)
        for name in ("noise", "target_noise", "target_noise_clip"):
            require_size(name, getattr(config, name, None), self._continuous)
        require(
            not config.l1_weight or config.l1_from < action_size,
            f"l1_weight has no effect, as l1_from spares all {action_size} entries. Lower l1_from.",
        )

        images, self._action = dict(encoder.example), jnp.zeros(self._continuous)
        state = images.pop("vector", jnp.zeros(0))
        self._example = NetworkInputs(state, tuple(map(jnp.zeros, context_sizes)), images=images)

        def network(
            name: str, outputs: int, hidden: Sequence[int], blocks: int = 0, **action: jax.Array
        ) -> nn.Module:
            body: nn.Module = MLP(
                outputs, tuple(hidden), config.activation, config.layer_norm, blocks
            )
            if own := getattr(config, name):
                inputs = {"x": jnp.zeros(encoder.size + sum(context_sizes)), **action}
                body, _ = own_network(prefix + name, own, inputs, outputs)
            return Encoded(encoder.module, body) if encoder.module else body

        outputs = self.algorithm.outputs_per_action * self._continuous + sum(choices)
        critic_outputs = choice_outputs(choices) if choices else critic_outputs
        self._actor = network("actor", outputs, config.hidden)
        hidden, blocks = config.critic_hidden or config.hidden, config.critic_blocks
        self._critic = network("critic", critic_outputs, hidden, blocks, action=self._action)

    def init(self, key: jax.Array) -> ActorCriticState:
        actor_key, *critic_keys = jax.random.split(key, 1 + self._losses.critics)
        x = self._arguments(self._example)
        critics = [self._critic.init(key, *x, self._action) for key in critic_keys]
        discrete = {"discrete": True} if self._choices else {}
        actor = self._actor.init(actor_key, *x) if self._has_actor else None
        return self.algorithm.init(actor, critics, self._losses, **discrete)

    def model(self, bounds: Bounds) -> Any:
        """Return the networks as functions of `NetworkInputs`, with actions in the box's units."""

        choices, size = self._choices, self._continuous

        def actor(params: PyTree, inputs: NetworkInputs) -> PyTree:
            x = self._arguments(inputs)
            if isinstance(params, SoftmaxActor):
                nothing = inputs.state[..., :0]
                outputs: PyTree = [self._critic.apply(own, *x, nothing) for own in params.critics]
                # The first output is common to all choices.
                values = jnp.stack(outputs).mean(0)[..., 1:]
                return mixed_policy(None, values / params.temperature, choices, inputs.mask)
            output: PyTree = self._actor.apply(params, *x)
            if not choices:
                return output
            continuous = squashed_policy(output[..., : 2 * size]) if size else None
            return mixed_policy(continuous, output[..., 2 * size :], choices, inputs.mask)

        def critic(params: PyTree, inputs: NetworkInputs, action: jax.Array) -> jax.Array:
            action = bounds.to_unit(action) if self._normalize else action
            output: PyTree = self._critic.apply(
                params, *self._arguments(inputs), action[..., :size]
            )
            if choices:
                return choice_value(output, action[..., size:], choices)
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
        return self.explore(action, bounds, steps, key, inputs.mask)

    def explore(
        self,
        action: jax.Array,
        bounds: Bounds,
        steps: jax.Array,
        key: jax.Array,
        mask: jax.Array | None = None,
    ) -> jax.Array:
        """Add the noise that is due after so many `steps`. In the warm-up, draw a legal action."""
        config = self.config
        noise_key, uniform_key = jax.random.split(key)
        if np.any(config.noise):
            std = jnp.asarray(config.noise)
            if config.noise_decay < 1:
                rate, period = config.noise_decay, config.noise_decay_steps
                std *= noise_decay(steps, rate=rate, period=period, floor=config.noise_floor)
            std = jnp.pad(jnp.broadcast_to(std, self._continuous), (0, sum(self._choices)))
            action = gaussian_noise(noise_key, action, bounds, std=std, bounded=self.clips)
        if self._loaded:
            return action
        uniform = uniform_action(uniform_key, bounds, self._choices, mask)
        return jnp.where(self._pace.acts_uniformly(steps), uniform, action)

    def update(
        self,
        state: ActorCriticState,
        sample: Callable[[jax.Array, int], tuple[Transition, Metrics]],
        bounds: Bounds,
        key: jax.Array,
        *,
        prefetch: int = 4096,
        has_data: jax.Array | None = None,
    ) -> tuple[ActorCriticState, Metrics]:
        """Take one rollout's updates of the algorithm, on transitions from `sample(key, count)`.

        About `prefetch` transitions are drawn at once, or fewer if they are wide. If the replay may
        still be empty, `has_data` says whether to keep the result.
        """
        if self._is_frozen:
            return state, {}
        config, model = self.config, self.model(bounds)
        shape = (self._losses.critic_steps, config.batch_size)

        def draw(sample_key: jax.Array, update_key: jax.Array) -> PyTree:
            batch, metrics = sample(sample_key, math.prod(shape))
            batch = batch._replace(reward=config.reward_scale * batch.reward)
            batches = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), batch)
            return batches, update_key, metrics

        def step(state: ActorCriticState, drawn: PyTree) -> tuple[ActorCriticState, Metrics]:
            batches, key, sample_metrics = drawn
            state, metrics = self.algorithm.update(state, batches, key, model, self._losses)
            return state, metrics | sample_metrics

        input_size = sum(x.size for x in jax.tree.leaves(self._example))
        ahead = prefetched_rows(input_size, prefetch) // math.prod(shape)
        keys = jax.random.split(key, (self._num_updates, 2))
        updated, metrics = scan_prefetched(step, state, draw, keys, ahead)
        return updated if has_data is None else select(has_data, updated, state), metrics

    def q_values(
        self,
        state: ActorCriticState,
        inputs: NetworkInputs,
        action: jax.Array | None,
        bounds: Bounds,
    ) -> jax.Array:
        """Return each critic's value of one action, or of the actor's own."""
        model, inputs = self.model(bounds), index(jax.tree.map(jnp.asarray, inputs), None)
        action = model.actor(state.actor, inputs) if action is None else action.reshape(1, -1)
        return jnp.concatenate([model.critic(x, inputs, action) for x in state.critics])

    def unused(self, encoder: Encoder | None = None) -> Unused:
        """Return the settings that have no effect. Those of images may describe another encoder."""
        config, kind = self.config, self.algorithm.Config
        has_noise = np.any(config.noise)
        encoder = encoder or self._encoder
        encoded = encoder.example if isinstance(encoder.module, ImageFeatures) else {}
        of_td3 = "target_noise", "target_noise_clip", "residual_weight", "dqda_clip"
        of_sac = "temperature", "temperature_lr", "target_entropy", "constraint_weight"
        penalties = "action_norm_weight", "saturation_weight", "l1_weight"
        of_boxes = "target_entropy", "temperature_lr", "noise", *penalties
        of_actor = "actor", "actor_lr", "actor_optimizer", "actor_objectives", "constraint_weight"
        builds_actor = self._has_actor and not config.actor
        has_mlp = builds_actor or not config.critic
        return {
            **unused(
                *of_actor,
                "cloning_weight",
                unless=self._has_actor,
                needs="softmax_policy set to false",
            ),
            **unused_by_losses(self._losses, has_choices=bool(self._choices)),
            **unused(*of_boxes, unless=self._continuous, needs="continuous actions"),
            **unused(*of_td3, unless=kind is not SACUpdateConfig, needs="the algorithm td3"),
            **unused(*of_sac, unless=kind is not TD3UpdateConfig, needs="the algorithm sac"),
            **unused_by_convolutions(encoded),
            **unused(
                "hidden",
                unless=builds_actor or not (config.critic or config.critic_hidden),
                needs="a built-in network",
            ),
            **unused("activation", "layer_norm", unless=has_mlp, needs="a built-in network"),
            **unused(
                "critic_hidden", "critic_blocks", unless=not config.critic, needs="built-in critics"
            ),
            **unused(
                "target_noise_clip",
                unless=np.any(getattr(config, "target_noise", 1)),
                needs="target_noise",
            ),
            **unused("noise_decay", "clip_noisy_actions", unless=has_noise, needs="noise"),
            **unused(
                "noise_decay_steps",
                "noise_floor",
                unless=has_noise and config.noise_decay < 1,
                needs="noise, and a noise_decay below 1",
            ),
        }

    def _arguments(self, inputs: NetworkInputs) -> tuple[PyTree, ...]:
        inputs = self._encoder.masked(inputs)
        if self._encoder.module:
            return inputs.parts, inputs.context
        return (merge_context(inputs.state, inputs.context),)


def make_encoder(config: ActorAndCriticsConfig, shapes: Shapes, prefix: str = "") -> Encoder:
    """Return the user's encoder, or else convolutions for any images and grids."""
    module, size = None, None
    if config.encoder:
        parts = {"parts": example_parts(shapes)}
        module, size = own_network(f"{prefix}encoder", config.encoder, parts)
    elif shapes.keys() - {"vector"}:
        module = ImageFeatures(config.embedding, config.width, config.image_layers)
        size = feature_size(shapes, config.embedding)
    return Encoder(shapes, module, size, config.masked_dims)


def with_paced_optimizers(
    config: _Config, pace: Pace, num_updates: int, frozen: Collection[str] = ()
) -> _Config:
    """Return the settings of a pure update that runs `num_updates` times after each rollout."""
    critic_updates = num_updates * config.critic_steps
    optimizers: dict[str, Any] = {
        "actor_optimizer": pace.in_gradient_steps(config.actor_optimizer, num_updates),
        "critic_optimizer": pace.in_gradient_steps(config.critic_optimizer, critic_updates),
    }
    optimizers |= {f"{x}_optimizer": optax.set_to_zero() for x in {"actor", "critic"} & {*frozen}}
    return dataclasses.replace(config.with_built_terms(), **optimizers)


def unused_by_losses(config: ActorCriticConfig, *, has_choices: bool = False) -> Unused:
    """Return the settings of a pure update that its other settings leave without effect."""
    of_ensemble = "num_critics", "delay", "target_noise", "target_noise_clip"
    of_choices = "discrete_entropy", "discrete_temperature_lr"
    return {
        **unused(
            "discrete_entropy",
            unless=getattr(config, "discrete_temperature_lr", 1),
            needs="a discrete_temperature_lr",
        ),
        **unused(*of_choices, unless=has_choices, needs="discrete actions"),
        **unused("l1_from", unless=config.l1_weight, needs="an l1_weight"),
        **unused("critic_reduction", unless=config.critics > 1, needs="several critics"),
        **unused(
            *of_ensemble, unless=not getattr(config, "ddpg", False), needs="ddpg set to false"
        ),
        **unused(
            "target_entropy", unless=getattr(config, "temperature_lr", 1), needs="a temperature_lr"
        ),
    }


def prefetched_rows(row_size: int, most: int = 4096) -> int:
    """Return how many transitions to draw at once, if a state has so many numbers."""
    return for_device(min(most, 2**18 // row_size))


def network_part(field: str, names: Collection[str], prefix: str = "") -> Part:
    """Return the "actor" or the "critics" of the state under a field, with their statistics."""
    fields = [f"{field}.{target}{name}" for name in names for target in ("", "target_")]
    fields += [f"{field}.log_temperature"] * ("actor" in names)
    settings = ("state_parts", "normalize", f"{prefix}masked_dims", f"{prefix}activation")
    return Part((*fields, "stats.state"), settings)
