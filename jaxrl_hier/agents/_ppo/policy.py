"""PPO's network, with or without a memory, as a distribution and values of raw observations."""

from typing import Any, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Space

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.agents._parts.networks import (
    Shapes,
    example_parts,
    own_network,
    unused_by_convolutions,
)
from jaxrl_hier.agents._parts.preprocessing import unused_convolutions
from jaxrl_hier.agents._ppo.config import PPOConfig
from jaxrl_hier.core import EnvSpec, Normalizer, PyTree, index, zeros
from jaxrl_hier.core._observations import Moments
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.curiosity import action_code
from jaxrl_hier.distributions import DistributionSpec
from jaxrl_hier.networks import ActorCritic
from jaxrl_hier.networks._image_layers import feature_size


class PPOParams(NamedTuple):
    network: PyTree
    log_std: jax.Array
    """`[param_size]`. Only the entries that are a Gaussian's log standard deviation are used."""


class PPOMemory(NamedTuple):
    """What a recurrent policy carries into a step. An episode starts with zeros."""

    hidden: jax.Array
    last_action: jax.Array
    """This is the `action_code` of the action that led here."""


class Sequences(NamedTuple):
    """What a recurrent policy reads of runs of steps `[B, T, ...]`."""

    obs: PyTree
    last_action: jax.Array
    first: jax.Array
    hidden: jax.Array
    """`[B, memory]`: the state before each run, as it was while acting."""


def make_module(
    config: PPOConfig, spec: EnvSpec, shapes: Shapes, actions: DistributionSpec, values: int
) -> ActorCritic:
    """Return the actor and the critic for an observation whose parts have these shapes."""
    require(
        np.any(actions.is_log_std) or not config.state_dependent_std,
        f"state_dependent_std needs continuous actions, not {spec.action_space}.",
    )
    require(
        config.temperature == 1 or any(map(_is_choice, leaf_spaces(spec.action_space))),
        f"temperature needs discrete actions, not {spec.action_space}.",
    )
    return ActorCritic(
        outputs=actions.param_size,
        values=values,
        hidden=tuple(config.hidden),
        activation=config.activation,
        shared=config.shared,
        embedding=config.embedding,
        width=config.width,
        image_layers=config.image_layers,
        policy_init_scale=config.policy_init_scale,
        layer_norm=config.layer_norm,
        memory=config.memory,
        **_own_networks(config, shapes, {"actor": actions.param_size, "critic": values}),
    )


class PolicyNetwork(NamedTuple):
    """Applies the actor and the critic. Without a GRU, every memory is `()`."""

    module: ActorCritic
    normalizer: Normalizer
    actions: DistributionSpec
    spec: EnvSpec
    config: PPOConfig

    def init(self, key: jax.Array) -> PPOParams:
        parts = self.normalizer(self.normalizer.init(), zeros(self.spec.observation_space))
        if memory := self.init_memory():
            network = self.module.init(key, *_one_step(parts, memory), method="remembering")
        else:
            network = self.module.init(key, parts)
        log_std = np.log(self.config.initial_std)
        return PPOParams(network, jnp.full(self.actions.param_size, log_std, jnp.float32))

    def init_memory(self) -> PyTree:
        if not self.config.memory:
            return ()
        space = self.spec.action_space
        code = action_code(space, zeros(space))
        return PPOMemory(jnp.zeros(self.config.memory), jnp.zeros_like(code))

    def remember(self, hidden: PyTree, action: PyTree) -> PyTree:
        """Return the memory after a `step` that gave this hidden state, and took this action."""
        if not self.config.memory:
            return ()
        return PPOMemory(hidden, action_code(self.spec.action_space, action))

    def step(
        self,
        moments: Moments,
        params: PPOParams,
        obs: PyTree,
        memory: PyTree,
        output_scale: jax.Array | float = 1.0,
    ) -> tuple[jax.Array, jax.Array, PyTree]:
        """Return the policy's parameters, the values and any hidden state, for any leading axes."""
        parts, hidden = self.normalizer(moments, obs), ()
        results: PyTree
        if self.config.memory:
            results = self.module.apply(
                params.network, *_one_step(parts, memory), method="remembering"
            )
            outputs, values, hidden = index(results, 0)
        else:
            results = self.module.apply(params.network, parts)
            outputs, values = results
        return self._with_std(params, output_scale * outputs), values, hidden

    def unroll(
        self, moments: Moments, params: PPOParams, sequences: Sequences
    ) -> tuple[distrax.Distribution, jax.Array]:
        """Run the GRU again, and return the policy and the values at every step `[B, T, ...]`."""
        obs, last_action, first = _swap_time(sequences[:3])
        arguments = self.normalizer(moments, obs), last_action, first, sequences.hidden
        results: PyTree = self.module.apply(params.network, *arguments, method="remembering")
        outputs, values = _swap_time(results[:2])
        mask = self.spec.action_mask(sequences.obs)
        return self.distribution(self._with_std(params, outputs), mask), values

    def distribution(self, outputs: jax.Array, mask: jax.Array | None) -> distrax.Distribution:
        """Return the policy with these parameters, over the actions that any mask allows."""
        return self.actions(outputs, temperature=self.config.temperature, action_mask=mask)

    def unused(self) -> Unused:
        config, is_continuous = self.config, np.any(self.actions.is_log_std)
        has_layers = not (config.actor and config.critic)
        return {
            **unused("sequence_length", unless=config.memory, needs="memory"),
            **unused("initial_std", "squash", unless=is_continuous, needs="continuous actions"),
            **unused("hidden", "layer_norm", unless=has_layers, needs="a built-in network"),
            **unused("activation", unless=has_layers or config.memory, needs="a built-in network"),
            **unused("policy_init_scale", unless=not config.actor, needs="the built-in actor"),
            **unused_convolutions(self.spec.observation_space, config.convolutions),
            **unused_by_convolutions(() if config.encoder else self.normalizer.shapes),
        }

    def _with_std(self, params: PPOParams, outputs: jax.Array) -> jax.Array:
        log_std = params.log_std + outputs if self.config.state_dependent_std else params.log_std
        return jnp.where(self.actions.is_log_std, log_std, outputs)


def _own_networks(config: PPOConfig, shapes: Shapes, outputs: dict[str, int]) -> dict[str, Any]:
    size, modules = feature_size(shapes, config.embedding), {}
    if config.encoder:
        parts = {"parts": example_parts(shapes)}
        modules["encoder"], size = own_network("encoder", config.encoder, parts)
    features = {"features": jnp.zeros(2 * config.memory or size)}
    for name, count in outputs.items():
        if own := getattr(config, name):
            modules[name], _ = own_network(name, own, features, count)
    return modules


def as_sequences(rollout: PyTree, length: int) -> PyTree:
    """Cut arrays `[T, B, ...]` into each environment's runs of steps, `[N, length, ...]`."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, length, *x.shape[2:]), rollout)


def _one_step(parts: dict[str, jax.Array], memory: PPOMemory) -> PyTree:
    """Return the arguments of `ActorCritic.remembering` for sequences of a single step."""
    first = jnp.zeros(memory.hidden.shape[:-1], bool)
    return *index((parts, memory.last_action, first), None), memory.hidden


def _swap_time(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)


def _is_choice(space: Space) -> bool:
    return isinstance(space, Discrete | MultiDiscrete)
