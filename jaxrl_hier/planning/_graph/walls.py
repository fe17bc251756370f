"""Finding the cells of a `CellGraph` through which a thin wall runs, from logged walks alone."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import PyTree
from jaxrl_hier.planning._graph.cells import CellGraph

_RADIUS, _BEYOND, _LAGS = 2.0, 1.15, 40
"""A pass stays so near a cell's centre, may get so far to one side, and has so many steps a way."""
_OVERLAP, _SURE_STEPS, _FARTHEST_FROM_SURE = 0.3, 20, 2
_ROWS_AT_ONCE = 8_192


def divided_cells(graph: CellGraph, positions: jax.Array, first: jax.Array) -> jax.Array:
    """Return how many steps `[N]` tell that a wall runs through each cell, or 0.

    Both sides of such a cell are visited, so paths would lead through the wall. The `positions
    [T, D]` are those of episodes end to end, in cells, and `first [T]` flags where each begins.

    A *pass* is a stretch of an episode within two cells of a cell's centre. Along some axis, a
    divided cell has passes that reach well to one side, and passes that reach well to the other.
    But none reaches both, and within the cell the two kinds keep to their own sides. The count is
    that of the rarer kind's steps in the cell. A few passes can feign all this, so a count under 20
    stands only within two cells of a larger one. The axes lie up to 27° apart.
    """
    axes, count, capacity = _axes(positions.shape[1]), len(positions), len(graph.cells)
    episodes = jnp.cumsum(first)

    def add(totals: PyTree, rows: jax.Array) -> tuple[PyTree, None]:
        centres, nodes = jnp.round(positions[rows]), graph.find(positions[rows])

        def follow(lag: jax.Array, state: PyTree) -> PyTree:
            is_near, sides = state
            others = rows + lag * np.array([[-1], [1]])
            gaps = positions[others] - centres
            is_near &= (others >= 0) & (others < count) & (episodes[others] == episodes[rows])
            is_near &= (gaps**2).sum(-1) < _RADIUS**2
            along = jnp.where(is_near[..., None], (gaps[..., None, :] * axes).sum(-1), 0)
            return is_near, sides | jnp.stack([along < -_BEYOND, along > _BEYOND]).any(1)

        start = jnp.ones((2, len(rows)), bool), jnp.zeros((2, len(rows), len(axes)), bool)
        _, sides = jax.lax.fori_loop(1, _LAGS + 1, follow, start)
        along = ((positions[rows] - centres)[:, None] * axes).sum(-1)
        inward = jnp.where(sides, jnp.stack([along, -along]), -jnp.inf)
        inward = jnp.where(sides.all(0), jnp.inf, inward)
        nodes = jnp.where((nodes >= 0) & (rows < count), nodes, capacity)
        counts, farthest = totals
        counts = counts.at[:, nodes].add(sides, mode="drop")
        return (counts, farthest.at[:, nodes].max(inward, mode="drop")), None

    at_once, shape = min(_ROWS_AT_ONCE, count), (2, capacity, len(axes))
    rows = jnp.arange(-(-count // at_once) * at_once).reshape(-1, at_once)
    (counts, farthest), _ = jax.lax.scan(add, (jnp.zeros(shape), jnp.full(shape, -jnp.inf)), rows)
    evidence = jnp.where(farthest.sum(0) < _OVERLAP, counts.min(0), 0)
    is_wall = evidence >= _SURE_STEPS
    for _ in range(_FARTHEST_FROM_SURE):
        goes_on = (is_wall[graph.neighbours] & (graph.neighbours >= 0)[..., None]).any((1, 2))
        is_wall |= (evidence > 0) & goes_on[:, None]
    return (evidence * is_wall).max(1)


def _axes(dimensions: int) -> np.ndarray:
    """Return unit vectors `[A, D]` toward the cells up to two away, without their opposites."""
    steps = itertools.product(range(-2, 3), repeat=dimensions)
    axes = np.array([x for x in steps if np.gcd.reduce(x) == 1 and x > (0,) * dimensions], "f")
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)
