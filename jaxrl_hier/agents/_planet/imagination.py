"""What PlaNet's model expects of a plan, in the task's units."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require, suggestion
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._planet.config import PlaNetConfig
from jaxrl_hier.agents._planet.model import (
    is_trained,
)
from jaxrl_hier.agents._planet.preprocessing import SequencePreprocessor
from jaxrl_hier.agents._planet.prior import Prior
from jaxrl_hier.agents._planet.state import PlaNetPolicyParams, PlaNetState, Support
from jaxrl_hier.core import (
    EnvSpec,
    PyTree,
    index,
)
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.distributions._codes import likely_mask
from jaxrl_hier.planning import Imagined
from jaxrl_hier.replay import Chunk
from jaxrl_hier.world_model import (
    Latent,
    WorldModel,
    WorldModelParams,
    ensemble_spread,
    filter_states,
    imagine,
)

_LEAST_CHANGE = 0.01


class Foreseen(NamedTuple):
    """A state of `PlaNet.dynamics`."""

    latent: Latent
    """`[M]`."""
    vector: jax.Array
    """This is the last standardised vector that was seen, plus its predicted changes."""
    disagreement: jax.Array


@dataclasses.dataclass(frozen=True)
class Imagination:
    """Unrolls plans in the model, and reads its heads."""

    spec: EnvSpec
    actions: Actions
    config: PlaNetConfig
    model: WorldModel
    preprocessor: SequencePreprocessor
    prior: Prior | None

    def plan(
        self,
        policy: PlaNetPolicyParams,
        start: Latent,
        obs: PyTree,
        actions: jax.Array,
        key: jax.Array,
    ) -> tuple[Imagined, jax.Array]:
        """Unroll one plan `[H, A]` in every member. Also return its `disagreement`."""
        config, model, discount = self.config, self.model, self.config.discount
        states, actions = self._unroll(policy, start, self.spec.action_mask(obs), actions, key)

        def predict(name: str, states: Latent = states) -> jax.Array:
            require(
                name in model.heads,
                f"A plan objective needs the head {name}.{suggestion(name, model.heads)} "
                "A number in the environment's info gets one through env.signals.",
            )
            require(
                is_trained(config, model, name),
                f"A plan objective reads heads.{name}, whose scale is 0.",
            )
            output = model.predict(policy.params, name, states.features)
            return self._in_task_units(policy, name, output)

        # Until an episode has ended, a plan could only exploit the continuation head's errors.
        continues = always = jnp.ones(states.mean.shape[:2])
        if config.heads["continues"].scale:
            continues = jax.lax.cond(
                policy.stats.any_terminated, lambda: predict("continues"), lambda: always
            )
        unit, last = self.preprocessor.target_scale(policy.stats, "reward")[1], index(states, -1)
        value: jax.Array | float = predict("value", last) if "value" in model.heads else 0.0
        if self.prior and policy.prior:
            end = self.prior.foreseen(policy, start, self.prior.seen(policy, start, obs), last)
            value = unit * self.prior.value(policy.prior, end)
        imagined = Imagined(
            obs=obs,
            actions=actions,
            states=jnp.concatenate([states.mean, states.belief], -1),
            predict=predict,
            continues=continues,
            discount=discount,
            terminal_value=value,
            reward_unit=unit,
        )
        return imagined, self.disagreement(policy, start, states)

    def measure_support(self, learner: PlaNetState, chunk: Chunk, key: jax.Array) -> Support:
        """Filter the first half of each chunk, and imagine the rest with its own actions."""
        model, params = self.model, learner.params
        batch = self.preprocessor.batch(key, learner.stats, chunk, training=False)
        half, embeddings = len(batch.mask) // 2, model.embed(params, batch.inputs)

        def member(own: PyTree) -> jax.Array:
            transition, correct = model.steps(own, sample=False)
            blank = model.start(batch.mask.shape[1:])
            seen = filter_states(
                key, transition, correct, blank, batch.action[:half], embeddings[:half]
            )
            start = index(seen[1], -1)
            return self._changes(
                params, start, imagine(key, transition, start, batch.action[half:])
            )

        is_real, changes = batch.mask[1:, :, None], jnp.diff(batch.inputs["vector"], axis=0)
        change = jnp.maximum(jnp.sqrt((changes**2).mean((0, 1), where=is_real)), _LEAST_CHANGE)
        spread = ensemble_spread(jax.vmap(member)(params.dynamics) / change)
        spread = jnp.where(batch.mask[half:] | ~batch.mask[half:].any(), spread, jnp.nan)
        return Support(change, self.config.planner.most_spread(spread))

    def disagreement(self, policy: PlaNetPolicyParams, start: Latent, states: Latent) -> jax.Array:
        """Return the spread `[H]` on the steps to `states [H, M]`, over the most allowed."""
        if policy.support is None:
            return jnp.zeros(len(states.mean))
        changes = self._changes(policy.params, start, states).swapaxes(0, 1)
        return ensemble_spread(changes / policy.support.change) / policy.support.most_spread

    def step(
        self, policy: PlaNetPolicyParams, state: Foreseen, action: jax.Array
    ) -> tuple[Foreseen, jax.Array, jax.Array]:
        """Imagine one flat action. Return the next state, the reward and the chance of going on."""
        start, plan = state.latent, self.actions.bounds.to_unit(action)[None]
        transition, _ = self.model.ensemble_steps(policy.params)
        states = imagine(jax.random.PRNGKey(0), transition, start, plan, sample=False)
        last, change = index(states, 0), self._changes(policy.params, start, states)[0].mean(0)
        continues = jnp.ones(())
        if self.config.heads["continues"].scale:
            predicted = self.predict(policy, "continues", last).mean()
            continues = jnp.where(policy.stats.any_terminated, predicted, 1)
        state = Foreseen(last, state.vector + change, self.disagreement(policy, start, states)[0])
        return state, self.predict(policy, "reward", last).mean(), continues

    def _changes(self, params: WorldModelParams, start: Latent, states: Latent) -> jax.Array:
        """Return how the standardised vector changes on each step to `states [H, ...]`."""
        features = jnp.concatenate([start.features[None], states.features])
        return jnp.diff(self.model.predict(params, "vector", features), axis=0)

    def _unroll(
        self,
        policy: PlaNetPolicyParams,
        start: Latent,
        mask: jax.Array | None,
        actions: jax.Array,
        key: jax.Array,
    ) -> tuple[Latent, jax.Array]:
        """Return a plan's states `[H, M]`, and its actions as the model took them.

        The model has seen no illegal choice, so it is given none: the first step obeys the `mask`,
        and each later one the members' mean prediction of it.
        """
        model, sample = self.model, self.config.sample_states
        transition, _ = model.ensemble_steps(policy.params)
        if mask is None:
            return imagine(key, transition, start, actions, sample=sample), actions

        def step(carry: tuple[Latent, jax.Array], inputs: PyTree) -> PyTree:
            action = self.actions.legal(inputs[0], carry[1])
            state = transition(carry[0], action, inputs[1])
            predicted = model.predict(policy.params, ACTION_MASK, state.features).mean(0)
            return (state, likely_mask(predicted, self.actions.choices)), (
                state,
                action,
            )

        shape = (len(actions), *start.sample.shape)
        noise = jax.random.normal(key, shape) if sample else jnp.zeros(shape)
        return jax.lax.scan(step, (start, mask), (actions, noise))[1]

    def predict(self, policy: PlaNetPolicyParams, name: str, states: Latent) -> jax.Array:
        """Return a head's prediction in the environment's units."""
        output = self.model.predict(policy.params, name, states.features)
        if name in self.preprocessor.normalizer.shapes:
            return self.preprocessor.restored(policy.stats, name, output)
        return self._in_task_units(policy, name, output)

    def _in_task_units(self, policy: PlaNetPolicyParams, name: str, x: jax.Array) -> jax.Array:
        mean, std = self.preprocessor.target_scale(
            policy.stats, "reward" if name == "value" else name
        )
        output = mean + std * x
        return output / (1 - self.config.discount) if name == "value" else output
