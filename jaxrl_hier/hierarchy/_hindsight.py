"""Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495)."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import GoalFunctions, PyTree, Transition

Strategy = Literal["future", "final", "random"]


def sample_goals(
    key: jax.Array,
    achieved: Callable[[jax.Array], PyTree],
    remaining: jax.Array,
    *,
    strategy: Strategy = "future",
    horizon: int | None = None,
) -> PyTree:
    """Return a new goal `[B, ...]` for each transition of a batch, by a strategy of hindsight.

    The strategies are from section 4.5 of Andrychowicz et al. 2017 (arXiv:1707.01495).
    `remaining [B]` counts the stored steps that follow each transition in its episode.
    `achieved(offsets [B])` returns the goals that were achieved so many steps later, so an offset
    of 0 gives those of the transitions' own next observations.

    - "future" draws the offset uniformly from 0 to `remaining`, and below any `horizon`.
    - "final" takes the episode's last stored step.
    - "random" takes what another transition of the batch achieved. A drawn batch is in random
      order, so that is a random goal from the replay.
    """
    chex.assert_rank(remaining, 1)
    require(strategy in get_args(Strategy), f"strategy must be one of {get_args(Strategy)}.")
    if strategy == "final":
        return achieved(remaining)
    if strategy == "random":
        return jax.tree.map(lambda x: jnp.roll(x, 1, 0), achieved(jnp.zeros_like(remaining)))
    choices = remaining + 1 if horizon is None else jnp.minimum(remaining + 1, horizon)
    return achieved(jax.random.randint(key, remaining.shape, 0, choices))


def motion_priorities(
    position: jax.Array, final_position: jax.Array, *, boost: ArrayLike
) -> jax.Array:
    r"""Return a priority `[N]` for transitions, which is higher if the achieved goal moves later.

    $$1 + \text{boost} \cdot \min \left( 1, \frac{3 d}{\sigma} \right)$$

    Both positions are `[N, D]`: the goal achieved before each transition, and at its episode's end.
    Here $d$ is their distance, and $\sigma$ the root mean square distance of the final positions
    from their mean. While an object lies still, hindsight teaches only to leave it alone. Zhao and
    Tresp 2018 (arXiv:1810.01363) rank by the object's energy.
    """
    chex.assert_equal_shape([position, final_position])
    return 1 + boost * jnp.minimum(1, 3 * _relative_distance(position, final_position))


def motion_rebate(
    reward: jax.Array, position: jax.Array, next_position: jax.Array, *, fraction: ArrayLike
) -> jax.Array:
    r"""Return the `reward [N]`, with a part of any cost waived if the achieved goal moves.

    A negative reward is multiplied by

    $$1 - \text{fraction} \cdot \min \left( 1, \frac{30 d}{\sigma} \right)$$

    Both positions are `[N, D]`: the goal achieved before each transition, and after it. $d$ and
    $\sigma$ are as in `motion_priorities`. This draws an agent to an object long before it can
    bring it anywhere. It also changes which policy is optimal, so let the fraction fall to 0 as
    training goes on.
    """
    chex.assert_equal_shape([position, next_position])
    motion = jnp.minimum(1, 30 * _relative_distance(position, next_position))
    return jnp.where(reward < 0, reward * (1 - fraction * motion), reward)


def judge_goal(
    transition: Transition,
    goal: PyTree,
    task: GoalFunctions,
    *,
    info: dict[str, jax.Array] | None = None,
    action_repeat: int = 1,
    held_steps: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    r"""Return a task's scalar reward for one transition and a goal, and whether it terminates.

    $$
    R(g) = \sum_{k=1}^{n} r(\phi_k, g), \qquad \phi_k = \phi(s) + \frac{k}{n} (\phi(s') - \phi(s))
    $$

    The sum runs over the $n$ `held_steps` of the action, which are `action_repeat` by default, or
    up to the first that terminates. The achieved goals $\phi_k$ are interpolated between the two
    stored ones. Integer goals are taken to change at the last step.
    """
    chex.assert_rank(transition.continues, 0)
    before, after = transition.obs["achieved_goal"], transition.next_obs["achieved_goal"]
    held = action_repeat if held_steps is None else held_steps

    def judged(achieved: PyTree) -> tuple[jax.Array, jax.Array]:
        ends = task.compute_terminated(achieved, goal, info or {}) if task.compute_terminated else 0
        return task.compute_reward(achieved, goal, info or {}), jnp.asarray(ends, bool)

    def between(left: jax.Array, start: jax.Array, end: jax.Array) -> jax.Array:
        if jnp.issubdtype(jnp.result_type(end), jnp.floating):
            return end + jnp.maximum(left, 0) / held * (start - end)
        return jnp.where(left > 0, start, end)

    if action_repeat == 1:
        return judged(after)
    steps_left = held - jnp.arange(1, action_repeat + 1)
    rewards, ends = jax.vmap(lambda x: judged(jax.tree.map(partial(between, x), before, after)))(
        steps_left
    )
    counts = (steps_left >= 0) & (jnp.cumsum(ends) == ends)
    return jnp.where(counts, rewards, 0).sum(), ends.any()


def relabel_goal(
    transition: Transition,
    goal: PyTree,
    task: GoalFunctions,
    *,
    info: dict[str, jax.Array] | None = None,
    action_repeat: int = 1,
    held_steps: ArrayLike | None = None,
    rest: ArrayLike = 0.0,
) -> Transition:
    """Return one transition as it would have been with another `desired_goal`.

    This is the relabelling in algorithm 1 of Andrychowicz et al. 2017 (arXiv:1707.01495). The
    reward is that of `judge_goal` plus `rest`: the part of the stored reward that the original goal
    does not explain, such as a penalty that `compute_reward` does not know. The task also decides
    whether the new goal ends the episode. A stored termination that the old goal does not explain,
    such as a crash, stays.
    """
    reward, ends = judge_goal(
        transition, goal, task, info=info, action_repeat=action_repeat, held_steps=held_steps
    )
    obs, _, _, next_obs, continues = transition
    if task.compute_terminated:
        achieved = next_obs["achieved_goal"]
        ended_by_goal = task.compute_terminated(achieved, obs["desired_goal"], info or {})
        continues = jnp.where(ends, 0, jnp.where(ended_by_goal, 1, continues))
    relabelled = transition.map_obs(lambda obs: obs | {"desired_goal": goal})
    return relabelled._replace(reward=reward + rest, continues=continues)


def _relative_distance(before: jax.Array, after: jax.Array) -> jax.Array:
    return jnp.linalg.norm(after - before, axis=-1) / (jnp.sqrt(after.var(0).sum()) + 1e-12)
