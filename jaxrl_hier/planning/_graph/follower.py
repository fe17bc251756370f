"""Following a path through a `CellGraph`, one step at a time. Positions are in cells.

Each step notes the agent's progress, chooses one `Mode`, and sets the aim that the mode calls for.
"""

import dataclasses
import enum

import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree, select
from jaxrl_hier.planning._graph.cells import CellGraph
from jaxrl_hier.planning._graph.journeys import Journey, JourneyConfig, plan_path
from jaxrl_hier.planning._graph.routes import SKIP, WAIT, Route

_LOOKAHEAD, _BLAMED_IN_A_ROW, _WAIT_IN_PATIENCES = 4, 3, 2
_PROGRESS, _NEAR_GOAL = 0.1, 2.0


class Mode(enum.IntEnum):
    """What the agent does at one step."""

    WAIT = enum.auto()
    """It stands at a stop of its route."""
    ROAM = enum.auto()
    """It moves on in a straight line, until its patience runs out."""
    HOLD = enum.auto()
    """It stays at the goal."""
    LEAVE_GOAL = enum.auto()
    """It has stayed long enough, starts to explore, and plans."""
    START_ROAMING = enum.auto()
    """It has explored to its path's end, or come to an unvisited cell, and draws a direction."""
    PLAN = enum.auto()
    """It has no path left, or an edge has failed, so it plans and sets out."""
    FOLLOW = enum.auto()
    """It heads for its path's next waypoint."""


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
    """Take one step's decision. Return the `Journey`, and the nodes `[2]` of a failed edge, or -1.

    The `position` and the `goal` are `[D]`, in cells. The agent should then move toward
    `Journey.aim`. A plan is made at the start, after a failure and at a path's end. While
    exploring, the agent first moves on from there in a straight line. At the goal it stays, or
    without `stays` it soon turns to exploring, and has no `doubt` or `caution`. Under `vmap`, only
    the environments that need a plan run the search.
    """
    config = config if stays else dataclasses.replace(config, doubt=0.0, caution=0.0)
    plan_key, roam_key = jax.random.split(key)
    journey = _note_progress(graph, journey, position)
    journey = _note_stop(journey, position, config)
    is_late = journey.waited >= config.patience
    journey, failed_edge = _note_failure(journey, is_late)

    stops = journey.route.kinds != SKIP
    target = jnp.where(stops.any(), journey.route.points[stops.argmax()], goal)
    has_arrived = (journey.path[0] >= 0) & journey.is_at_end
    seeks_goal = ~journey.is_exploring & ~stops.any()
    is_at_goal = has_arrived & seeks_goal & (jnp.linalg.norm(goal - position) < _NEAR_GOAL)
    may_roam = journey.is_exploring | (graph.visits[journey.path[journey.reached]] == 0)
    keeps_roaming = journey.is_roaming & ~is_late

    rules = {  # The first that holds gives the mode.
        Mode.WAIT: journey.at_stop > 0,
        Mode.ROAM: keeps_roaming,
        Mode.HOLD: is_at_goal & (stays | ~is_late),
        Mode.LEAVE_GOAL: is_at_goal,
        Mode.START_ROAMING: has_arrived & may_roam & ~journey.is_roaming,
        Mode.PLAN: journey.is_at_end | is_late,
    }
    mode = jnp.select(list(rules.values()), list(rules), Mode.FOLLOW)

    journey = journey._replace(
        has_reached_goal=journey.has_reached_goal | is_at_goal,
        is_exploring=journey.is_exploring | (mode == Mode.LEAVE_GOAL),
        is_roaming=keeps_roaming | (mode == Mode.START_ROAMING),
    )
    must_plan = (mode == Mode.PLAN) | (mode == Mode.LEAVE_GOAL)
    journey = _plan_if(must_plan, graph, journey, position, target, plan_key, config)
    aim = _aim(mode, graph, journey, position, target, roam_key, config)
    return journey._replace(aim=aim), failed_edge


def _note_progress(graph: CellGraph, journey: Journey, position: jax.Array) -> Journey:
    """Move on to the farthest of the next nodes that the agent has reached, and count steps."""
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


def _note_stop(journey: Journey, position: jax.Array, config: JourneyConfig) -> Journey:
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


def _note_failure(journey: Journey, is_late: jax.Array) -> tuple[Journey, jax.Array]:
    """Bar an edge on which the agent is stuck. Also return its nodes `[2]` if it is to blame."""
    has_failed = is_late & ~journey.is_at_end
    edge = jax.lax.dynamic_slice(journey.path, [journey.reached], [2])
    # A robot that fails again and again has probably fallen, which is not the edge's fault.
    blamed = jnp.where(has_failed & (journey.setbacks < _BLAMED_IN_A_ROW), edge, -1)
    failed = journey._replace(
        setbacks=journey.setbacks + 1, barred=jnp.roll(journey.barred, 1, 0).at[0].set(edge)
    )
    return select(has_failed, failed, journey), blamed


def _plan_if(
    must_plan: jax.Array,
    graph: CellGraph,
    journey: Journey,
    position: jax.Array,
    target: jax.Array,
    key: jax.Array,
    config: JourneyConfig,
) -> Journey:
    """Start on a new path, if one is needed. An empty graph has none."""

    @jax.custom_batching.sequential_vmap  # A batched `cond` would search for every environment.
    def search(needed: jax.Array, graph: CellGraph, journey: Journey, *rest: PyTree) -> jax.Array:
        def planned() -> jax.Array:
            return graph.on_used_rows(lambda x: plan_path(x, journey, *rest, config=config))

        return jax.lax.cond(needed, planned, lambda: journey.path)

    path = search(must_plan & (graph.size > 0), graph, journey, position, target, key)
    planned = journey._replace(
        path=path, reached=jnp.int32(0), waited=jnp.int32(0), nearest=jnp.float32(jnp.inf)
    )
    return select(must_plan, planned, journey)


def _aim(
    mode: jax.Array,
    graph: CellGraph,
    journey: Journey,
    position: jax.Array,
    target: jax.Array,
    key: jax.Array,
    config: JourneyConfig,
) -> jax.Array:
    """Return the point to head for: a stride away, or the target once no waypoint is left."""

    def stride(direction: jax.Array) -> jax.Array:
        return position + config.stride * _unit(direction)

    heading, turn = journey.aim - position, jax.random.normal(key, position.shape)
    ahead = jnp.minimum(journey.reached + config.lookahead, (journey.path >= 0).sum() - 1)
    waypoint = graph.waypoints[journey.path[ahead]]
    return jnp.select(
        [mode == Mode.START_ROAMING, mode == Mode.ROAM, journey.is_at_end],
        [stride(_unit(heading) + _unit(turn)), stride(heading), target],
        stride(waypoint - position),
    )


def _unit(vector: jax.Array) -> jax.Array:
    return vector / (jnp.linalg.norm(vector) + 1e-8)
