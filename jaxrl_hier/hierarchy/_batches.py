"""HIRO's experience, and the transitions from which each of its two levels learns.

Equation numbers are those of Nachum, Gu, Lee and Levine 2018 (arXiv:1805.08296). T is the period c,
B the batch, D the size of a subgoal and A that of an action.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core import PyTree, Segment, Transition, index, select
from jaxrl_hier.hierarchy._context import Context
from jaxrl_hier.hierarchy._goals import GoalSpace, distance_reward

GoalReward: TypeAlias = Callable[
    [jax.Array, jax.Array, jax.Array, jax.Array, Context], tuple[jax.Array, jax.Array]
]
"""`(position, action, task_reward, next_position, context) -> (reward, discount)`, for a batch."""


class SegmentStep(NamedTuple):
    """One step under a subgoal. The reward is the task's."""

    obs: PyTree
    subgoal: jax.Array
    action: jax.Array
    reward: jax.Array
    context: Context = ()
    """This is the high level's context, if that is drawn and not part of the observation."""


class SegmentEnd(NamedTuple):
    """Where a step, or a segment of steps, led."""

    next_obs: PyTree
    terminated: jax.Array


class SubgoalTransition(NamedTuple):
    """A step as the low level's replay buffer keeps it."""

    step: SegmentStep
    end: SegmentEnd
    subgoal_changed: jax.Array
    """True if the episode went on under a new subgoal."""
    next_subgoal: jax.Array
    """The subgoal of the next step. It counts only where `subgoal_changed`."""


def low_level_batch(
    transitions: SubgoalTransition,
    goal_space: GoalSpace,
    *,
    reward_fn: GoalReward | None = None,
    bootstrap_new_subgoal: bool = False,
) -> Transition:
    r"""Return the low-level policy's batch `[B]` for `transitions [B]`.

    Each is $((s, g), a, r, (s', g'))$, to learn from by HIRO's equation 4 (Nachum et al. 2018,
    arXiv:1805.08296). The next subgoal and the reward are its equations 2 and 3:

    $$g' = h(s, g, s'), \qquad r = -\| f(s) + g - f(s') \|$$

    An absolute subgoal stands in place of $f(s) + g$, and a `reward_fn` replaces the reward. With
    `bootstrap_new_subgoal`, $g'$ is the high level's new subgoal at the end of a segment, as in the
    original code.
    """
    step, end, subgoal_changed, new_subgoal = transitions
    position, next_position = map(goal_space.positions, (step.obs, end.next_obs))
    chex.assert_equal_shape([position, step.subgoal])
    chex.assert_shape([step.reward, end.terminated], position.shape[:1])

    next_subgoal = jax.vmap(goal_space.carry)(position, step.subgoal, next_position)
    if bootstrap_new_subgoal:
        next_subgoal = select(subgoal_changed, new_subgoal, next_subgoal)

    if reward_fn:
        context = (step.subgoal,)
        reward, discount = reward_fn(position, step.action, step.reward, next_position, context)
    else:
        relative = goal_space.relative
        reward = distance_reward(position, step.subgoal, next_position, relative=relative)
        discount = jnp.ones_like(reward)
    return Transition(
        obs=(step.obs, step.subgoal),
        action=step.action,
        reward=reward,
        next_obs=(end.next_obs, next_subgoal),
        continues=discount * ~end.terminated,
    )


def high_level_batch(segments: Segment, subgoals: jax.Array) -> Transition:
    r"""Return the high-level policy's batch `[B]` for `segments [T, B]`.

    $$\left( s_t, \, g, \, \sum_{i=t}^{t+c-1} R_i, \, s_{t+c} \right)$$

    Each segment of $c$ steps becomes one transition, whose action $g$ is its entry of
    `subgoals [B, D]`. The task's rewards are summed without a discount, as in HIRO's section 3.3
    (Nachum et al. 2018, arXiv:1805.08296).
    """
    steps, _, end = segments
    chex.assert_shape(subgoals, steps.subgoal.shape[1:])
    return Transition(
        obs=index(steps.obs, 0),
        action=subgoals,
        reward=steps.reward.sum(0),
        next_obs=end.next_obs,
        continues=1.0 - end.terminated,
    )


def is_failure(
    terminated: jax.Array,
    reward: jax.Array,
    mean_reward: ArrayLike,
    *,
    discount: float,
    period: int,
) -> jax.Array:
    r"""Flag the terminations `[B]` whose task `reward [B]` is below the return of continuing.

    $$r < \frac{c \, \bar{r}}{1 - \gamma}$$

    Here $\bar{r}$ is the `mean_reward` of a step, and the discount applies once in each `period` of
    $c$ steps. The HIRO paper has no such rule, because its episodes never end early.
    """
    chex.assert_equal_shape([terminated, reward])
    return terminated & (reward * ((1 - discount) / period) < mean_reward)
