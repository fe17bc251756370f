"""The actor's steps in the model of `value-plan`, for its plans and for its critics."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.actor_critic import n_step_transition, stays_near
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs, NormStats
from jaxrl_hier.agents._value_plan.config import ValuePlanConfig
from jaxrl_hier.agents._value_plan.model import LatentModel, ModelParams
from jaxrl_hier.core import PyTree, Transition, key_for
from jaxrl_hier.distributions._codes import likely_mask
from jaxrl_hier.world_model import draw_windows, imagine_policy, keep_unit_vectors

_MOST_EXCESS = 5.0
"""A model that has lost its way can disagree without limit, and such a cost wrecks the critics."""
_MOST_DRIFT = 3.0
"""A rollout is trusted until the squares of its spreads, in usual steps, add up to about this."""


class ValuePlanPolicy(NamedTuple):
    actor: PyTree
    critics: tuple[PyTree, ...]
    model: ModelParams
    stats: NormStats
    encoder: PyTree = None
    most_spread: jax.Array | None = None
    unit_vectors: jax.Array | None = None


class Foreseen(NamedTuple):
    """A plan's state, with the ensemble's spread on the step to it over the most allowed."""

    features: jax.Array
    disagreement: jax.Array

    @classmethod
    def at(cls, features: jax.Array) -> "Foreseen":
        return cls(features, jnp.zeros(features.shape[:-1]))


@dataclasses.dataclass(frozen=True)
class Imagination:
    """Steps a `model` under the actions that `sample(actor, inputs, key)` draws."""

    config: ValuePlanConfig
    model: LatentModel
    actions: Actions
    sample: Callable[..., jax.Array]
    is_masked: bool

    def read(self, features: jax.Array) -> NetworkInputs:
        """Return features as the networks' inputs, with the true or predicted mask at their end."""
        choices = self.actions.choices
        mask = likely_mask(features[..., -sum(choices) :], choices) if self.is_masked else None
        return NetworkInputs(features, (), mask=mask)

    def draw(self, policy: ValuePlanPolicy, features: jax.Array, key: jax.Array) -> jax.Array:
        """Draw the actor's action."""
        return self.sample(policy.actor, self.read(features), key)

    def step(
        self,
        policy: ValuePlanPolicy,
        state: Foreseen,
        action: jax.Array,
        key: PyTree = None,
        bias: ArrayLike = 0.0,
    ) -> tuple[Foreseen, jax.Array, jax.Array]:
        """Imagine a step of a plan. The model has seen no illegal choice, so it is given none."""
        if self.is_masked:
            action = self.actions.legal(action, self.read(state.features).mask)
        features, reward, continues, spread = self.model.step_with_spread(
            policy.model, state.features, action, bias
        )
        if policy.unit_vectors is not None:
            stats, size = policy.stats.state["vector"], len(policy.unit_vectors)
            vector = stats.mean + stats.std * features[..., :size]
            change = keep_unit_vectors(vector, policy.unit_vectors) - vector
            features = features.at[..., :size].add(change / jnp.where(change, stats.std, 1))
        most = jnp.inf if policy.most_spread is None else policy.most_spread
        return Foreseen(features, spread / most), reward, continues

    def rollout(
        self,
        policy: ValuePlanPolicy,
        features: jax.Array,
        key: jax.Array,
        horizon: int,
        bias: ArrayLike = 0.0,
    ) -> Transition:
        """Imagine transitions `[horizon, B]` between `Foreseen` states, from `features [B, D]`."""

        def draw(state: Foreseen, key: jax.Array) -> jax.Array:
            return self.draw(policy, state.features, key)

        step = functools.partial(self.step, policy, bias=bias)
        return imagine_policy(key, step, draw, Foreseen.at(features), horizon=horizon)

    def transitions(
        self,
        policy: ValuePlanPolicy,
        starts: jax.Array,
        key: jax.Array,
        count: int,
        bonus: ArrayLike,
    ) -> Transition:
        """Return the critics' transitions `[count]`, from rollouts that begin at `starts`.

        Each rollout keeps to one random mixture of an ensemble's members, so the policy must work
        in all the models that the data allows. A return of several steps ends with the first that
        leaves the support, since any reward may be predicted from there. The model predicts the
        task's reward alone, so each step gets the mean `bonus`.
        """
        config = self.config
        shape = config.model.members, len(starts), 1
        bias = jax.random.normal(key_for(key, "members"), shape)
        steps = self.rollout(
            policy, starts, key, config.window_length + config.imagined_depth, bias
        )
        if config.imagined_depth:
            survival = steps.continues
            if policy.most_spread is not None:
                spread = jnp.nan_to_num(steps.next_obs.disagreement * policy.most_spread)
                survival *= jnp.exp(-(spread**2) / _MOST_DRIFT)
            steps = draw_windows(
                key_for(key, "depth"), steps, survival, count, config.window_length
            )
        excess = jnp.clip(steps.next_obs.disagreement - 1, 0, _MOST_EXCESS)
        steps = steps._replace(reward=steps.reward - config.pessimism * excess + bonus)
        has_left = excess > 0
        mask = jnp.cumsum(has_left, 0) - has_left == 0
        steps = steps.map_obs(lambda state: state.features)
        if config.n_step == "auto":
            mask &= stays_near(steps.obs)
        return n_step_transition(steps, mask, discount=config.discount)
