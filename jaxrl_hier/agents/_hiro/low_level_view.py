"""`agent.low`: a user's questions about the low level of a stored run."""

import jax

from jaxrl_hier.agents._hiro.low_level import LowLevel, LowLevelPolicy
from jaxrl_hier.agents._hiro.state import HIROState
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.inspection import map_items, vectors
from jaxrl_hier.core import Bounds, EnvSpec, PyTree


class LowLevelView:
    """Functions of an agent's whole state and of raw observations, with any leading axes."""

    def __init__(self, level: LowLevel, spec: EnvSpec) -> None:
        self._level, self._spec, self._actions = level, spec, Actions(spec.action_space)

    def position(self, learner: HIROState, obs: PyTree) -> jax.Array:
        """Return the positions `[..., D]` in goal space."""
        position = self._level.goal_space(self._policy(learner)).position
        return map_items(lambda obs: position(obs), obs=(self._spec.observation_space, obs))

    def subgoal_bounds(self, learner: HIROState) -> Bounds:
        """Return the box of subgoals, as it was set or measured."""
        return self._policy(learner).subgoal_bounds

    def action(self, learner: HIROState, obs: PyTree, subgoal: PyTree) -> jax.Array:
        """Return the greedy actions under subgoals `[..., D]`, in the environment's units."""
        actor = self._level.actor(self._policy(learner))
        return map_items(
            lambda obs, subgoal: self._actions.shaped(actor(obs, subgoal)),
            obs=(self._spec.observation_space, obs),
            subgoal=(vectors(self._level.goals.size), subgoal),
        )

    def q_values(
        self, learner: HIROState, obs: PyTree, subgoal: PyTree, action: PyTree = None
    ) -> jax.Array:
        """Return each critic's value `[..., critics]` of an action, or of the actor's own."""
        level, state = self._level, learner.low.actor_critic

        def one(obs: PyTree, subgoal: jax.Array, action: jax.Array | None = None) -> jax.Array:
            inputs = level.inputs(self._policy(learner), obs, subgoal)
            return level.actor_critic.q_values(state, inputs, action, self._actions.bounds)

        return map_items(
            one,
            obs=(self._spec.observation_space, obs),
            subgoal=(vectors(level.goals.size), subgoal),
            action=(self._spec.action_space, action),
        )

    def _policy(self, learner: HIROState) -> LowLevelPolicy:
        return self._level.policy(learner.low, learner.stats)
