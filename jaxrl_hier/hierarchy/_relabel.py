"""New goals for old experience.

T is the segment's length, B the batch, K the candidates, D the goal's size and A the action's.
`achieved [B, D]` is the goal that a segment would have met exactly: its displacement for relative
goals, and its last position for absolute ones.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core import Bounds, PyTree
from jaxrl_hier.core._trees import index
from jaxrl_hier.hierarchy._goals import relative_transition

LowActor = Callable[[PyTree, jax.Array], jax.Array]
GoalTransition = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def _near(key: jax.Array, goals: jax.Array, bounds: Bounds, spread: float) -> jax.Array:
    return goals + spread * bounds.half_width * jax.random.normal(key, goals.shape)


def fun_goals(
    key: jax.Array, achieved: jax.Array, bounds: Bounds, *, spread: float = 0.1
) -> jax.Array:
    """Return FuN-style goals `[B, D]`: achieved + spread · half_width · ε, clipped to the box."""
    return bounds.clip(_near(key, achieved, bounds, spread))


def swapped_goals(
    key: jax.Array,
    position: jax.Array,
    bounds: Bounds,
    *,
    relative: bool = True,
    spread: float = 0.1,
) -> jax.Array:
    """Return low-level goals `[B, D]` that point near another row's position, clipped to the box.

    The rows of `position [B, D]` are taken to be in random order, as a sampled batch is.
    """
    other = jnp.roll(position, 1, axis=0)
    return bounds.clip(_near(key, other - position if relative else other, bounds, spread))


def candidate_goals(
    key: jax.Array,
    stored: jax.Array,
    achieved: jax.Array,
    bounds: Bounds,
    *,
    count: int = 10,
    spread: float = 0.5,
) -> jax.Array:
    """Return `[count, B, D]`: the stored goal, the achieved one, then draws around the latter.

    The draws have deviation spread · half_width. All candidates are clipped to the box.
    """
    draws = _near(key, jnp.broadcast_to(achieved, (count - 2, *achieved.shape)), bounds, spread)
    return bounds.clip(jnp.concatenate([stored[None], achieved[None], draws]))


def goal_scores(
    low_actor: LowActor,
    candidates: jax.Array,
    obs: PyTree,
    positions: jax.Array,
    actions: jax.Array,
    mask: jax.Array,
    *,
    action_scale: ArrayLike = 1.0,
    transition: GoalTransition = relative_transition,
) -> jax.Array:
    """Return -Σ_t mask_t ‖(a_t - μ(s_t, g_t)) / action_scale‖² for each candidate, `[K, B]`.

    g_0 is the candidate, and g_t follows from it by the goal transition.

    Args:
        low_actor: `(obs [B, ...], goal [B, D]) -> action [B, A]`, without noise.
        candidates: `[K, B, D]`.
        obs: `[T, B, ...]`, the observation before each action.
        positions: `[T, B, D]`, the same in goal space.
        actions: `[T, B, A]`.
        mask: `[T, B]`, true for valid steps.
        action_scale: the half-width of the action box.
        transition: `(position, goal, next_position) -> goal`, each `[D]`.
    """
    chex.assert_equal_shape_prefix([positions, actions, mask], 2)
    carry_goals = jax.vmap(jax.vmap(transition), (None, 0, None))

    def step(goals: jax.Array, t: jax.Array) -> tuple[jax.Array, jax.Array]:
        predicted = jax.vmap(low_actor, (None, 0))(index(obs, t), goals)
        error = jnp.sum(((actions[t] - predicted) / action_scale) ** 2, -1)
        following = positions[jnp.minimum(t + 1, len(mask) - 1)]
        return carry_goals(positions[t], goals, following), jnp.where(mask[t], error, 0)

    obs, positions, actions, mask = jax.tree.map(jnp.asarray, (obs, positions, actions, mask))
    return -jax.lax.scan(step, candidates, jnp.arange(len(mask)))[1].sum(0)


def off_policy_correction(candidates: jax.Array, scores: jax.Array) -> jax.Array:
    """Return each row's best candidate, `[B, D]`, without gradient.

    This is the goal under which today's low level would most likely have taken the stored actions.
    A tie goes to the earlier candidate, and so to the stored goal.
    """
    best = jnp.take_along_axis(candidates, scores.argmax(0)[None, :, None], axis=0)[0]
    return jax.lax.stop_gradient(best)
