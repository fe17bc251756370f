"""A graph of the cells of a goal space, whose edges are measured by traversing them.

It follows the grids of BEAG (ICML 2024), but grows with the places that have been visited, and so
needs no bounds. Positions are `[..., D]`, in cells, so that a cell's centre is a point of whole
numbers. N is the capacity, and K = 3^D - 1 the number of a cell's neighbours.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree

_MOST_DIMENSIONS = 3
_MEMORY = 1000.0
"""A cell's means forget what happened about this many visits ago."""
_LONGEST_STEP = 2.0
"""A longer step than so many cells is a jump, such as a teleport's."""
_SMALLEST_SEARCH = 2_048
_HASH_FACTORS = np.array([2_654_435_761, 2_246_822_519, 3_266_489_917], np.uint32)


class CellGraph(NamedTuple):
    """The visited cells and their unvisited neighbours, in a table of fixed size.

    Edge `[v, k]` leads from node `neighbours[v, k]` into node v, and says nothing of the way back.
    A missing node is -1. Only `forget` takes longer in a larger table.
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
    hazards: jax.Array
    """`[N]`: the chance that a step in the cell is fatal, or is a jump."""
    goal_reward: jax.Array
    """A step at the goal earns this much, so any other step forgoes it."""
    slots: jax.Array
    """This hash table, with linear probing, holds the nodes by their cells."""

    @classmethod
    def init(cls, dimensions: int, *, capacity: int) -> Self:
        """Return a graph of no cells."""
        require(
            1 <= dimensions <= _MOST_DIMENSIONS,
            f"A graph of cells needs 1 to {_MOST_DIMENSIONS} dimensions, got {dimensions}.",
        )
        edges = capacity, len(neighbour_offsets(dimensions))
        return cls(
            cells=jnp.zeros((capacity, dimensions), jnp.int32),
            size=jnp.zeros((), jnp.int32),
            neighbours=jnp.full(edges, -1, jnp.int32),
            visits=jnp.zeros(capacity),
            waypoints=jnp.zeros((capacity, dimensions)),
            rewards=jnp.zeros(capacity),
            successes=jnp.zeros(edges),
            failures=jnp.zeros(edges),
            hazards=jnp.zeros(capacity),
            goal_reward=jnp.zeros(()),
            slots=jnp.full(4 * capacity, -1, jnp.int32),
        )

    def find(self, positions: jax.Array) -> jax.Array:
        """Return the nodes `[...]` in whose cells some positions lie, or -1."""
        return self.slots[self._slots_of(jnp.round(positions).astype(jnp.int32))]

    def visit(
        self,
        start: jax.Array,
        end: jax.Array,
        reward: jax.Array,
        is_fatal: ArrayLike = False,
        *,
        mask: ArrayLike = True,
    ) -> "CellGraph":
        """Take in steps between two positions `[B, D]`, where the `mask [B]` is true.

        Each new cell becomes a node, as do the cells beside it, until the table is full. A step
        from one cell into a neighbour is a success of that edge, whatever the agent's subgoal was.
        A `reward [B]` that is NaN does not count. A step that `is_fatal [B]` is a hazard of the
        cell in which it ends. So is a jump, which is no edge, but of the cell in which it starts.
        """
        chex.assert_equal_shape([start, end])
        chex.assert_shape(reward, end.shape[:1])
        mask, has_jumped = jnp.broadcast_to(mask, reward.shape), is_jump(end - start)
        end = jnp.where(has_jumped[:, None], start, end)
        graph = self._with_cells_around(end, mask)
        source, target = graph.find(start), jnp.where(mask, graph.find(end), -1)
        rows = jnp.where(target < 0, len(self.cells), target)
        before, visits = graph.visits[target], graph.visits.at[rows].add(1, mode="drop")
        weight = 1 / jnp.maximum(jnp.minimum(before, _MEMORY) + visits[target] - before, 1)

        def averaged(means: jax.Array, values: jax.Array) -> jax.Array:
            changes = weight * jnp.nan_to_num(values - means[target]).T
            return means.at[rows].add(changes.T, mode="drop")

        return graph._replace(
            visits=visits,
            waypoints=averaged(graph.waypoints, end),
            rewards=averaged(graph.rewards, reward),
            hazards=averaged(graph.hazards, jnp.float32(has_jumped | is_fatal)),
            successes=graph._counted(graph.successes, source, target),
        )

    def fail(self, source: jax.Array, target: jax.Array) -> "CellGraph":
        """Count a failure for the edges between nodes `[B]`. Other pairs of nodes are ignored."""
        return self._replace(failures=self._counted(self.failures, source, target))

    def forget(self, factor: float | jax.Array) -> "CellGraph":
        """Decay the edges' counts, since an untrained low-level policy fails where no wall is."""
        return self._replace(successes=factor * self.successes, failures=factor * self.failures)

    def edge_counts(self, source: jax.Array, target: jax.Array) -> jax.Array:
        """Return how often each edge `[N, K]` is among some pairs of nodes `[B]`."""
        return self._counted(jnp.zeros_like(self.failures), source, target)

    def on_used_rows(self, function: Callable[["CellGraph"], PyTree]) -> PyTree:
        """Call a function on this graph with most of its empty rows cut off, to save their work.

        What it returns must not have an axis of nodes.
        """
        lengths = [len(self.cells)]
        while (shorter := _SMALLEST_SEARCH * 4 ** (len(lengths) - 1)) < len(self.cells):
            lengths.insert(-1, shorter)

        def call(length: int) -> PyTree:
            whole = {"size": self.size, "goal_reward": self.goal_reward, "slots": self.slots}
            cut = {name: x[:length] for name, x in self._asdict().items() if name not in whole}
            return function(CellGraph(**cut, **whole))

        branches = [functools.partial(call, length) for length in lengths]
        return jax.lax.switch((self.size > np.array(lengths)).sum(), branches)

    def indexed(self) -> "CellGraph":
        """Return this graph with its `slots` filled anew from its `cells`."""

        def add(node: jax.Array, graph: CellGraph) -> CellGraph:
            slot = graph._slots_of(graph.cells[node])
            return graph._replace(slots=graph.slots.at[slot].set(node))

        empty = self._replace(slots=jnp.full_like(self.slots, -1))
        return jax.lax.fori_loop(0, self.size, add, empty)

    def _slots_of(self, cells: jax.Array) -> jax.Array:
        """Return the slots `[...]` that hold some cells `[..., D]`, or the free ones that would."""
        mixed = (cells.astype(jnp.uint32) * _HASH_FACTORS[: cells.shape[-1]]).sum(-1)
        first = ((mixed ^ (mixed >> 15)) % len(self.slots)).astype(jnp.int32)

        def holds_another(slots: jax.Array) -> jax.Array:
            nodes = self.slots[slots]
            return (nodes >= 0) & (self.cells[nodes] != cells).any(-1)

        def probe(state: PyTree) -> PyTree:
            slots = (state[0] + state[1]) % len(self.slots)
            return slots, holds_another(slots)

        return jax.lax.while_loop(lambda x: x[1].any(), probe, (first, holds_another(first)))[0]

    def _counted(self, counts: jax.Array, source: jax.Array, target: jax.Array) -> jax.Array:
        are_nodes = (source >= 0) & (target >= 0)
        is_edge = (self.neighbours[target] == source[:, None]) & are_nodes[:, None]
        return counts.at[target].add(is_edge)

    def _with_cells_around(self, positions: jax.Array, mask: jax.Array) -> "CellGraph":
        offsets = neighbour_offsets(positions.shape[-1])
        sides = np.concatenate([0 * offsets[:1], offsets[np.abs(offsets).sum(1) == 1]])
        centres = jnp.round(positions).astype(jnp.int32)
        wanted = (centres + sides[:, None]).reshape(-1, sides.shape[1])

        def add_one(state: tuple[CellGraph, jax.Array]) -> tuple[CellGraph, jax.Array]:
            graph, is_missing = state
            cell, node = wanted[is_missing.argmax()], graph.size
            slots = graph._slots_of(jnp.concatenate([cell[None], cell + offsets]))
            others = graph.slots[slots[1:]]
            rows = jnp.where(others < 0, len(self.cells), others)
            opposite = np.arange(len(offsets))[::-1]
            neighbours = graph.neighbours.at[node].set(others)
            graph = graph._replace(
                cells=graph.cells.at[node].set(cell),
                size=node + 1,
                neighbours=neighbours.at[rows, opposite].set(node, mode="drop"),
                waypoints=graph.waypoints.at[node].set(cell.astype(jnp.float32)),
                slots=graph.slots.at[slots[0]].set(node),
            )
            return graph, is_missing & (wanted != cell).any(-1)

        return jax.lax.while_loop(
            lambda state: state[1].any() & (state[0].size < len(self.cells)),
            add_one,
            (self, (self.find(wanted) < 0) & jnp.tile(mask, len(sides))),
        )[0]


def is_jump(displacement: jax.Array) -> jax.Array:
    """Flag the steps `[..., D]` that are longer than two cells, as no walking body's are."""
    return (jnp.abs(displacement) > _LONGEST_STEP).any(-1)


def neighbour_offsets(dimensions: int) -> np.ndarray:
    """Return the steps `[K, D]` to a cell's neighbours. Reversing them negates them."""
    return np.array([x for x in itertools.product((-1, 0, 1), repeat=dimensions) if any(x)])
