"""Returns of several steps: generalised advantage estimation, and n-step transitions."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core import Transition, index
from jaxrl_hier.core._shapes import Shapes, require_broadcasts


@jax.jit
def gae(
    rewards: jax.Array,
    values: jax.Array,
    next_values: jax.Array,
    *,
    terminated: ArrayLike = False,
    truncated: ArrayLike = False,
    discount: ArrayLike,
    lam: ArrayLike,
) -> jax.Array:
    r"""Return the generalised advantage estimates `[T, ...]`.

    $$A_t = \delta_t + \gamma \lambda A_{t+1}, \qquad \delta_t = r_t + \gamma V'_t - V_t$$

    This is equation 16 of Schulman et al. 2016 (arXiv:1506.02438). All arrays are `[T, ...]`, and
    $V'$ are the `next_values`. A termination drops $V'_t$ and $A_{t+1}$. A truncation drops only
    $A_{t+1}$, so there `next_values` must be those of the observations before the reset. For
    returns that run on through resets, leave both flags out and give the values after the reset.
    The critic's target is $A + V$.
    """
    shapes = Shapes()
    for name, x in {"rewards": rewards, "values": values, "next_values": next_values}.items():
        shapes.check(name, x, "T, ...")
    require_broadcasts("terminated", terminated, rewards.shape, all_axes=True)
    require_broadcasts("truncated", truncated, rewards.shape, all_axes=True)
    require_broadcasts("discount", discount, rewards.shape[1:])
    require_broadcasts("lam", lam, rewards.shape[1:])
    errors = rewards + discount * jnp.where(terminated, 0, next_values) - values
    ends = jnp.broadcast_to(jnp.logical_or(terminated, truncated), errors.shape)

    def step(following: jax.Array, x: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, end = x
        return (error + discount * lam * jnp.where(end, 0, following),) * 2

    return jax.lax.scan(step, jnp.zeros_like(errors[0]), (errors, ends), reverse=True)[1]


def n_step_transition(window: Transition, mask: jax.Array, *, discount: float) -> Transition:
    r"""Join consecutive transitions `[n, B]` into one `[B]` whose TD target is the n-step return.

    The `mask [n, B]` is true for the first $m \geq 1$ steps, which lie in one episode. With $c$ for
    `continues`, the joined transition has the next observation of step $m - 1$, and

    $$
    r = \sum_{k=0}^{m-1} \gamma^k \left( \prod_{j=0}^{k-1} c_j \right) r_k, \qquad c = \gamma^{m-1}
    \prod_{j=0}^{m-1} c_j
    $$

    So a termination ends the sum, while a time limit shortens it and still bootstraps (Sutton and
    Barto 2018, equation 7.4).
    """
    shapes = Shapes()
    shapes.check("window.reward", window.reward, "n, B")
    shapes.check("window.continues", window.continues, "n, B")
    shapes.check_tree("window", window, "n, B, *")
    mask = shapes.mask("mask", mask, "n, B")
    if len(mask) == 1:
        return index(window, 0)
    factors = jnp.where(mask, discount * window.continues, 1)
    weights = jnp.cumprod(jnp.roll(factors, 1, 0).at[0].set(1), 0)
    last = mask.sum(0) - 1, jnp.arange(mask.shape[1])
    return Transition(
        obs=index(window.obs, 0),
        action=index(window.action, 0),
        reward=jnp.where(mask, weights * window.reward, 0).sum(0),
        next_obs=index(window.next_obs, last),
        continues=weights[last] * window.continues[last],
    )


def stays_near(states: jax.Array, radius: ArrayLike = 1.4) -> jax.Array:
    r"""Return a mask `[n, B]` for `n_step_transition`, given the windows' `states [n, B, D]`.

    Step $k$ counts while $\lVert s_j - s_0 \rVert$ is within the `radius` for all $j \leq k$. A
    longer return is biased by the old policy's actions. Where the state moves slowly, each of them
    matters little, and a return of one step would be slow to learn from. The default is for
    standardised states, and just below the distance between two one-hot codes.
    """
    Shapes().check("states", states, "n, B, D")
    return jnp.cumsum(jnp.linalg.norm(states - states[0], axis=-1) > radius, 0) == 0
