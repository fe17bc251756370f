"""From a model's step function to the score of a plan."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core import PyTree
from jaxrl_hier.core._shapes import Shapes, require_broadcasts, require_same_shapes, require_scalar

ScoreFn: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]
"""`(key, actions [candidates, H, A]) -> returns [candidates]`."""


def discounted_return(
    rewards: jax.Array,
    continues: ArrayLike = 1.0,
    *,
    discount: ArrayLike = 1.0,
    terminal_value: ArrayLike = 0.0,
) -> jax.Array:
    r"""Return the discounted sum `[...]` of `rewards [H, ...]` and a `terminal_value [...]`.

    $$\sum_{t=0}^{H-1} w_t r_t + w_H V, \qquad w_t = \prod_{j=0}^{t-1} \gamma c_j$$

    `continues` is the probability $c$ that the task goes on after each step, as a scalar or
    `[H, ...]`. What follows a certain end counts for nothing, even if it is NaN.
    """
    Shapes().check("rewards", rewards, "H, ...")
    require_broadcasts("continues", continues, rewards.shape, all_axes=True)
    require_broadcasts("discount", discount, rewards.shape)
    require_broadcasts("terminal_value", terminal_value, rewards.shape[1:])
    later = jnp.cumprod(jnp.broadcast_to(discount * jnp.asarray(continues), rewards.shape), 0)
    value = jnp.broadcast_to(terminal_value, rewards.shape[1:])
    following = jnp.concatenate([rewards[1:], value[None]])
    return rewards[0] + (later * jnp.where(later == 0, 0, following)).sum(0)


def model_score(
    step_fn: Callable[[PyTree, jax.Array, jax.Array], tuple[PyTree, ArrayLike, ArrayLike]],
    state: PyTree,
    *,
    discount: ArrayLike = 1.0,
    value_fn: Callable[[PyTree], jax.Array] | None = None,
) -> ScoreFn:
    """Return a `score_fn` for `cem`: the `discounted_return` of one rollout from `state`.

    Args:
        step_fn: `(state, action [A], key) -> (next state, reward, continues)` for one candidate.
            The last two are scalars. Each step of each candidate has a key of its own.
        state: where every candidate starts.
        discount: γ.
        value_fn: `state -> value`, for the state after the last action.
    """

    def step(state: PyTree, inputs: tuple[jax.Array, jax.Array]) -> tuple[PyTree, PyTree]:
        following, reward, continues = step_fn(state, *inputs)
        require_same_shapes("step_fn's state", following, state)
        require_scalar("step_fn's reward", reward)
        require_scalar("step_fn's continues", continues)
        return following, (reward, continues)

    def score_one(keys: jax.Array, actions: jax.Array) -> jax.Array:
        last, (rewards, continues) = jax.lax.scan(step, state, (actions, keys))
        value = 0.0 if value_fn is None else value_fn(last)
        require_scalar("value_fn's value", value)
        return discounted_return(rewards, continues, discount=discount, terminal_value=value)

    def score(key: jax.Array, actions: jax.Array) -> jax.Array:
        Shapes().check("actions", actions, "candidates, H, A")
        return jax.vmap(score_one)(jax.random.split(key, actions.shape[:2]), actions)

    return score
