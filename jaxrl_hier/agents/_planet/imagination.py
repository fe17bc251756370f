"""What PlaNet's model expects of a plan, in the task's units."""

import dataclasses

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
from jaxrl_hier.agents._planet.state import PlaNetPolicyParams
from jaxrl_hier.core import (
    EnvSpec,
    PyTree,
    index,
)
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.distributions._codes import likely_mask
from jaxrl_hier.planning import Imagined
from jaxrl_hier.world_model import Latent, WorldModel, imagine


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
    ) -> Imagined:
        """Unroll one plan `[H, A]` in every member, as a plan objective reads it."""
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
        return Imagined(
            obs=obs,
            actions=actions,
            states=jnp.concatenate([states.mean, states.belief], -1),
            predict=predict,
            continues=continues,
            discount=discount,
            terminal_value=value,
            reward_unit=unit,
        )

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
