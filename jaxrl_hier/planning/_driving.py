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
    """Return the bonus of `actions [H, 2]`, from sums over the horizon.

    With turn = clip(Σ steer, ±10) and keep = clip(Σ throttle, ±8), it is ±turn + 0.2 keep for right
    and left, keep for following the lane, and otherwise clip(Σ throttle - 0.2 Σ |steer|, ±8).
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
    """Return w Δ, where Δ = |goal - heading - Σ turns| is wrapped to 180°, for `turns [H, ...]`.

    w is 0.3 if Δ < 90 - 9 max(9 - distance, 0), and 1000 otherwise. Only the commands for straight
    on, right and left have a penalty.
    """
    error = _heading_error(turns.sum(0), command, goal, heading)
    return error * jnp.where(error < 90 - 9 * jax.nn.relu(jnp.subtract(9, distance)), 0.3, 1000)


def heading_detour(
    turns: jax.Array, command: ArrayLike, *, goal: ArrayLike, heading: ArrayLike
) -> jax.Array:
    """Return Σ max(Δᵢ - Δᵢ₋₁, 0), the degrees that `turns [H, ...]` turn away from the goal.

    Δᵢ is the Δ of `heading_penalty` after i turns. That penalty sees only a plan's end, so it
    allows a swerve whose correction every new plan puts off again. This sum is our own.
    """
    turned = jnp.cumulative_sum(turns, axis=0, include_initial=True)
    return jax.nn.relu(jnp.diff(_heading_error(turned, command, goal, heading), axis=0)).sum(0)


def driving_reward(
    speed: jax.Array, collision: jax.Array, offroad: jax.Array, otherlane: jax.Array
) -> jax.Array:
    """Return speed / 10 - 300 collision [collision > 0.3] - 20 offroad - 10 otherlane."""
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
    collects with the head, which dares to try turns, and evaluates with the steadier composite."""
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
