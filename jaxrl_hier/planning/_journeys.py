"""Choosing where to go in a `CellGraph`, and following the path there. Positions are in cells."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require_non_negative, require_positive
from jaxrl_hier.core import PyTree, select
from jaxrl_hier.planning._graph import CellGraph, edge_costs, shortest_paths, trace_path
from jaxrl_hier.planning._routes import SKIP, WAIT, Route

_LONGEST_PATH, _BARRED_EDGES, _LOOKAHEAD = 128, 8, 4
_BARRED_COST, _FAILURE_IN_VISITS, _UNKNOWN_GROUND_COST = 100.0, 20.0, 3.0
_PROGRESS, _NEAR_GOAL, _BLAMED_IN_A_ROW, _WAIT_IN_PATIENCES = 0.1, 2.0, 3, 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class JourneyConfig:
    """Settings of walking through a graph."""

    patience: int = 20
    """An edge has failed when this many steps bring the body no nearer to its end. A
    route's wait lasts twice as long."""
    stride: float = 1.5
    """On the way, the subgoal lies this many cells off, toward the next waypoint."""
    clearance: float = 2.0
    """Paths keep off the walls with this weight. With 0 they hug them."""
    novelty_exponent: float = 2.0
    """An explorer draws a cell with a weight of visits to minus this power, over distance."""

    def __post_init__(self) -> None:
        require_positive(self, "patience", "stride")
        require_non_negative(self, "clearance", "novelty_exponent")


class Journey(NamedTuple):
    """One episode's way through a graph."""

    path: jax.Array
    """These nodes are planned, padded with -1."""
    reached: jax.Array
    """The body has come to this index of the path."""
    nearest: jax.Array
    """This is the least distance yet to the next waypoint."""
    waited: jax.Array
    """This many steps have passed without progress."""
    setbacks: jax.Array
    """This many edges have failed in a row."""
    barred: jax.Array
    """`[8, 2]`: the two nodes of the latest edges that failed, which plans now avoid."""
    aim: jax.Array
    """`[D]`: the point toward which the body is heading."""
    is_exploring: jax.Array
    is_roaming: jax.Array
    """The path is done, and the body walks on in a straight line."""
    route: Route
    """These stops remain to be made before the goal."""
    at_stop: jax.Array
    """This many steps have passed since the body came within a cell of the next stop."""
    has_reached_goal: jax.Array

    @classmethod
    def init(cls, dimensions: int) -> Self:
        """Return a journey that will make a plan at its first step."""
        zero, no = jnp.zeros((), jnp.int32), jnp.array(False)
        path, barred = (
            jnp.full(_LONGEST_PATH, -1, jnp.int32),
            jnp.full((_BARRED_EDGES, 2), -1, jnp.int32),
        )
        return cls(
            path,
            zero,
            jnp.zeros(()),
            zero,
            zero,
            barred,
            jnp.zeros(dimensions),
            no,
            no,
            Route.direct(dimensions),
            zero,
            no,
        )

    @property
    def is_at_end(self) -> jax.Array:
        return self.reached >= (self.path >= 0).sum() - 1


def exploration_weights(graph: CellGraph, distances: jax.Array, *, exponent: float) -> jax.Array:
    """Return the weights `[N]` with which an explorer draws its target.

    They are (1 + visits + 20 failures)^-exponent / (1 + distance). The failures are those of the
    edges into a cell, so a wall soon looks as dull as a well-trodden place.
    """
    tried = graph.visits + _FAILURE_IN_VISITS * graph.failures.sum(1)
    return (1 + tried) ** -exponent / (1 + distances)


def node_toward(graph: CellGraph, distances: jax.Array, goal: jax.Array) -> jax.Array:
    """Return the node to walk to for a `goal [D]`, given the `distances [N]` from the body.

    That is the goal's own, if it has been visited and can be reached. Otherwise it is the unvisited
    node that minimises its distance plus three times the straight line from it to the goal.
    """
    own = graph.find(goal)
    onward = _UNKNOWN_GROUND_COST * jnp.linalg.norm(graph.waypoints - goal, axis=-1)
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
    """Return a path from the body to the `goal`, or to a drawn cell if the journey is exploring."""
    gaps = jnp.linalg.norm(graph.waypoints - position, axis=-1)
    here, nearest = graph.find(position), jnp.where(graph.visits > 0, gaps, jnp.inf).argmin()
    source = jnp.where((here >= 0) & (graph.visits[here] > 0), here, nearest)
    costs = edge_costs(graph, clearance=config.clearance)
    costs += _BARRED_COST * graph.edge_counts(*journey.barred.T)
    distances, predecessors = shortest_paths(graph.neighbours, costs, source)
    weights = exploration_weights(graph, distances, exponent=config.novelty_exponent)
    drawn = jax.random.categorical(key, jnp.log(weights))
    target = jnp.where(journey.is_exploring, drawn, node_toward(graph, distances, goal))
    return trace_path(predecessors, target, length=_LONGEST_PATH)


def follow_journey(
    graph: CellGraph,
    journey: Journey,
    position: jax.Array,
    goal: jax.Array,
    key: jax.Array,
    config: JourneyConfig,
    *,
    stays: bool = True,
) -> tuple[Journey, jax.Array]:
    """Take one step's decision. Return the journey, and the nodes `[2]` of a failed edge, or -1.

    The body should then move toward `Journey.aim`. A plan is made at the start, after a failure and
    at a path's end. An explorer first walks on from there in a straight line. At the goal the body
    stays, or without `stays` it soon turns to exploring. Under `vmap`, only those who must plan do.
    """
    plan_key, roam_key = jax.random.split(key)
    journey = _past_stop(_advanced(graph, journey, position), position, config)
    remains, is_waiting = journey.route.kinds != SKIP, journey.at_stop > 0
    has_stop = remains.any()
    goal = jnp.where(has_stop, journey.route.points[remains.argmax()], goal)
    has_path, is_late = journey.path[0] >= 0, journey.waited >= config.patience
    has_arrived = has_path & journey.is_at_end
    is_near = jnp.linalg.norm(goal - position) < _NEAR_GOAL
    is_holding = has_arrived & is_near & ~journey.is_exploring & ~has_stop
    has_failed = is_late & ~journey.is_at_end

    # A body that fails again and again has probably fallen, which is not the edge's fault.
    edge = jax.lax.dynamic_slice(journey.path, [journey.reached], [2])
    blamed = jnp.where(has_failed & (journey.setbacks < _BLAMED_IN_A_ROW), edge, -1)
    barred = jnp.roll(journey.barred, 1, 0).at[0].set(edge)
    begins_roaming = has_arrived & ~is_holding & ~journey.is_roaming
    begins_roaming &= journey.is_exploring | (graph.visits[journey.path[journey.reached]] == 0)
    heading = _unit(journey.aim - position) + _unit(jax.random.normal(roam_key, position.shape))
    journey = journey._replace(
        setbacks=journey.setbacks + has_failed,
        has_reached_goal=journey.has_reached_goal | is_holding,
        barred=jnp.where(has_failed, barred, journey.barred),
        is_exploring=journey.is_exploring | (is_holding & is_late & (not stays)),
        is_roaming=begins_roaming | (journey.is_roaming & ~is_late),
    )
    is_holding &= ~journey.is_exploring
    must_plan = (has_failed | journey.is_at_end) & ~is_holding & ~journey.is_roaming & ~is_waiting

    @jax.custom_batching.sequential_vmap
    def path_if(
        must_plan: jax.Array, graph: CellGraph, journey: Journey, *rest: PyTree
    ) -> jax.Array:
        return jax.lax.cond(
            must_plan, lambda: plan_path(graph, journey, *rest, config=config), lambda: journey.path
        )

    path = path_if(must_plan & (graph.size > 0), graph, journey, position, goal, plan_key)
    anew = journey._replace(
        path=path, reached=jnp.int32(0), waited=jnp.int32(0), nearest=jnp.float32(jnp.inf)
    )
    journey = select(must_plan, anew, journey)

    onward = _unit(graph.waypoints[journey.path[journey.reached + 1]] - position)
    onward = jnp.where(begins_roaming, _unit(heading), onward)
    aim = jnp.where(journey.is_at_end & ~begins_roaming, goal, position + config.stride * onward)
    # While roaming, the aim keeps its direction from the body.
    roaming = position + config.stride * _unit(journey.aim - position)
    aim = jnp.where(journey.is_roaming & ~begins_roaming, roaming, aim)
    return journey._replace(aim=jnp.where(is_waiting, goal, aim)), blamed


def _advanced(graph: CellGraph, journey: Journey, position: jax.Array) -> Journey:
    """Move on to the farthest of the next few nodes that the body has come to, and keep time."""
    places = journey.reached + 1 + jnp.arange(_LOOKAHEAD)
    nodes = journey.path.at[places].get(mode="fill", fill_value=-1)
    gaps = jnp.linalg.norm(graph.waypoints[nodes] - position, axis=-1)
    is_there = (nodes >= 0) & ((graph.cells[nodes] == jnp.round(position)).all(-1) | (gaps < 0.5))
    has_moved_on = is_there.any()
    is_nearer = (nodes[0] >= 0) & (gaps[0] < journey.nearest - _PROGRESS)
    return journey._replace(
        reached=jnp.where(is_there, places, journey.reached).max(),
        nearest=jnp.where(has_moved_on, jnp.inf, jnp.where(is_nearer, gaps[0], journey.nearest)),
        waited=jnp.where(has_moved_on | is_nearer, 0, journey.waited + 1),
        setbacks=jnp.where(has_moved_on, 0, journey.setbacks),
    )


def _past_stop(journey: Journey, position: jax.Array, config: JourneyConfig) -> Journey:
    """At the route's next stop, drop the path, and after any wait strike out the stop."""
    points, kinds = journey.route
    first = (kinds != SKIP).argmax()
    is_near = (kinds[first] != SKIP) & (jnp.linalg.norm(points[first] - position) < 1)
    waits = (kinds[first] == WAIT) & (journey.at_stop < _WAIT_IN_PATIENCES * config.patience)
    there = journey._replace(
        route=Route(points, jnp.where(waits, kinds, kinds.at[first].set(SKIP))),
        at_stop=jnp.where(waits, journey.at_stop + 1, 0),
        path=jnp.full_like(journey.path, -1),
    )
    return select((is_near | (journey.at_stop > 0)) & ~journey.is_exploring, there, journey)


def _unit(vector: jax.Array) -> jax.Array:
    return vector / (jnp.linalg.norm(vector) + 1e-8)
