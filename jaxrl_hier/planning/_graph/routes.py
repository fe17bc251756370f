"""Detours to a goal, for tasks in which it matters which way the agent came.

A graph of positions knows nothing of a block that the shortest path pushes into a doorway, or of
one that needs time to fall. A route is a short list of stops to make first, and is judged only by
whether whole episodes arrive.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier.core import batched_zeros, index, select
from jaxrl_hier.planning._graph.cells import CellGraph

SKIP, PASS, WAIT = range(3)
_STOPS, _JITTER, _DOUBT, _COST_OF_A_STOP = 3, 1.0, 2.0, 0.95
_DROPPED, _KIND_REDRAWN = 0.2, 0.5


class Route(NamedTuple):
    """Up to three stops on the way to a goal, in order."""

    points: jax.Array
    """`[3, D]`: the stops' positions, in cells."""
    kinds: jax.Array
    """`[3]`: the agent skips a stop of kind 0, passes one of kind 1, and waits at one of kind 2."""

    @classmethod
    def direct(cls, dimensions: int) -> Self:
        """Return the route with no stops."""
        return cls(jnp.zeros((_STOPS, dimensions)), jnp.full(_STOPS, SKIP, jnp.int32))


class RouteBook(NamedTuple):
    """Routes that have led to the goal. The first has no stops, and is never replaced."""

    routes: Route
    """These have a leading axis `[R]`."""
    arrivals: jax.Array
    tries: jax.Array

    @classmethod
    def init(cls, dimensions: int, *, capacity: int) -> Self:
        """Return a book that holds only the direct way."""
        routes = batched_zeros(Route.direct(dimensions), capacity)
        return cls(routes, jnp.zeros(capacity), jnp.zeros(capacity))

    @property
    def chances(self) -> jax.Array:
        """`[R]`: each route's `arrivals / (tries + 2)`, since a first success is often luck."""
        return self.arrivals / (self.tries + _DOUBT)

    def best(self) -> Route:
        """Return the route with the best chance, less 5% for each stop."""
        stops = (self.routes.kinds != SKIP).sum(1)
        return index(self.routes, (self.chances * _COST_OF_A_STOP**stops).argmax())

    def draw(self, graph: CellGraph, key: jax.Array) -> Route:
        """Return the route to try next.

        Let $f$ be one minus the best of the `chances`. With probability $0.8 f^4$ the stops are
        drawn uniformly from the visited cells. Otherwise a known route is drawn by Thompson
        sampling, and with probability up to $f / 2$ it is varied. A new or varied route drops a
        fifth of its stops.
        """
        known_key, choice_key, vary_key, new_key, drop_key = jax.random.split(key, 5)
        draws = jax.random.beta(known_key, self.arrivals + 0.5, self.tries - self.arrivals + 1)
        is_known = (self.arrivals > 0).at[0].set(True)
        known = index(self.routes, jnp.where(is_known, draws, -1).argmax())

        logits = jnp.where(graph.visits > 0, 0, -1e9)
        nodes = jax.random.categorical(new_key, logits, shape=(_STOPS,))
        new = Route(graph.waypoints[nodes], jnp.full_like(known.kinds, PASS))

        failing, choice = 1 - self.chances.max(), jax.random.uniform(choice_key)
        is_new = choice < 0.8 * failing**4
        other = select(is_new, new, _varied(known, graph, vary_key))
        is_kept = (other.kinds != SKIP) & ~jax.random.bernoulli(drop_key, _DROPPED, (_STOPS,))
        other = Route(is_kept[:, None] * other.points, jnp.where(is_kept, other.kinds, SKIP))
        return select(is_new | (choice > 1 - failing / 2), other, known)

    def record(self, route: Route, has_arrived: jax.Array) -> "RouteBook":
        """Count one episode. A new route that arrived takes the place of the least likely one.

        Episodes before the first arrival do not count, as the graph may not have reached the goal.
        """
        matches = (self.routes.points == route.points).all((1, 2))
        matches &= (self.routes.kinds == route.kinds).all(1)
        is_known = matches.any()
        row = jnp.where(is_known, matches.argmax(), self.chances.at[0].set(jnp.inf).argmin())
        counted = RouteBook(
            jax.tree.map(lambda rows, new: rows.at[row].set(new), self.routes, route),
            self.arrivals.at[row].set(is_known * self.arrivals[row] + has_arrived),
            self.tries.at[row].set(is_known * self.tries[row] + 1),
        )
        return select((is_known & self.arrivals.any()) | has_arrived, counted, self)

    def forget(self, factor: float | jax.Array) -> "RouteBook":
        """Multiply the counts by a factor, since the low-level policy and the graph change."""
        return self._replace(arrivals=factor * self.arrivals, tries=factor * self.tries)


def _varied(route: Route, graph: CellGraph, key: jax.Array) -> Route:
    """Move the stops by up to about a cell, within the visited ones, and redraw where to wait."""
    scale_key, jitter_key, redraw_key, kind_key = jax.random.split(key, 4)
    scale = _JITTER * jax.random.uniform(scale_key)
    points = route.points + scale * jax.random.normal(jitter_key, route.points.shape)
    is_visited, own = graph.visits > 0, graph.find(points)
    gaps = jnp.linalg.norm(points[:, None] - graph.waypoints, axis=-1)
    nearest = graph.waypoints[jnp.where(is_visited, gaps, jnp.inf).argmin(1)]
    points = jnp.where(((own >= 0) & is_visited[own])[:, None], points, nearest)

    is_redrawn = jax.random.bernoulli(redraw_key, _KIND_REDRAWN, (_STOPS,)) & (route.kinds != SKIP)
    drawn = jax.random.choice(kind_key, jnp.array([PASS, WAIT], jnp.int32), (_STOPS,))
    return Route(points, jnp.where(is_redrawn, drawn, route.kinds))
