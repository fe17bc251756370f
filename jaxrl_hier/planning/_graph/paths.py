"""The cheapest paths through any graph whose N nodes each have K edges that lead into them."""

import functools

import chex
import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree


@jax.jit
def shortest_paths(
    neighbours: jax.Array, costs: jax.Array, source: jax.Array
) -> tuple[jax.Array, jax.Array]:
    r"""Return each node's distance `[N]` from a source, and its predecessor `[N]` on the way.

    Edge $k$ into node $v$ leads from `neighbours[v, k]`, written $n_{vk}$, at the positive cost
    $c_{vk}$. Both arrays are `[N, K]`. This iterates Bellman's equation until nothing changes:

    $$D(v) = \min_k \left( D(n_{vk}) + c_{vk} \right)$$

    The source, and a node that cannot be reached, have the predecessor -1.
    """
    chex.assert_equal_shape([neighbours, costs])
    nodes, costs = jnp.arange(len(costs)), jnp.where(neighbours < 0, jnp.inf, costs)
    sources, costs = jnp.maximum(neighbours, 0).T, costs.T

    def relax(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        old, _ = state
        new = jnp.minimum(old, (old[sources] + costs).min(0))
        return new, (new < old).any()

    start = jnp.where(nodes == source, 0, jnp.inf), jnp.array(True)
    distances, _ = jax.lax.while_loop(lambda state: state[1], relax, start)
    best = neighbours[nodes, (distances[sources] + costs).argmin(0)]
    return distances, jnp.where(jnp.isfinite(distances) & (nodes != source), best, -1)


@functools.partial(jax.jit, static_argnames="length")
def trace_path(predecessors: jax.Array, target: jax.Array, *, length: int) -> jax.Array:
    """Return the first nodes `[length]` of the path from the source to a target, padded with -1."""

    def step_back(state: PyTree) -> PyTree:
        backward, count, node = state
        return backward.at[count].set(node), count + 1, predecessors[node]

    backward, count, _ = jax.lax.while_loop(
        lambda state: (state[2] >= 0) & (state[1] < len(predecessors)),
        step_back,
        (jnp.zeros_like(predecessors), jnp.int32(0), jnp.asarray(target, predecessors.dtype)),
    )
    places = count - 1 - jnp.arange(length)
    return jnp.where(places >= 0, backward[places], -1)
