"""Imagination under a policy, in any model that has a step function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, Transition, index
from jaxrl_hier.core._shapes import Shapes, require_broadcasts, require_same_shapes
from jaxrl_hier.core._tracing import scan


def imagine_policy(
    key: jax.Array,
    step_fn: Callable[[PyTree, jax.Array, jax.Array], tuple[PyTree, ArrayLike, ArrayLike]],
    policy: Callable[[PyTree, jax.Array], jax.Array],
    start: PyTree,
    *,
    horizon: int,
) -> Transition:
    r"""Return the transitions `[horizon, ...]` of a policy's rollout in a model.

    $$a_t \sim \pi(s_t), \qquad (s_{t+1}, r_t, c_t) \sim p(s_t, a_t)$$

    This is Dreamer's imagination (Hafner et al. 2020, arXiv:1912.01603). Gradients flow through the
    policy and the model. The rollout goes on after an imagined end, which `continues` reports.

    Args:
        key: is consumed. The policy and the model get a new one at each step.
        step_fn: `(state, action, key) -> (next state, reward, continues)`, as `model_score` takes.
        policy: `(state, key) -> action`.
        start: the first state, with any leading axes that those two functions take.
        horizon: how many steps to imagine.
    """

    def step(state: PyTree, keys: jax.Array) -> tuple[PyTree, Transition]:
        action = policy(state, keys[0])
        following, reward, continues = step_fn(state, action, keys[1])
        reward = jnp.asarray(reward, float)
        require_same_shapes("step_fn's state", following, state)
        require_broadcasts("step_fn's continues", continues, reward.shape, all_axes=True)
        continues = jnp.broadcast_to(jnp.asarray(continues, float), reward.shape)
        return following, Transition(state, action, reward, following, continues)

    return scan(step, start, jax.random.split(key, (horizon, 2)))[1]


def draw_windows(
    key: jax.Array, rollouts: Transition, survival: jax.Array, count: int, length: int
) -> Transition:
    r"""Draw windows `[length, count]` from any depth of imagined `rollouts [H, B]`.

    $$p(t, b) \propto \prod_{j < t} \text{survival}_{jb}, \qquad 0 \le t \le H - \text{length}$$

    The `survival [H, B]` is the probability that a rollout goes on after each step. So a window
    seldom starts after an end, or after the model has lost its way. These are the branched rollouts
    of MBPO (Janner et al. 2019, arXiv:1906.08253), with no buffer.
    """
    shapes = Shapes()
    shapes.check("rollouts.reward", rollouts.reward, "H, B")
    shapes.check("survival", survival, "H, B")
    horizon, width = survival.shape
    require(1 <= length <= horizon, f"length must be between 1 and {horizon}, got {length}.")
    reached = jnp.cumprod(jnp.concatenate([jnp.ones((1, width)), survival[: horizon - length]]), 0)
    starts = jax.random.choice(key, reached.size, (count,), p=reached.ravel() / reached.sum())
    return index(rollouts, (starts // width + jnp.arange(length)[:, None], starts % width))
