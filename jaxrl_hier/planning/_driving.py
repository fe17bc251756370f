"""Objectives that follow a route's commands. Actions are (throttle, steer), and right is positive.

Commands are 0 reach the goal, 1 straight on, 2 right, 3 left and 4 follow the lane.
"""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    Checked,
    Finite,
)
from jaxrl_hier.core import PyTree
from jaxrl_hier.planning._objectives import Imagined, PlanObjective

_STRAIGHT, _RIGHT, _LEFT, _FOLLOW = 1, 2, 3, 4


def command_bonus(actions: jax.Array, command: ArrayLike) -> jax.Array:
    r"""Return the scalar bonus of `actions [H, 2]` for obeying a command.

    With the throttle $u_t$ and the steering $s_t$, following the lane gives

    $$k = \operatorname{clip} \left( \sum_t u_t, -8, 8 \right)$$

    Turning right (+) or left (-) gives

    $$\pm \operatorname{clip} \left( \sum_t s_t, -10, 10 \right) + 0.2 k$$

    Any other command gives

    $$\operatorname{clip} \left( \sum_t (u_t - 0.2 |s_t|), -8, 8 \right)$$

    The commands are 0 to reach the goal, 1 for straight on, 2 for right, 3 for left and 4 to follow
    the lane.
    """
    require(actions.shape[1:] == (2,), f"A command needs actions [H, 2], got {actions.shape}.")
    (throttle, steer), side = actions.T, _side(command)
    keep, straight = (jnp.clip(x.sum(), -8, 8) for x in (throttle, throttle - 0.2 * abs(steer)))
    turning = side * jnp.clip(steer.sum(), -10, 10) + 0.2 * keep
    return jnp.select([side != 0, jnp.equal(command, _FOLLOW)], [turning, keep], straight)


def heading_penalty(
    turns: jax.Array,
    command: ArrayLike,
    *,
    goal: ArrayLike,
    heading: ArrayLike,
    distance: ArrayLike,
) -> jax.Array:
    r"""Return the penalty `[...]` on the heading in which `turns [H, ...]` end, all in degrees.

    $$w \Delta, \qquad \Delta = \left| \text{goal} - \text{heading} - \sum_t \text{turn}_t \right|$$

    The difference is wrapped to ±180°. The weight $w$ is 0.3 if
    $\Delta < 90 - 9 \max(9 - \text{distance}, 0)$, and 1000 otherwise. Only the commands for
    straight on, right and left have a penalty.
    """
    error = _heading_error(turns.sum(0), command, goal, heading)
    return error * jnp.where(error < 90 - 9 * jax.nn.relu(jnp.subtract(9, distance)), 0.3, 1000)


def heading_detour(
    turns: jax.Array, command: ArrayLike, *, goal: ArrayLike, heading: ArrayLike
) -> jax.Array:
    r"""Return the degrees `[...]` that `turns [H, ...]` turn away from the goal heading.

    $$\sum_{i=1}^{H} \max(\Delta_i - \Delta_{i-1}, 0)$$

    $\Delta_i$ is the $\Delta$ of `heading_penalty` after $i$ turns. That penalty sees only a plan's
    end, so it allows a swerve whose correction every new plan puts off again. This sum is from no
    paper.
    """
    turned = jnp.cumulative_sum(turns, axis=0, include_initial=True)
    return jax.nn.relu(jnp.diff(_heading_error(turned, command, goal, heading), axis=0)).sum(0)


def driving_reward(
    speed: jax.Array, collision: jax.Array, offroad: jax.Array, otherlane: jax.Array
) -> jax.Array:
    r"""Return the reward for driving fast and safely, in the arguments' common shape.

    $$\frac{\text{speed}}{10} - 300 c - 20 \, \text{offroad} - 10 \, \text{otherlane}$$

    Here $c$ is `collision` where that is above 0.3, and otherwise 0.
    """
    return speed / 10 - 300 * collision * (collision > 0.3) - 20 * offroad - 10 * otherlane


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command(PlanObjective):
    """The discounted predicted reward, plus 0.2 times the `command_bonus` for `obs["command"]`."""

    needs = ("continuous actions", "calibrated rewards")

    bonus: bool = True
    """Add a bonus for steering and accelerating as the command says."""
    biased: bool = True
    """Start the search from the action (0.3, ±0.3) for a turn, and otherwise from (0.6, 0)."""

    def score(self, imagined: Imagined) -> jax.Array:
        bonus = command_bonus(imagined.actions, _read(imagined.obs, "command"))
        return imagined.total(imagined.predict("reward")) + 0.2 * self.bonus * bonus

    def bias(self, obs: PyTree) -> jax.Array | None:
        side = _side(_read(obs, "command"))
        return jnp.array([0.6 - 0.3 * abs(side), 0.3 * side]) if self.biased else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Driving(Checked, PlanObjective):
    """The discounted reward, less the `heading_penalty` of the head "turn", in degrees a step.

    It reads "command", "goal_heading", "heading" and "distance" from the observation.
    """

    needs = ("calibrated rewards",)

    reward: Literal["composite", "head", "staged"] = "composite"
    """Use the reward `head`, or a `composite` of speed, collision, offroad and otherlane. `staged`
    collects with the head, which explores turns more, and evaluates with the steadier composite."""
    biased: bool = False
    """Start the search with the steering at ±0.5 for a turn."""
    detour: Finite = 0.0
    """Subtract this much for each degree that a plan turns away from the goal heading."""

    def score(self, imagined: Imagined) -> jax.Array:
        obs, predict = imagined.obs, imagined.predict
        if self.reward != "composite":
            rewards = predict("reward")
        else:
            rewards = driving_reward(*map(predict, ("speed", "collision", "offroad", "otherlane")))
        turns, command = predict("turn"), _read(obs, "command")
        course = {"goal": _read(obs, "goal_heading"), "heading": _read(obs, "heading")}
        penalty = heading_penalty(turns, command, **course, distance=_read(obs, "distance"))
        penalty += self.detour * heading_detour(turns, command, **course)
        return imagined.total(rewards) - penalty.mean()

    def bias(self, obs: PyTree) -> jax.Array | None:
        return jnp.array([0, 0.5 * _side(_read(obs, "command"))]) if self.biased else None

    def for_evaluation(self) -> "Driving":
        return dataclasses.replace(self, reward="composite") if self.reward == "staged" else self


def _heading_error(
    turned: jax.Array, command: ArrayLike, goal: ArrayLike, heading: ArrayLike
) -> jax.Array:
    error = jnp.abs((jnp.subtract(goal, heading) - turned + 180) % 360 - 180)
    return jnp.where(jnp.isin(command, jnp.array([_STRAIGHT, _RIGHT, _LEFT])), error, 0)


def _side(command: ArrayLike) -> jax.Array:
    return 1.0 * jnp.equal(command, _RIGHT) - jnp.equal(command, _LEFT)


def _read(obs: PyTree, name: str) -> jax.Array:
    require(
        isinstance(obs, Mapping) and name in obs and jnp.size(obs[name]) == 1,
        f"Driving by command needs a Dict observation with one number under {name!r}.",
    )
    return jnp.reshape(obs[name], ())
