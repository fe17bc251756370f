"""Where a task's goals lie in a goal space of the agent's own, such as a learned one."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

_MEMORY, _RIDGE = 5_000, 1e-4


class GoalMap(NamedTuple):
    r"""An affine regression of the position `[D]` on the task's goal `[G]`, at successful steps.

    $$\hat{p}(g) = \bar{p} + (g - \bar{g}) \, (C_{gg} + \epsilon I)^{-1} C_{gp}$$

    The moments are those of about the last 5,000 successes, since a learned goal space drifts.
    """

    successes: jax.Array
    mean: jax.Array
    """`[G + D]`: the mean of the goal, joined with the position."""
    covariance: jax.Array
    """`[G, G + D]`: the goal's covariance with that vector."""
    weights: jax.Array
    """`[G, D]`."""

    @classmethod
    def init(cls, goal_size: int, position_size: int) -> Self:
        """Return the regression on no steps."""
        both = goal_size + position_size
        shapes = (), (both,), (goal_size, both), (goal_size, position_size)
        return cls(*map(jnp.zeros, shapes))

    def update(self, goals: jax.Array, positions: jax.Array, success: jax.Array) -> "GoalMap":
        """Add the steps with `goals [B, G]` and `positions [B, D]` whose `success [B]` is true."""
        size, added = goals.shape[1], success.sum()
        share = added / jnp.maximum(jnp.minimum(self.successes, _MEMORY) + added, 1)
        joined, weights = jnp.concatenate([goals, positions], 1), success / jnp.maximum(added, 1)
        own_mean = (weights[:, None] * joined).sum(0)
        gaps, shift = joined - own_mean, own_mean - self.mean
        own = jnp.einsum("b,bg,bj->gj", weights, gaps[:, :size], gaps, precision="highest")
        covariance = (1 - share) * (self.covariance + share * jnp.outer(shift[:size], shift))
        covariance, mean = covariance + share * own, self.mean + share * shift
        of_goals = covariance[:, :size]
        ridge = _RIDGE * (jnp.trace(of_goals) + _RIDGE * (mean[:size] ** 2).sum()) + 1e-30
        solved = jnp.linalg.solve(of_goals + ridge * jnp.eye(size), covariance[:, size:])
        return GoalMap(self.successes + added, mean, covariance, solved)

    def position(self, goal: jax.Array) -> jax.Array:
        """Return where a `goal [G]` is expected to be reached, `[D]`."""
        size = len(goal)
        return self.mean[size:] + ((goal - self.mean[:size])[:, None] * self.weights).sum(0)
