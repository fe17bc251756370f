"""An agent's goal space, goal transition and goal reward, built from its settings."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Checked, Finite, Positive
from jaxrl_hier._settings.references import Reference, is_reference, resolve
from jaxrl_hier.agents._parts.checks import (
    Unused,
    require_entries,
    require_shapes,
    require_size,
    traced,
    unused,
)
from jaxrl_hier.agents._parts.preprocessing import Preprocessor
from jaxrl_hier.core import Bounds, PyTree
from jaxrl_hier.hierarchy import Context, GoalSpace, distance_reward, progress_reward

_GOAL_REWARDS: dict[Reference, Callable[..., jax.Array]] = {
    "distance": distance_reward,
    "progress": progress_reward,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalConfig(Checked):
    """Settings of goals."""

    goal_space: tuple[int, ...] | Reference | None = None
    """Goals refer to these entries of the state, or to the output of a function `obs -> [D]`. None
    takes `achieved_goal`, or else the whole state."""
    goal_scale: Positive | tuple[Positive, ...] | None = None
    """Distances are measured in this unit in each dimension. None is HIRO's subgoal range, or 1."""
    goal_transition: Reference | None = None
    """This function `(position, goal, next_position) -> goal` carries a goal over one step. None
    keeps the goal leading to the same point."""
    reward: Reference = "progress"
    """The goal-conditioned policy's reward is `progress`, `distance`, `task`, or a function
    `(position, action, task_reward, next_position, context) -> (reward, discount)`."""
    reward_shift: Finite = 0.0
    """This is added to every goal reward, so that the agent gains nothing by ending an episode
    early."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_reward("reward", self.reward)


def require_reward(setting: str, reward: Reference) -> None:
    require(
        reward in (*_GOAL_REWARDS, "task") or callable(reward) or is_reference(reward),
        f"{setting} must be progress, distance, task or file.py:name, got {reward!r}",
    )


class Goals:
    """The goal transition and the goal reward that the settings ask for, for goals of one size.

    Goals are displacements if they are `relative`, and otherwise points.
    """

    def __init__(
        self, config: GoalConfig, size: int, *, action_size: int, relative: bool, prefix: str = ""
    ) -> None:
        self._config, self.size, self.relative, self._prefix = config, size, relative, prefix
        require_size("goal_scale", config.goal_scale, size)
        position = np.zeros(size, np.float32)
        self._transition = resolve(config.goal_transition) if config.goal_transition else None
        if self._transition:
            require_shapes("goal_transition", self._transition, *[position] * 3, expected=position)

        self.rewards_goal = config.reward in _GOAL_REWARDS
        built_in = self.rewards_goal or config.reward == "task"
        self._own_reward = None if built_in else resolve(config.reward)
        action = np.zeros(action_size, np.float32)
        self._example = (position, action, np.float32(0), position)

    def check_reward(self, context: Context) -> None:
        if self._own_reward:
            name = f"{self._prefix}reward"
            require_shapes(name, self._own_reward, *self._example, context, expected=(0.0, 0.0))

    def space(self, position: Callable[[PyTree], jax.Array], bounds: Bounds) -> GoalSpace:
        return GoalSpace(position, bounds, self.relative, self._transition)

    def reward(
        self,
        position: jax.Array,
        action: jax.Array,
        task_reward: jax.Array,
        next_position: jax.Array,
        context: Context,
        default_scale: ArrayLike = 1.0,
    ) -> tuple[jax.Array, jax.Array]:
        """Return rewards and factors on the discount, `[B]`. The goal is `context[0]`."""
        config, reward, discount = self._config, task_reward, jnp.ones_like(task_reward)
        if self._own_reward:
            arguments = (position, action, task_reward, next_position, context)
            reward, discount = jax.vmap(self._own_reward)(*arguments)
        elif self.rewards_goal:
            scale = default_scale if config.goal_scale is None else jnp.asarray(config.goal_scale)
            reward = _GOAL_REWARDS[config.reward](
                position, context[0], next_position, relative=self.relative, scale=scale
            )
        return reward + config.reward_shift, discount

    def unused(self) -> Unused:
        return {
            **unused(
                "goal_scale", unless=self.rewards_goal, needs="the reward progress or distance"
            ),
            **unused("normalize_rewards", unless=not self.rewards_goal, needs="the task's reward"),
        }


def fixed_position(
    preprocessor: Preprocessor, goal_space: tuple[int, ...] | Reference | None
) -> tuple[Callable[[PyTree], jax.Array], int]:
    """Return f, which maps one observation to a position `[D]`, and D."""
    space = preprocessor.space
    function = resolve(goal_space) if isinstance(goal_space, str) or callable(goal_space) else None
    if not (goal_space is None or isinstance(goal_space, str) or callable(goal_space)):
        require(len(goal_space), "goal_space must list at least one entry.")
        require_entries("goal_space", goal_space, preprocessor.state_size)

    def position(obs: PyTree) -> jax.Array:
        if function:
            return jnp.ravel(jnp.asarray(function(obs), jnp.float32))
        if goal_space is not None:
            return preprocessor.state(obs)[..., np.array(goal_space)]
        if isinstance(space, spaces.Dict) and "achieved_goal" in space.spaces:
            return preprocessor.part(obs, "achieved_goal")
        return preprocessor.state(obs)

    (size,) = traced("goal_space", position, preprocessor.example_obs).shape
    require(size, "The state is only images, so set goal_space to a function. hiro can learn one.")
    return position, size


def moving_fraction(position: jax.Array, next_position: jax.Array, std: jax.Array) -> jax.Array:
    """Return the fraction of steps `[..., D]` longer than 0.001 times the norm of `std`."""
    return jnp.mean(
        jnp.linalg.norm(next_position - position, axis=-1) > 1e-3 * jnp.linalg.norm(std)
    )


def diagnose_goal_space(row: Mapping[str, float]) -> list[str]:
    """Return a warning if a row of metrics shows that the position seldom changes."""
    if (fraction := row.get("goal_space/moving", 1)) >= 0.2:
        return []
    return [
        f"The goal space barely moves: the position changed in {fraction:.0%} of the steps, so "
        "goals in it teach little. If achieved_goal is an object, set agent.goal_space to entries "
        "of the state that the agent moves itself."
    ]
