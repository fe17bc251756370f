"""The map of `hiro-explore`: its cells' size, its graph and its goals, from rollouts or a log."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Checked, Positive, Size, Steps
from jaxrl_hier.agents._hiro.logged import LoggedSteps
from jaxrl_hier.agents._parts.checks import require_size
from jaxrl_hier.agents._parts.preprocessing import Preprocessor
from jaxrl_hier.core import PyTree, RunningStats, Step, index, select
from jaxrl_hier.hierarchy import GoalMap
from jaxrl_hier.planning import CellGraph, RouteBook, divided_cells

_CELLS_IN_SPREAD, _MOST_UNEQUAL_SIDES = 4.0, 4.0
"""A measured side is at most the spread over the first, and is cut for far slower dimensions."""
_ROUTES_LAST_LONGER, _CELLS_FROM_GOAL = 3, 3
"""Routes are remembered this much longer than edges, and an ending this near counts as arrival."""
_STEPS_BETWEEN_DECAYS = 2_000
_STEPS_OF_A_SURE_WALL = 500
"""A cell that so many logged steps show to be divided is avoided as a fatal one is."""
_ROWS_AT_ONCE, _LONGEST_IN_MEDIANS = 1_000, 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class MapConfig(Checked):
    """Settings of the graph."""

    cell_size: Positive | tuple[Positive, ...] | None = None
    """A cell has this side in each dimension. A quarter to a half of the narrowest corridor is
    good. Sides beyond the goal space's dimensions are ignored. None measures it in the practice."""
    cell_steps: Positive = 10.0
    """A measured cell is as wide as this many of the low level's longest steps, or of a log's
    median ones."""
    nodes: Size = 2_048
    """The graph has room for this many cells, visited ones and their neighbours."""
    routes: Size = 16
    """If the start and the goal never change, this many routes to the goal are kept and compared.
    With 1, the agent always takes the direct route."""
    half_life_steps: Steps = 100_000
    """The edges' successes and failures are halved in this many steps."""


class MapState(NamedTuple):
    """All that lies above the low level. It is the policy's high level too."""

    graph: CellGraph
    speed: RunningStats
    """These are the statistics of each rollout's longest step, in the practice's latter half."""
    spread: RunningStats
    """These are the statistics of the positions and the goals, in that time."""
    ends: RunningStats
    """`[2, D]`: these are the statistics of where episodes start, and of their goals."""
    routes: RouteBook
    best: jax.Array
    """This node has the best mean reward."""
    at_goal: RunningStats
    """These are the statistics of the rewards at the goal. A step that ends the task has 0."""
    goals: GoalMap | None
    """This locates a task's goals that are no points of the goal space."""


class Mapper:
    """Measures a goal space of some `size`, which may be the task's own `achieved_goal`."""

    def __init__(
        self, config: MapConfig, preprocessor: Preprocessor, size: int, *, is_tasks_own: bool
    ) -> None:
        require(
            size <= 3,
            f"The goal space has {size} dimensions, but a graph of cells allows 3. Set "
            "agent.goal_space to the entries of the state that tell the position, or to learned.",
        )
        self._config, self._preprocessor, self.size = config, preprocessor, size
        self._given_size = config.cell_size
        if isinstance(config.cell_size, tuple | list):
            self._given_size = config.cell_size[:size]
        require_size("cell_size", self._given_size, size)
        space = preprocessor.space
        is_goal_task = isinstance(space, spaces.Dict) and "achieved_goal" in space.spaces
        self._has_goal = is_goal_task and is_tasks_own and preprocessor.goal_sizes == (size,)

    def init(self) -> MapState:
        size, goal_size = self.size, sum(self._preprocessor.goal_sizes)
        return MapState(
            graph=CellGraph.init(size, capacity=self._config.nodes),
            speed=RunningStats.init((size,)),
            spread=RunningStats.init((size,)),
            ends=RunningStats.init((2, size)),
            routes=RouteBook.init(size, capacity=self._config.routes),
            best=jnp.int32(0),
            at_goal=RunningStats.init(),
            goals=GoalMap.init(goal_size, size) if goal_size and not self._has_goal else None,
        )

    def cell_size(self, high: MapState) -> jax.Array:
        """Return the sides `[D]` of a cell, as they were set or measured.

        A measured side is `cell_steps` long steps, but at most a quarter of the spread of
        positions and goals. Sides are equal, unless one dimension moves far less than another.
        """
        if self._given_size is not None:
            return jnp.full(self.size, jnp.asarray(self._given_size), jnp.float32)
        speed = high.speed.mean
        side = jnp.minimum(
            self._config.cell_steps * speed.max(),
            jnp.linalg.norm(high.spread.std) / _CELLS_IN_SPREAD,
        )
        sides = side * jnp.minimum(_MOST_UNEQUAL_SIDES * speed / speed.max(), 1)
        return jnp.where(sides > 0, sides, 1)

    def goal(self, high: MapState, obs: PyTree) -> jax.Array:
        """Return the task's goal `[D]`, or where it has been reached, or else the best cell."""
        if self._has_goal:
            return self._preprocessor.goal(obs)[0]
        best = self.cell_size(high) * high.graph.waypoints[high.best]
        if high.goals is None:
            return best
        return jnp.where(high.goals.successes > 0, high.goals.position(self._task_goal(obs)), best)

    def measure(
        self, high: MapState, steps: Step, start: jax.Array, end: jax.Array, is_due: jax.Array
    ) -> MapState:
        """Measure the speed and the spread in `steps [B]`, from `start` to `end [B, D]`."""
        counts = jnp.full(len(end), is_due)
        spread = high.spread.update(end, counts)
        if self._has_goal:
            spread = spread.update(self._preprocessor.goal(steps.obs)[0], counts)
        speed = high.speed.update(jnp.abs(end - start).max(0), is_due)
        goals = self._preprocessor.goal(steps.obs)[0] if self._has_goal else 0 * start
        ends = high.ends.update(jnp.stack([start, goals], 1), steps.first)
        return high._replace(speed=speed, spread=spread, ends=ends)

    def extend(
        self,
        high: MapState,
        steps: Step,
        start: jax.Array,
        end: jax.Array,
        seen: jax.Array,
        is_due: jax.Array,
    ) -> MapState:
        """Take a rollout's `steps [B]` into the graph and the routes. So many were `seen`."""
        count, half_life = len(end), self._config.half_life_steps
        rollouts = -(-_STEPS_BETWEEN_DECAYS // count)
        # Unlike a cond, a loop that runs at most once leaves the graph in place.
        graph = jax.lax.fori_loop(
            0,
            jnp.int32(seen // count % rollouts == 0),
            lambda _, graph: graph.forget(0.5 ** (rollouts * count / half_life)),
            high.graph,
        )
        graph = graph.fail(*steps.extras["failed_edge"].T)
        high, has_won = self._visited(high._replace(graph=graph), steps, start, end, is_due)

        def count_trial(routes: RouteBook, step: PyTree) -> tuple[RouteBook, None]:
            ends_trial, route, has_arrived = step
            return select(ends_trial, routes.record(route, has_arrived), routes), None

        extras = steps.extras
        routes = high.routes.forget(0.5 ** (count / half_life / _ROUTES_LAST_LONGER))
        has_arrived = extras["has_reached_goal"] | has_won
        trials = steps.done & extras["is_trial"] & is_due, extras["route"], has_arrived
        routes = jax.lax.cond(
            trials[0].any(), lambda: jax.lax.scan(count_trial, routes, trials)[0], lambda: routes
        )
        return high._replace(routes=routes)

    def from_log(
        self, high: MapState, log: LoggedSteps, start: jax.Array, end: jax.Array
    ) -> MapState:
        """Take in a whole log, whose steps lead from `start` to `end [N, D]`."""
        high = select(high.graph.size > 0, high, self._measured_on_log(high, start, end))
        steps, count = log.steps, len(end)
        # Many logs mark the time limit as a termination.
        lengths = jnp.where(steps.first, log.remaining, 0)
        beginnings = jax.lax.cummax(jnp.where(steps.first, jnp.arange(count), 0))
        is_at_limit = lengths[beginnings] == lengths.max()
        steps = steps._replace(terminated=steps.terminated & ~is_at_limit)

        def add(high: MapState, rows: jax.Array) -> tuple[MapState, None]:
            return self._visited(high, index(steps, rows), start[rows], end[rows], rows < count)[
                0
            ], None

        rows = jnp.arange(-(-count // _ROWS_AT_ONCE) * _ROWS_AT_ONCE).reshape(-1, _ROWS_AT_ONCE)
        high, _ = jax.lax.scan(add, high, rows)
        evidence = divided_cells(high.graph, start / self.cell_size(high), steps.first)
        hazards = jnp.maximum(high.graph.hazards, jnp.minimum(evidence / _STEPS_OF_A_SURE_WALL, 1))
        return high._replace(graph=high.graph._replace(hazards=hazards))

    def _measured_on_log(self, high: MapState, start: jax.Array, end: jax.Array) -> MapState:
        """Take as the speed the median by distance, which neither rests nor rare jumps move."""
        moves = jnp.abs(end - start)
        lengths = jnp.linalg.norm(moves, axis=1)
        ordered = jnp.sort(lengths)
        median = ordered[jnp.searchsorted(jnp.cumsum(ordered), ordered.sum() / 2)]
        shares = moves.sum(0, where=lengths[:, None] <= _LONGEST_IN_MEDIANS * median)
        speed = median * shares / shares.max()
        return high._replace(speed=high.speed.update(speed), spread=high.spread.update(end))

    def _visited(
        self, high: MapState, steps: Step, start: jax.Array, end: jax.Array, mask: jax.Array
    ) -> tuple[MapState, jax.Array]:
        """Count steps `[B]` in their cells. Also flag those that end the task at its goal."""
        side, success = self.cell_size(high), steps.info.get("success", jnp.nan)
        goals = jax.vmap(lambda obs: self.goal(high, obs))(steps.obs)
        # A log with no goals has its own positions in their place.
        gap = jnp.where(
            (goals == start).all(-1), jnp.inf, jnp.linalg.norm((goals - end) / side, axis=-1)
        )
        is_near = jnp.where(jnp.isnan(success), gap < 0.5, success > 0)
        # A task that ends at its goal may do so before the path's last cell.
        has_arrived = gap < _CELLS_FROM_GOAL if self._has_goal else steps.reward > 0
        has_won = steps.terminated & jnp.where(jnp.isnan(success), has_arrived, success > 0)
        is_at_goal = mask & (is_near | has_won)

        # Where goals move, their rewards would blur what each place itself costs.
        reward = jnp.where(is_at_goal & self._has_goal, jnp.nan, steps.reward)
        is_fatal = steps.terminated & ~has_won
        graph = high.graph.visit(start / side, end / side, reward, is_fatal, mask=mask)
        at_goal = high.at_goal.update(steps.reward * ~steps.terminated, is_at_goal)
        high = high._replace(graph=graph._replace(goal_reward=at_goal.mean), at_goal=at_goal)
        if not self._has_goal:
            best = jnp.where(graph.visits > 0, graph.rewards, -jnp.inf).argmax()
            high = high._replace(best=jnp.int32(best))
        if high.goals is not None:
            task_goals = jax.vmap(self._task_goal)(steps.obs)
            has_succeeded = jnp.broadcast_to(mask & (success > 0), gap.shape)
            high = high._replace(goals=high.goals.update(task_goals, end, has_succeeded))
        return high, has_won

    def _task_goal(self, obs: PyTree) -> jax.Array:
        return jnp.concatenate(self._preprocessor.goal(obs))
