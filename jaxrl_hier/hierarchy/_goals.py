"""Goal transitions and intrinsic rewards (Nachum et al. 2018).

A *position* is an observation mapped into goal space, f(s). A *relative* goal is a displacement
from the position, and an *absolute* one is a point. All are `[..., D]`.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def relative_transition(
    position: jax.Array, goal: jax.Array, next_position: jax.Array
) -> jax.Array:
    """Return g + f(s) - f(s'), which points from f(s') to the same place. It is not clipped."""
    return goal + (position - next_position)


def absolute_transition(
    position: jax.Array, goal: jax.Array, next_position: jax.Array
) -> jax.Array:
    """Return the goal unchanged."""
    return goal


def goal_distance(
    position: jax.Array,
    goal: jax.Array,
    next_position: jax.Array,
    *,
    relative: bool = True,
    scale: ArrayLike = 1.0,
) -> jax.Array:
    """Return the distance `[...]` left after a step: ‖(f(s) + g - f(s')) / scale‖.

    An absolute goal stands in place of f(s) + g. `scale` is a scalar or `[D]`.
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
    """Return shift - `goal_distance`.

    Unshifted, the reward is never positive, so ending the episode pays. A shift above the usual
    distances makes going on pay.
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
    """Return the distance before the step minus the distance after it.

    Toward a fixed place its return is d_0 - (1 - γ) Σ γ^t d_(t+1), so it has the same best policy
    as `distance_reward`, with values that stay small however far the goal is. Ending the episode
    is worth the same as standing still.
    """
    before = goal_distance(position, goal, position, relative=relative, scale=scale)
    return before - goal_distance(position, goal, next_position, relative=relative, scale=scale)
