"""What it costs to cross each edge of a `CellGraph`. The unit is the time to cross a cell."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.planning._graph.cells import CellGraph, neighbour_offsets

_LARGEST_TOLL, _RAREST = 1_000.0, 10.0
_SHARE_OF_NEIGHBOUR, _LARGEST_MARGIN = 0.25, 2.0


def cell_tolls(graph: CellGraph) -> jax.Array:
    r"""Return the reward `[N]` that is lost in each cell, as a multiple of what the time costs.

    $$\frac{\max(\bar{r} - \sigma - r, 0)}{\max(r_\text{goal} - \bar{r}, \sigma)}$$

    Here $r$ is the cell's mean reward. An ordinary cell's is $\bar{r} \pm \sigma$, over the visited
    cells that lie within a standard deviation of the mean of all. A step on the way forgoes one at
    the goal, which earns `goal_reward`. Where time is free, the worst toll is 1,000.
    """
    is_visited, rewards = graph.visits > 0, graph.rewards
    gaps = jnp.abs(rewards - rewards.mean(where=is_visited))
    is_ordinary = is_visited & (gaps <= 1.001 * rewards.std(where=is_visited))
    ordinary, spread = rewards.mean(where=is_ordinary), rewards.std(where=is_ordinary)
    lost = jnp.where(is_visited & is_ordinary.any(), jnp.maximum(ordinary - spread - rewards, 0), 0)
    price = jnp.array([graph.goal_reward - ordinary, spread, lost.max() / _LARGEST_TOLL]).max()
    return jnp.where(lost > 0, lost / price, 0)


def edge_costs(
    graph: CellGraph,
    *,
    clearance: float = 0.0,
    toll_weight: float = 0.0,
    hazard_cost: float = 0.0,
    doubt: float = 0.0,
    caution: float = 0.0,
) -> jax.Array:
    r"""Return the cost `[N, K]` of each edge: its time, the reward lost on it, and its risk.

    $$
    \ell \left( \frac{1 + \text{clearance} \cdot u + \text{caution} \cdot v}{p^3} + q \right) + m,
    \qquad p = \frac{\text{successes} + 1}{\text{attempts} + 1}
    $$

    An edge has the length $\ell$, and $u$ is the fraction of unvisited neighbours of the cell that
    it enters, so `clearance` keeps paths off the walls. A cell's penalty is `toll_weight` times its
    `cell_tolls`, plus `hazard_cost` times its `hazards`. $q$ is the largest among the cell that the
    edge enters and those whose corner it cuts. The margin $m$ is a quarter of the largest penalty
    around that cell, and at most 2, so paths keep a cell away from a hazard if they can.

    $v$ is the visits of the median visited cell over those of the entered one, and at most 10. So
    `caution` keeps paths on well-trodden ground.

    An edge that was never crossed in its own direction costs `doubt` more. A diagonal counts as
    crossed if the ways round both its corners were. No edge leaves an unvisited cell, and no
    diagonal enters one: those cost infinity.
    """
    offsets = neighbour_offsets(graph.cells.shape[1])
    length = np.linalg.norm(offsets, axis=1).astype(np.float32)
    chance = (graph.successes + 1) / (graph.successes + graph.failures + 1)
    is_visited = graph.visits > 0
    from_visited = (graph.neighbours >= 0) & is_visited[graph.neighbours]
    is_open = from_visited & (is_visited[:, None] | (length == 1))
    crowding = 1 + clearance * (1 - from_visited.mean(1, keepdims=True))
    if caution:
        usual = jnp.nanmedian(jnp.where(is_visited, graph.visits, jnp.nan))
        rarity = jnp.where(is_visited, jnp.minimum(usual / graph.visits, _RAREST), _RAREST)
        crowding += caution * rarity[:, None]
    costs = crowding * length / chance**3

    last_legs, first_legs = _legs(offsets)
    if toll_weight or hazard_cost:
        penalty = toll_weight * cell_tolls(graph) + hazard_cost * graph.hazards
        around = jnp.where(from_visited, penalty[graph.neighbours], 0)
        cut = jnp.where(length > 1, around[:, last_legs].max(2), 0)
        margin = jnp.minimum(_SHARE_OF_NEIGHBOUR * around.max(1, keepdims=True), _LARGEST_MARGIN)
        costs += length * jnp.maximum(penalty[:, None], cut) + margin
    if doubt:
        was_crossed = graph.successes > 0
        corners = graph.neighbours[:, last_legs]
        went_round = (was_crossed[:, last_legs] & was_crossed[corners, first_legs]).all(2)
        costs += doubt * ~(was_crossed | (went_round & (length > 1)))
    return jnp.where(is_open, costs, jnp.inf)


def _legs(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split each diagonal edge at its corners: return the last and the first edges `[K, D]`."""
    edges = {tuple(x): k for k, x in enumerate(offsets)}
    last, first = np.zeros((2, *offsets.shape), int)
    for k, offset in enumerate(offsets):
        legs = np.resize(np.diag(offset)[offset != 0], (len(offset), len(offset)))
        last[k] = [edges[tuple(x)] for x in legs]
        first[k] = [edges.get(tuple(offset - x), k) for x in legs]
    return last, first
