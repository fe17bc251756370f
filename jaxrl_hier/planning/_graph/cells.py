"""A graph of the cells of a goal space, whose edges are measured by traversing them.

It follows the grids of BEAG (ICML 2024), but grows with the places that have been visited, and so
needs no bounds. Positions are `[..., D]`, in cells, so that a cell's centre is a point of whole
numbers. N is the capacity, and K = 3^D - 1 the number of a cell's neighbours.
"""

import itertools
from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree

_MOST_DIMENSIONS = 3
_WAYPOINT_MEMORY = 1000.0


class CellGraph(NamedTuple):
    """The visited cells and their unvisited neighbours, in a table of fixed size.

    Edge `[v, k]` leads from node `neighbours[v, k]` into node v. A missing node is -1.
    """

    cells: jax.Array
    """`[N, D]`: the centre of each node's cell."""
    size: jax.Array
    neighbours: jax.Array
    visits: jax.Array
    """`[N]`: how many steps have ended in the cell."""
    waypoints: jax.Array
    """`[N, D]`: their mean position, or the centre of a cell that has none."""
    rewards: jax.Array
    """`[N]`: their mean reward."""
    successes: jax.Array
    """`[N, K]`: how often each edge has been crossed."""
    failures: jax.Array
    """`[N, K]`: how often it has been attempted and not crossed."""

    @classmethod
    def init(cls, dimensions: int, *, capacity: int) -> Self:
        """Return a graph of no cells."""
        require(
            1 <= dimensions <= _MOST_DIMENSIONS,
            f"A graph of cells needs 1 to {_MOST_DIMENSIONS} dimensions, got {dimensions}.",
        )
        edges = capacity, len(_offsets(dimensions))
        return cls(
            cells=jnp.zeros((capacity, dimensions), jnp.int32),
            size=jnp.zeros((), jnp.int32),
            neighbours=jnp.full(edges, -1, jnp.int32),
            visits=jnp.zeros(capacity),
            waypoints=jnp.zeros((capacity, dimensions)),
            rewards=jnp.zeros(capacity),
            successes=jnp.zeros(edges),
            failures=jnp.zeros(edges),
        )

    def find(self, positions: jax.Array) -> jax.Array:
        """Return the nodes `[...]` in whose cells some positions lie, or -1."""
        cells, nodes = jnp.round(positions).astype(jnp.int32), jnp.arange(len(self.cells))
        matches = nodes < self.size
        for i in range(self.cells.shape[1]):
            matches &= cells[..., i, None] == self.cells[:, i]
        return jnp.where(matches, nodes, -1).max(-1)

    def visit(self, start: jax.Array, end: jax.Array, reward: jax.Array) -> "CellGraph":
        """Take in steps between two positions `[B, D]`, with their `reward [B]`.

        Each new cell becomes a node, as do the cells beside it, until the table is full. A step
        from one cell into a neighbour is a success of that edge, whatever the agent's subgoal was.
        """
        chex.assert_equal_shape([start, end])
        chex.assert_shape(reward, end.shape[:1])
        graph = self._with_cells_around(end)
        source, target = graph.find(start), graph.find(end)
        rows = jnp.where(target < 0, len(self.cells), target)

        def total(values: jax.Array) -> jax.Array:
            blank = jnp.zeros((len(self.cells), *values.shape[1:]))
            return blank.at[rows].add(values, mode="drop")

        added = total(jnp.ones_like(reward))
        weight = 1 / jnp.maximum(jnp.minimum(graph.visits, _WAYPOINT_MEMORY) + added, 1)
        moves = total(end - graph.waypoints[target])
        return graph._replace(
            visits=graph.visits + added,
            waypoints=graph.waypoints + weight[:, None] * moves,
            rewards=graph.rewards + weight * total(reward - graph.rewards[target]),
            successes=graph.successes + graph.edge_counts(source, target),
        )

    def fail(self, source: jax.Array, target: jax.Array) -> "CellGraph":
        """Count a failure for the edges between nodes `[B]`. Other pairs of nodes are ignored."""
        return self._replace(failures=self.failures + self.edge_counts(source, target))

    def forget(self, factor: float | jax.Array) -> "CellGraph":
        """Decay the edges' counts, since an untrained low-level policy fails where no wall is."""
        return self._replace(successes=factor * self.successes, failures=factor * self.failures)

    def edge_counts(self, source: jax.Array, target: jax.Array) -> jax.Array:
        """Return how often each edge `[N, K]` is among some pairs of nodes `[B]`."""
        are_nodes = (source >= 0) & (target >= 0)
        is_edge = (self.neighbours[target] == source[:, None]) & are_nodes[:, None]
        return jnp.zeros_like(self.failures).at[target].add(is_edge)

    def _with_cells_around(self, positions: jax.Array) -> "CellGraph":
        offsets = _offsets(positions.shape[-1])
        sides = np.concatenate([0 * offsets[:1], offsets[np.abs(offsets).sum(1) == 1]])
        centres = jnp.round(positions).astype(jnp.int32)
        wanted = (centres + sides[:, None]).reshape(-1, sides.shape[1])

        def add_one(state: tuple[CellGraph, jax.Array]) -> tuple[CellGraph, jax.Array]:
            graph, is_missing = state
            cell, node = wanted[is_missing.argmax()], graph.size
            others = graph.find(cell + offsets)
            rows = jnp.where(others < 0, len(self.cells), others)
            opposite = np.arange(len(offsets))[::-1]
            neighbours = graph.neighbours.at[node].set(others)
            graph = graph._replace(
                cells=graph.cells.at[node].set(cell),
                size=node + 1,
                neighbours=neighbours.at[rows, opposite].set(node, mode="drop"),
                waypoints=graph.waypoints.at[node].set(cell.astype(jnp.float32)),
            )
            return graph, is_missing & (wanted != cell).any(-1)

        return jax.lax.while_loop(
            lambda state: state[1].any() & (state[0].size < len(self.cells)),
            add_one,
            (self, self.find(wanted) < 0),
        )[0]


def edge_costs(graph: CellGraph, *, clearance: float = 0.0) -> jax.Array:
    r"""Return the cost `[N, K]` of each edge, which rises as its success rate falls.

    $$
    \frac{(1 + \text{clearance} \cdot u) \, \text{length}}{p^3}, \qquad p = \frac{\text{successes} +
    1}{\text{attempts} + 1}
    $$

    Here $u$ is the fraction of unvisited neighbours of the cell that the edge enters, so
    `clearance` keeps paths off the walls. An edge that was never tried counts as open. No edge
    leaves an unvisited cell, and no diagonal enters one: those cost infinity.
    """
    length = np.linalg.norm(_offsets(graph.cells.shape[1]), axis=1).astype(np.float32)
    chance = (graph.successes + 1) / (graph.successes + graph.failures + 1)
    is_visited = graph.visits > 0
    from_visited = (graph.neighbours >= 0) & is_visited[graph.neighbours]
    is_open = from_visited & (is_visited[:, None] | (length == 1))
    crowding = 1 + clearance * (1 - from_visited.mean(1, keepdims=True))
    return jnp.where(is_open, crowding * length / chance**3, jnp.inf)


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


def _offsets(dimensions: int) -> np.ndarray:
    """Return the steps `[K, D]` to a cell's neighbours. Reversing them negates them."""
    return np.array([x for x in itertools.product((-1, 0, 1), repeat=dimensions) if any(x)])
