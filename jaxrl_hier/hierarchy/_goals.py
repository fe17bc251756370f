"""Goal transitions and intrinsic rewards (Nachum et al. 2018, arXiv:1805.08296).

A *position* is an observation mapped into goal space, f(s). A *relative* goal is a displacement
from the position, and an *absolute* one is a point. All are `[..., D]`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core import Bounds, PyTree

GoalTransition: TypeAlias = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


class GoalSpace(NamedTuple):
    """The space in which goals lie, as plain functions of one item."""

    position: Callable[[PyTree], jax.Array]
    """f maps an observation to its position `[D]`."""
    bounds: Bounds
    """New goals are clipped to this box."""
    relative: bool = True
    """Goals are displacements from the position, and not points."""
    transition: GoalTransition | None = None
    """A function `(position, goal, next_position) -> goal` replaces the usual goal transition."""

    def positions(self, obs: PyTree) -> jax.Array:
        """Return the positions `[B, D]` of a batch of observations."""
        return jax.vmap(self.position)(obs)

    def carry(self, position: jax.Array, goal: jax.Array, next_position: jax.Array) -> jax.Array:
        """Return the goal after one step, by the goal transition $h(s, g, s')$."""
        usual = relative_transition if self.relative else absolute_transition
        return (self.transition or usual)(position, goal, next_position)

    def goal_for(self, position: jax.Array, point: jax.Array) -> jax.Array:
        """Return the goal that leads from a position to a point."""
        return point - position if self.relative else point

    def point_of(self, position: jax.Array, goal: jax.Array) -> jax.Array:
        """Return the point to which a goal leads from a position."""
        return position + goal if self.relative else goal


def relative_transition(
    position: jax.Array, goal: jax.Array, next_position: jax.Array
) -> jax.Array:
    """Return the relative goal that leads to the same point after a step, unclipped.

    $$h(s, g, s') = f(s) + g - f(s')$$

    The position $f(s)$, the goal and the result are `[..., D]`. This is HIRO's equation 2 (Nachum
    et al. 2018, arXiv:1805.08296).
    """
    return goal + (position - next_position)


def absolute_transition(
    position: jax.Array, goal: jax.Array, next_position: jax.Array
) -> jax.Array:
    """Return the goal `[..., D]` unchanged."""
    return goal


def goal_distance(
    position: jax.Array,
    goal: jax.Array,
    next_position: jax.Array,
    *,
    relative: bool = True,
    scale: ArrayLike = 1.0,
) -> jax.Array:
    r"""Return the distance `[...]` to the goal that is left after a step.

    $$\left\| \frac{f(s) + g - f(s')}{\text{scale}} \right\|$$

    The positions $f(s)$ and $f(s')$ and the goal are `[..., D]`. An absolute goal stands in place
    of $f(s) + g$. `scale` is a scalar or `[D]`.
    """
    gap = relative_transition(position, goal, next_position) if relative else goal - next_position
    return jnp.sqrt(jnp.sum((gap / scale) ** 2, -1) + 1e-10)


def distance_reward(
    position: jax.Array,
    goal: jax.Array,
    next_position: jax.Array,
    *,
    relative: bool = True,
    scale: ArrayLike = 1.0,
    shift: ArrayLike = 0.0,
) -> jax.Array:
    r"""Return HIRO's intrinsic reward `[...]`, for positions and goals `[..., D]`.

    $$r = \text{shift} - d$$

    Here $d$ is the `goal_distance`. Without a shift this is equation 3 of Nachum et al. 2018
    (arXiv:1805.08296). That is never positive, so the policy gains by ending the episode. With a
    shift above the usual distances it gains by continuing.
    """
    return -goal_distance(position, goal, next_position, relative=relative, scale=scale) + shift


def progress_reward(
    position: jax.Array,
    goal: jax.Array,
    next_position: jax.Array,
    *,
    relative: bool = True,
    scale: ArrayLike = 1.0,
) -> jax.Array:
    r"""Return the fall `[...]` in the `goal_distance` over a step, for arrays `[..., D]`.

    With $d_t$ the distance to a fixed point before step $t$, the reward and its return are

    $$r_t = d_t - d_{t+1}, \qquad \sum_t \gamma^t r_t = d_0 - (1 - \gamma) \sum_t \gamma^t d_{t+1}$$

    So it has the same optimal policy as `distance_reward`, with values that stay small however far
    the goal is. Ending the episode is worth the same as standing still.
    """
    before = goal_distance(position, goal, position, relative=relative, scale=scale)
    return before - goal_distance(position, goal, next_position, relative=relative, scale=scale)
