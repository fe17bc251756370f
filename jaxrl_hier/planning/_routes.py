"""Detours to a goal, for tasks in which it matters which way the body came.

A graph of positions knows nothing of a block that the shortest path pushes into a doorway. A route
is a short list of nodes to pass first, and is judged only by whether whole episodes arrive.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier.core import select
from jaxrl_hier.planning._graph import CellGraph

_STOPS, _JITTER, _DOUBT, _COST_OF_A_STOP = 3, 1.0, 2.0, 0.95


class RouteBook(NamedTuple):
    """Routes that have led to the goal. The first has no stops, and is never replaced."""

    stops: jax.Array
    """`[R, 3]`: the nodes to pass in order. An entry of -1 is skipped."""
    arrivals: jax.Array
    tries: jax.Array

    @classmethod
    def init(cls, capacity: int) -> Self:
        """Return a book that holds only the direct way."""
        return cls(
            jnp.full((capacity, _STOPS), -1, jnp.int32), jnp.zeros(capacity), jnp.zeros(capacity)
        )

    @property
    def chances(self) -> jax.Array:
        """These are the routes' arrivals / (tries + 2), `[R]`. A first success is often luck."""
        return self.arrivals / (self.tries + _DOUBT)

    def best(self) -> jax.Array:
        """Return the stops `[3]` of the route with the best chance, less 5% for each stop."""
        return self.stops[(self.chances * _COST_OF_A_STOP ** (self.stops >= 0).sum(1)).argmax()]

    def draw(self, graph: CellGraph, key: jax.Array) -> jax.Array:
        """Return the stops `[3]` to try next.

        Let f be one minus the best chance. With probability 0.8 f⁴ the stops are drawn evenly from
        the visited cells. Otherwise a known route is drawn by Thompson sampling, and with up to
        f / 2 its stops move by about a cell. A new or moved route drops a fifth of its stops.
        """
        known_key, kind_key, jitter_key, new_key, drop_key = jax.random.split(key, 5)
        draws = jax.random.beta(known_key, self.arrivals + 0.5, self.tries - self.arrivals + 1)
        is_known = (self.arrivals > 0).at[0].set(True)
        known = self.stops[jnp.where(is_known, draws, -1).argmax()]

        is_visited = graph.visits > 0
        points = graph.waypoints[known] + _JITTER * jax.random.normal(
            jitter_key, graph.waypoints[known].shape
        )
        gaps = jnp.linalg.norm(points[:, None] - graph.waypoints, axis=-1)
        moved = jnp.where(known >= 0, jnp.where(is_visited, gaps, jnp.inf).argmin(1), -1)
        new = jax.random.categorical(new_key, jnp.where(is_visited, 0, -1e9), shape=known.shape)

        failing, kind = 1 - self.chances.max(), jax.random.uniform(kind_key)
        is_new = kind < 0.8 * failing**4
        other = jnp.where(is_new, new, moved)
        other = jnp.where(jax.random.bernoulli(drop_key, 0.2, known.shape), -1, other)
        return jnp.where(is_new | (kind > 1 - failing / 2), other, known)

    def record(self, stops: jax.Array, has_arrived: jax.Array) -> "RouteBook":
        """Count one episode. A new route that arrived takes the place of the least likely one.

        Episodes before the first arrival do not count, as the graph may not have reached the goal.
        """
        matches = (self.stops == stops).all(1)
        is_known = matches.any()
        row = jnp.where(is_known, matches.argmax(), self.chances.at[0].set(jnp.inf).argmin())
        counted = RouteBook(
            self.stops.at[row].set(stops),
            self.arrivals.at[row].set(is_known * self.arrivals[row] + has_arrived),
            self.tries.at[row].set(is_known * self.tries[row] + 1),
        )
        return select((is_known & self.arrivals.any()) | has_arrived, counted, self)

    def forget(self, factor: float | jax.Array) -> "RouteBook":
        """Multiply the counts by a factor, since the walker and the graph change."""
        return self._replace(arrivals=factor * self.arrivals, tries=factor * self.tries)
