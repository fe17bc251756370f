"""The goal space of an agent, with its transition and reward, built from settings."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from jaxrl_hier._errors import require, require_positive
from jaxrl_hier.agents._checks import require_shapes, require_size, traced
from jaxrl_hier.agents._task import Task
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._references import Reference, is_reference, resolve
from jaxrl_hier.hierarchy import (
    Context,
    absolute_transition,
    distance_reward,
    progress_reward,
    relative_transition,
)

_GOAL_REWARDS: dict[Reference, Callable[..., jax.Array]] = {
    "distance": distance_reward,
    "progress": progress_reward,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalConfig:
    """Settings of goals."""

    goal_space: tuple[int, ...] | Reference | None = None
    """Indices into the state, or a function `obs -> [D]`. None: `achieved_goal`, else the state."""
    goal_scale: float | tuple[float, ...] | None = None
    """The unit of distance in each dimension. None: HIRO's subgoal range, else 1."""
    relative_goals: bool = True
    """Goals are displacements from the present position, and not points."""
    goal_transition: Reference | None = None
    """A function `(position, goal, next_position) -> goal`. None keeps the goal's place fixed."""
    reward: Reference = "progress"
    """`progress`, `distance`, `task`, or a function
    `(position, action, task_reward, next_position, context) -> (reward, discount)`."""
    reward_shift: float = 0.0
    """Added to that reward at every step, so that ending an episode early does not pay."""

    def __post_init__(self) -> None:
        require_positive(self, "goal_scale")
        require(math.isfinite(self.reward_shift), "reward_shift must be finite")
        require(
            self.reward in (*_GOAL_REWARDS, "task")
            or callable(self.reward)
            or is_reference(self.reward),
            f"reward must be progress, distance, task or file.py:name, got {self.reward!r}",
        )


class Goals:
    """Carries goals between positions of some size, and rewards the step."""

    def __init__(self, task: Task, config: GoalConfig, size: int) -> None:
        self._config, self.size = config, size
        require_size("goal_scale", config.goal_scale, self.size)

        self.transition = relative_transition if config.relative_goals else absolute_transition
        """One `(position, goal, next_position) -> goal`."""
        position = np.zeros(self.size, np.float32)
        if config.goal_transition:
            self.transition = resolve(config.goal_transition)
            require_shapes("goal_transition", self.transition, *[position] * 3, expected=position)

        self.rewards_goal = config.reward in _GOAL_REWARDS
        built_in = self.rewards_goal or config.reward == "task"
        self._own_reward = None if built_in else resolve(config.reward)
        self._example = (position, task.bounds.center, np.float32(0), position)

    def check_reward(self, context: Context) -> None:
        if self._own_reward:
            require_shapes("reward", self._own_reward, *self._example, context, expected=(0.0, 0.0))

    def aim(self, position: jax.Array, place: jax.Array) -> jax.Array:
        """Return the goal that leads from a position to a place."""
        return place - position if self._config.relative_goals else place

    def place(self, position: jax.Array, goal: jax.Array) -> jax.Array:
        """Return the point to which a goal leads."""
        return position + goal if self._config.relative_goals else goal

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
                position, context[0], next_position, relative=config.relative_goals, scale=scale
            )
        return reward + config.reward_shift, discount


def fixed_goal_space(task: Task, config: GoalConfig) -> tuple[Callable[[PyTree], jax.Array], int]:
    """Return f, which maps one observation to a position `[D]`, and D."""
    position = _position_function(task, config.goal_space)
    return position, traced("goal_space", position, task.example_obs).shape[0]


def _position_function(
    task: Task, goal_space: tuple[int, ...] | Reference | None
) -> Callable[[PyTree], jax.Array]:
    if goal_space is None:
        if isinstance(task.space, spaces.Dict) and "achieved_goal" in task.space.spaces:
            return lambda obs: task.part(obs, "achieved_goal")
        return task.state
    if isinstance(goal_space, str) or callable(goal_space):
        function = resolve(goal_space)
        return lambda obs: jnp.ravel(jnp.asarray(function(obs), jnp.float32))
    require(len(goal_space), "goal_space must list at least one entry.")
    task.require_entries("goal_space", goal_space)
    return lambda obs: task.state(obs)[..., np.array(goal_space)]
