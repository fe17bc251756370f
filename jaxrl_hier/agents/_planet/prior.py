"""An actor and critics on PlaNet's states, which act, start its search and end its plans."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier.actor_critic import SACState, SACUpdateConfig, n_step_transition, reduce_critics
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.actor_critic import ActorAndCritics
from jaxrl_hier.agents._parts.actor_critic_config import ActorAndCriticsConfig
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.agents._parts.encoders import Encoder
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.agents._planet.config import PlaNetConfig, PriorConfig
from jaxrl_hier.agents._planet.model import is_trained
from jaxrl_hier.agents._planet.preprocessing import SequencePreprocessor
from jaxrl_hier.agents._planet.state import PlaNetPolicyParams, PlaNetState
from jaxrl_hier.core import Bounds, Metrics, PyTree, Transition, index, merge_time
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.distributions._codes import likely_mask
from jaxrl_hier.replay import Chunk
from jaxrl_hier.world_model import (
    Latent,
    WorldModel,
    chunk_transitions,
    filter_states,
    imagine_policy,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LearnerConfig(ActorAndCriticsConfig, SACUpdateConfig):
    """A `PriorConfig`, as the shared learner takes it."""


class Prior:
    """SAC on the observation's vector and the latent state. No gradient of it reaches the model.

    Values are in the unit of the model's rewards, and are not centred.
    """

    def __init__(
        self,
        config: PlaNetConfig,
        model: WorldModel,
        preprocessor: SequencePreprocessor,
        actions: Actions,
        pace: Pace,
        model_updates: int,
    ) -> None:
        """Each rollout is followed by so many `model_updates`."""
        assert config.prior
        self._config, self._own, self._model = config, config.prior, model
        self._preprocessor, self._actions = preprocessor, actions
        own, shapes = config.prior, preprocessor.normalizer.shapes
        self._discount = config.discount if own.discount is None else own.discount
        require(self._discount < 1, "A prior needs a discount below 1. Set prior.discount.")
        self._predicts_vector = "vector" in shapes and is_trained(config, model, "vector")
        self._vector_size = shapes["vector"][0] if own.reads_vector and self._predicts_vector else 0

        updates = own.updates_per_step * model_updates
        usable = config.batch_size * (config.chunk_length - 1 - config.burn_in)
        self._num_batches = min(math.ceil(updates * own.batch_size / usable), model_updates)
        self._learner = ActorAndCritics(
            _learner_config(own, self._discount, updates / pace.steps_per_rollout),
            Encoder({"vector": (self._vector_size + model.start().features.size,)}),
            pace,
            context_sizes=(),
            action_size=actions.size,
            choices=actions.choices,
        )
        self._box = Bounds(jnp.zeros(actions.size), jnp.ones(actions.size))
        self._networks, self.init = self._learner.model(self._box), self._learner.init

    def update(
        self, learner: PlaNetState, sample: Callable[[jax.Array, int], Chunk], key: jax.Array
    ) -> tuple[PyTree, Metrics]:
        """Take a rollout's updates, on chunks from `sample(key, count)`.

        They are filtered once, by today's model, so no state is stale. That costs about a tenth of
        the updates, and a batch mixes the rows of hundreds of chunks.
        """
        assert learner.prior
        filter_key, update_key = jax.random.split(key)
        keys = jax.random.split(filter_key, self._num_batches)
        pool, usable = merge_time(jax.lax.map(lambda x: self.transitions(learner, sample, x), keys))
        (rows,) = jnp.nonzero(usable, size=len(usable))

        def draw(key: jax.Array, count: int) -> tuple[Transition, Metrics]:
            return index(pool, rows[jax.random.randint(key, (count,), 0, usable.sum())]), {}

        return self._learner.update(learner.prior, draw, self._box, update_key)

    def transitions(
        self, learner: PlaNetState, sample: Callable[[jax.Array, int], Chunk], key: jax.Array
    ) -> tuple[Transition, jax.Array]:
        """Filter a batch of chunks as acting would. Return transitions, and which are usable."""
        config, own, model, params = self._config, self._own, self._model, learner.params
        sample_key, batch_key, member_key, filter_key = jax.random.split(key, 4)
        chunk = sample(sample_key, config.batch_size)
        batch = self._preprocessor.batch(batch_key, learner.stats, chunk, training=False)
        member = index(params.dynamics, jax.random.randint(member_key, (), 0, model.members))
        _, states = filter_states(
            filter_key,
            *model.steps(member, sample=config.sample_states),
            model.start((config.batch_size,)),
            batch.action,
            model.embed(params, batch.inputs),
        )
        if not config.heads["reward"].scale:  # A plan adds this head's rewards to the value.
            batch = batch._replace(reward=model.predict(params, "reward", states.features))
        inputs = self._read(states, batch.inputs, batch.obs)
        window, mask = chunk_transitions(batch, inputs, burn_in=config.burn_in, length=own.n_step)
        return n_step_transition(window, mask, discount=self._discount), mask[0]

    def seen(self, policy: PlaNetPolicyParams, states: Latent, obs: PyTree) -> NetworkInputs:
        """Return what the networks read of an observation and each member's posterior, `[M]`."""
        obs = self._preprocessor.stored(obs)
        parts = self._preprocessor.inputs(jax.random.PRNGKey(0), policy.stats, obs)
        return jax.vmap(lambda state: self._read(state, parts, obs))(states)

    def foreseen(
        self, policy: PlaNetPolicyParams, start: Latent, seen: NetworkInputs, states: Latent
    ) -> NetworkInputs:
        """Return what they read of `states` that are imagined from a `start`, which they have seen.

        The vector is the one seen plus its predicted change, in which the decoder's bias cancels.
        """

        def predict(name: str, states: Latent) -> jax.Array:
            return self._model.predict(policy.params, name, states.features)

        parts, obs = {}, {}
        if size := self._vector_size:
            change = predict("vector", states) - predict("vector", start)
            parts["vector"] = seen.state[..., :size] + change
        if self._preprocessor.is_masked:
            obs[ACTION_MASK] = likely_mask(predict(ACTION_MASK, states), self._actions.choices)
        return self._read(states, parts, obs)

    def greedy(self, state: SACState, inputs: NetworkInputs) -> jax.Array:
        return self._networks.actor(state.actor, inputs)

    def draw(self, state: SACState, inputs: NetworkInputs, key: jax.Array) -> jax.Array:
        return self._networks.sample(state.actor, inputs, key)[0]

    def value(self, state: SACState, inputs: NetworkInputs) -> jax.Array:
        """Return Q(s, π(s)) `[...]`."""
        action = self.greedy(state, inputs)
        values = jnp.stack([self._networks.critic(x, inputs, action) for x in state.critics])
        return reduce_critics(values, self._own.critic_reduction, state.has_terminated)

    def rollouts(
        self, policy: PlaNetPolicyParams, start: Latent, obs: PyTree, horizon: int, key: jax.Array
    ) -> jax.Array:
        """Return the actor's plans `[candidates, H, A]`, in the first member of `start`."""
        start, seen = index((start, self.seen(policy, start, obs)), 0)
        transition, _ = self._model.steps(index(policy.params.dynamics, 0), sample=False)

        def step(now: PyTree, action: jax.Array, key: jax.Array) -> tuple[PyTree, float, float]:
            state = transition(now[0], action, start.sample)
            return (state, self.foreseen(policy, start, seen, state)), 0.0, 1.0

        def draw(now: PyTree, key: jax.Array) -> jax.Array:
            assert policy.prior
            return self.draw(policy.prior, now[1], key)

        def one(key: jax.Array) -> jax.Array:
            return imagine_policy(key, step, draw, (start, seen), horizon=horizon).action

        return jax.vmap(one)(jax.random.split(key, self._own.candidates))

    def unused(self, *, searches: bool) -> Unused:
        return {
            **{x: why for x, why in self._learner.unused().items() if hasattr(self._own, x)},
            **unused("candidates", unless=searches, needs="iterations of the search"),
            **unused("reads_vector", unless=self._predicts_vector, needs="a trained vector head"),
        }

    def _read(self, states: Latent, parts: dict[str, jax.Array], obs: PyTree) -> NetworkInputs:
        vector = [parts["vector"]] if self._vector_size else []
        mask = obs[ACTION_MASK].astype(bool) if self._preprocessor.is_masked else None
        joined = jnp.concatenate([*vector, states.mean, states.belief], -1)
        return NetworkInputs(joined, (), mask=mask)


def _learner_config(config: PriorConfig, discount: float, per_step: float) -> _LearnerConfig:
    names = {field.name for field in dataclasses.fields(_LearnerConfig)}
    shared: dict[str, Any] = {name: x for name, x in vars(config).items() if name in names}
    shared |= {"discount": discount, "updates_per_step": per_step}
    return _LearnerConfig(
        **shared,
        algorithm="sac",
        critic_hidden=(config.critic_width,),
        critic_blocks=1,
        layer_norm=True,
    )
