"""Choosing where to go in a `CellGraph`, and planning the path there. Positions are in cells."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier._settings.bounds import Checked, Few, NonNegative, Positive, Size
from jaxrl_hier.planning._graph.cells import CellGraph
from jaxrl_hier.planning._graph.costs import edge_costs
from jaxrl_hier.planning._graph.paths import shortest_paths, trace_path
from jaxrl_hier.planning._graph.routes import Route

_LONGEST_PATH, _BARRED_EDGES, _BESIDE = 128, 8, 1.5
_BARRED_COST, _FAILURE_IN_VISITS, _UNKNOWN_GROUND_COST = 100.0, 20.0, 3.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class JourneyConfig(Checked):
    """Settings of following paths through a graph."""

    patience: Size = 20
    """An edge has failed when this many steps bring the agent no nearer to its end. A route's wait
    lasts twice as long."""
    stride: Positive = 1.5
    """On the way, the subgoal lies this many cells off, toward a waypoint."""
    lookahead: Few = 1
    """That waypoint is this many nodes on. More smooths the path, but cuts its corners."""
    clearance: NonNegative = 2.0
    """Paths keep off the walls with this weight. With 0 they hug them."""
    toll_weight: NonNegative = 1.0
    """Paths weigh the reward that is lost on the way by this. With 1 they maximise the return."""
    hazard_cost: NonNegative = 10_000.0
    """A cell in which every step is fatal, or is a jump, is worth a detour of this many cells."""
    doubt: NonNegative = 1_000.0
    """A greedy episode makes a detour of this many cells to avoid an edge that was never crossed in
    that direction. Training episodes try such edges."""
    caution: NonNegative = 0.0
    """A greedy episode prefers often visited cells with this weight. A body with legs needs that
    after a fit, since its log also holds the rare stumbles along the walls."""
    novelty_exponent: NonNegative = 2.0
    """When exploring, a target cell is drawn with a weight of its visit count to minus this power,
    divided by its distance."""


class Journey(NamedTuple):
    """One episode's planned path through a graph, and the agent's progress along it."""

    path: jax.Array
    """These nodes are planned, padded with -1."""
    reached: jax.Array
    """The agent has reached this index of the path."""
    nearest: jax.Array
    """This is the least distance yet to the next waypoint."""
    waited: jax.Array
    """This many steps have passed without progress."""
    setbacks: jax.Array
    """This many edges have failed in a row."""
    barred: jax.Array
    """`[8, 2]`: the two nodes of the latest edges that failed, which plans now avoid."""
    aim: jax.Array
    """`[D]`: the point toward which the agent is heading."""
    is_exploring: jax.Array
    """Plans lead to seldom visited cells, and not along the route to the goal."""
    is_roaming: jax.Array
    """The path is done, and the agent moves on in a straight line."""
    route: Route
    """These stops remain to be made before the goal."""
    at_stop: jax.Array
    """This many steps have passed since the agent came within a cell of the next stop."""
    has_reached_goal: jax.Array

    @classmethod
    def init(cls, dimensions: int) -> Self:
        """Return a state that will make a plan at its first step."""
        zero, no = jnp.zeros((), jnp.int32), jnp.array(False)
        return cls(
            path=jnp.full(_LONGEST_PATH, -1, jnp.int32),
            reached=zero,
            nearest=jnp.zeros(()),
            waited=zero,
            setbacks=zero,
            barred=jnp.full((_BARRED_EDGES, 2), -1, jnp.int32),
            aim=jnp.zeros(dimensions),
            is_exploring=no,
            is_roaming=no,
            route=Route.direct(dimensions),
            at_stop=zero,
            has_reached_goal=no,
        )

    @property
    def is_at_end(self) -> jax.Array:
        """No waypoint is left, which is also so when there is no path."""
        return self.reached >= (self.path >= 0).sum() - 1


def exploration_weights(graph: CellGraph, distances: jax.Array, *, exponent: float) -> jax.Array:
    r"""Return the weights `[N]` with which a target cell is drawn when exploring.

    $$\frac{(1 + \text{visits} + 20 \, \text{failures})^{-\text{exponent}}}{1 + \text{distance}}$$

    The `distances [N]` are those from the agent. The failures are those of the edges into a cell,
    so a wall soon has as little weight as a cell that is often visited.
    """
    tried = graph.visits + _FAILURE_IN_VISITS * graph.failures.sum(1)
    return (1 + tried) ** -exponent / (1 + distances)


def node_toward(
    graph: CellGraph, distances: jax.Array, goal: jax.Array, *, doubt: float = 0.0
) -> jax.Array:
    """Return the node to head for, given a `goal [D]` and the `distances [N]` from the agent.

    That is the goal's own, if it has been visited and can be reached. Otherwise it is the unvisited
    node that minimises its distance plus three times the straight line from it to the goal. A node
    that is over 1.5 cells from the goal also costs the `doubt`, as the ground between is untried.
    """
    own, gaps = graph.find(goal), jnp.linalg.norm(graph.waypoints - goal, axis=-1)
    onward = _UNKNOWN_GROUND_COST * gaps + doubt * (gaps > _BESIDE)
    frontier = jnp.where(graph.visits == 0, distances + onward, jnp.inf)
    nearest = jnp.where(jnp.isfinite(distances), onward, jnp.inf).argmin()
    is_known = (own >= 0) & (graph.visits[own] > 0) & jnp.isfinite(distances[own])
    return jnp.where(
        is_known, own, jnp.where(jnp.isfinite(frontier).any(), frontier.argmin(), nearest)
    )


def plan_path(
    graph: CellGraph,
    journey: Journey,
    position: jax.Array,
    goal: jax.Array,
    key: jax.Array,
    *,
    config: JourneyConfig,
) -> jax.Array:
    """Return the first nodes `[128]` of the cheapest path from the `position [D]`, padded with -1.

    It leads toward the `goal [D]`, or to a drawn cell if `journey.is_exploring`.
    """
    gaps = jnp.linalg.norm(graph.waypoints - position, axis=-1)
    here, nearest = graph.find(position), jnp.where(graph.visits > 0, gaps, jnp.inf).argmin()
    source = jnp.where((here >= 0) & (graph.visits[here] > 0), here, nearest)
    costs = edge_costs(
        graph,
        clearance=config.clearance,
        toll_weight=config.toll_weight,
        hazard_cost=config.hazard_cost,
        doubt=config.doubt,
        caution=config.caution,
    )
    costs += _BARRED_COST * graph.edge_counts(*journey.barred.T)
    distances, predecessors = shortest_paths(graph.neighbours, costs, source)
    weights = exploration_weights(graph, distances, exponent=config.novelty_exponent)
    drawn = jax.random.categorical(key, jnp.log(weights))
    toward = node_toward(graph, distances, goal, doubt=config.doubt)
    target = jnp.where(journey.is_exploring, drawn, toward)
    return trace_path(predecessors, target, length=_LONGEST_PATH)
