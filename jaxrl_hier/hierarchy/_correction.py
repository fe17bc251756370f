"""HIRO's off-policy correction: the subgoal that the current low-level policy would have followed.

T is the segment's length, B the batch, K the candidates, D the goal's size and A the action's.
`achieved [B, D]` is the goal that a segment would have met exactly: its displacement for relative
goals, and its last position for absolute ones.
"""

from collections.abc import Callable
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core import Bounds, PyTree, Segment, index
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.hierarchy._goals import GoalSpace, GoalTransition, relative_transition

LowActor = Callable[[PyTree, jax.Array], jax.Array]
RelabelMethod = Literal["correction", "fun", "none"]


def relabel_subgoals(
    key: jax.Array,
    segments: Segment,
    low_actor: LowActor,
    goal_space: GoalSpace,
    *,
    method: RelabelMethod = "correction",
    candidates: int = 10,
    candidate_std: float = 0.5,
    action_scale: ArrayLike = 1.0,
) -> jax.Array:
    """Return the subgoals `[B, D]` that the high level learns from (HIRO's section 3.3).

    Args:
        key: is consumed.
        segments: `[T, B]`, made of `SegmentStep` and `SegmentEnd`.
        low_actor: the current `(obs [B, ...], subgoal [B, D]) -> action [B, A]`, without noise.
        goal_space: gives the positions, the goal transition and the box of subgoals.
        method: "correction" maximises equation 5 over some candidates. "fun" takes the achieved
            goal with a little noise, and "none" keeps the stored subgoal.
        candidates: K.
        candidate_std: their standard deviation around the achieved goal, in half-widths of the box.
        action_scale: the half-width of the action box.
    """
    steps, mask, end = segments
    chex.assert_rank([mask, steps.subgoal], [2, 3])
    stored = steps.subgoal[0]
    if method == "none":
        return stored
    positions = jax.vmap(goal_space.positions)(steps.obs)
    achieved = goal_space.goal_for(positions[0], goal_space.positions(end.next_obs))
    if method == "fun":
        return fun_goals(key, achieved, goal_space.bounds)
    goals = candidate_goals(
        key, stored, achieved, goal_space.bounds, count=candidates, spread=candidate_std
    )
    scores = goal_scores(
        low_actor,
        goals,
        steps.obs,
        positions,
        steps.action,
        mask,
        action_scale=action_scale,
        transition=goal_space.carry,
    )
    return off_policy_correction(goals, scores)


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

    Both goals are `[B, D]`. The draws have a standard deviation of `spread` half-widths, and all
    candidates are clipped to the box (HIRO's section 3.3).
    """
    chex.assert_equal_shape([stored, achieved])
    centers = jnp.broadcast_to(achieved, (count - 2, *achieved.shape))
    draws = fun_goals(key, centers, bounds, spread=spread)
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
    r"""Return how well each candidate goal explains a segment's actions, `[K, B]`.

    $$-\sum_{t=0}^{T-1} m_t \left\| \frac{a_t - \mu(s_t, g_t)}{\text{scale}} \right\|^2$$

    This is HIRO's equation 5 (Nachum et al. 2018, arXiv:1805.08296). Here $m$ is the mask, $g_0$ is
    the candidate, and $g_t$ follows from it by the goal transition.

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
    return -scan(step, candidates, jnp.arange(len(mask)))[1].sum(0)


def off_policy_correction(candidates: jax.Array, scores: jax.Array) -> jax.Array:
    """Return each segment's best candidate, `[B, D]`, without gradient.

    The `candidates` are `[K, B, D]`, and their `goal_scores` are `[K, B]`. A tie goes to the
    earlier candidate, and so to the stored goal.
    """
    chex.assert_shape(scores, candidates.shape[:2])
    best = jnp.take_along_axis(candidates, scores.argmax(0)[None, :, None], axis=0)[0]
    return jax.lax.stop_gradient(best)


def fun_goals(
    key: jax.Array, achieved: jax.Array, bounds: Bounds, *, spread: float = 0.1
) -> jax.Array:
    """Return the `achieved [B, D]` goals with Gaussian noise added, clipped to the box.

    The noise has a standard deviation of `spread` half-widths. This is the HIRO paper's baseline
    after FeUdal Networks (Vezhnevets et al. 2017).
    """
    noise = spread * bounds.half_width * jax.random.normal(key, achieved.shape)
    return bounds.clip(achieved + noise)
