"""HIRO's low level, as the walker of a graph of the places where it has been.

The walker first practises on random subgoals. Its speed then fixes the side of a cell, and every
step from there on grows and measures the `CellGraph`. `follow_journey` takes the high level's
place: it plans a path to the task's goal or to a seldom visited cell, and sets each subgoal.
Where the direct way fails, a `RouteBook` finds a detour that works.
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.agents._common.checks import require_size
from jaxrl_hier.agents._hiro.config import HIROExploreConfig
from jaxrl_hier.agents._hiro.graph_picture import draw_graph
from jaxrl_hier.agents._hiro.low_level import LowLevel
from jaxrl_hier.agents._hiro.state import SHARED_PARTS, HIROCarry, HIROPolicyParams, HIROState
from jaxrl_hier.agents._off_policy.goals import diagnose_goal_space
from jaxrl_hier.agents._off_policy.preprocessing import NetworkInputs
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Metrics,
    Part,
    PyTree,
    RunningStats,
    Step,
    key_for,
    merge_time,
    select,
)
from jaxrl_hier.core._axes import any_over_batch
from jaxrl_hier.hierarchy import CoMovement
from jaxrl_hier.planning import CellGraph, Journey, Route, RouteBook, follow_journey

_CELLS_IN_SPREAD, _MOST_UNEQUAL_SIDES = 4.0, 4.0
_PRACTICE_PERIODS, _FAR_REACH = 4, 5
_ROUTES_LAST_LONGER, _CELLS_FROM_GOAL = 3, 3


class MapState(NamedTuple):
    """All that lies above the walker. It is the policy's high level too."""

    graph: CellGraph
    comovement: CoMovement
    speed: RunningStats
    """These are the statistics of each rollout's longest step, in the practice's latter half."""
    spread: RunningStats
    """These are the statistics of the positions and the goals, in that time."""
    ends: RunningStats
    """`[2, D]`: these are the statistics of where episodes start, and of their goals."""
    routes: RouteBook


class ExplorerCarry(NamedTuple):
    journey: Journey
    steps: jax.Array
    practice_point: jax.Array
    route: Route
    """This was the episode's route when it began."""
    is_trial: jax.Array
    """The episode began by heading for the goal, so it tells how good its route is."""


class Walker(LowLevel):
    """A low level that is blind to where it is, so that what it learns holds everywhere."""

    def policy(self, learner: HIROState) -> HIROPolicyParams:
        return super().policy(learner)._replace(high=learner.high)

    def inputs(self, policy: HIROPolicyParams, obs: PyTree, subgoal: jax.Array) -> NetworkInputs:
        inputs = super().inputs(policy, obs, subgoal)
        return inputs._replace(
            state=jnp.where(policy.high.comovement.tells_position(), 0, inputs.state)
        )


class HIROExplore(Agent):
    """A walker under a graph of measured edges, for sparse goals in a space of up to 3 dimensions.

    On a task without a `desired_goal`, it heads for the cell with the best mean reward.
    `Step.extras` adds to HIRO's the nodes of any "failed_edge", the episode's "route", whether it
    "is_trial" of that route and "has_reached_goal", and in a greedy episode the planned "path".
    """

    Config = HIROExploreConfig
    # The graph is experience of one layout, so it is loaded only on request, as the replay is.
    parts: ClassVar = SHARED_PARTS | {
        "replay": Part(("replay", "high"), ("cell_size", "cell_steps"))
    }
    relabels_rewards = True

    def __init__(self, spec: EnvSpec, config: HIROExploreConfig) -> None:
        self.config, self.spec = config, spec
        self.low = Walker(spec, config)
        self.preprocessor, self.schedule = self.low.preprocessor, self.low.updates.loop
        size, space = self.low.goals.size, spec.observation_space
        require(
            size <= 3,
            f"The goal space has {size} dimensions, but a graph of cells allows 3. Set "
            "agent.goal_space to the entries of the state that tell the position, or use hiro.",
        )
        self._given_size = config.cell_size
        if isinstance(config.cell_size, tuple | list):
            self._given_size = config.cell_size[:size]
        require_size("cell_size", self._given_size, size)
        is_goal_task = isinstance(space, spaces.Dict) and "achieved_goal" in space.spaces
        self._has_goal = (
            is_goal_task and config.goal_space is None and self.preprocessor.goal_sizes == (size,)
        )
        has_graph = "replay" in spec.loaded
        self._practice_ends = 0 if has_graph else self.schedule.warmup_steps + config.practice_steps
        self.low.check_conditions(self)
        if self.low.conditions:
            self.observe = self.low.observe

    def init(self, key: jax.Array) -> HIROState:
        size = self.low.goals.size
        high = MapState(
            graph=CellGraph.init(size, capacity=self.config.nodes),
            comovement=CoMovement.init(self.preprocessor.state_size, size),
            speed=RunningStats.init((size,)),
            spread=RunningStats.init((size,)),
            ends=RunningStats.init((2, size)),
            routes=RouteBook.init(size, capacity=self.config.routes),
        )
        return self.low.init(key, key, high)

    def policy(self, learner: HIROState) -> HIROPolicyParams:
        return self.low.policy(learner)

    def init_memory(self) -> HIROCarry:
        size = self.low.goals.size
        journey, zero = Journey.init(size), jnp.zeros((), jnp.int32)
        high = ExplorerCarry(journey, zero, jnp.zeros(size), journey.route, jnp.array(False))
        return self.low.init_memory()._replace(high=high)

    def act(
        self,
        policy: HIROPolicyParams,
        memory: HIROCarry,
        obs: PyTree,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> Decision:
        config, bounds = self.config, policy.subgoal_bounds
        explore_key, journey_key, practice_key, low_key = jax.random.split(key, 4)
        carry = jax.lax.cond(
            any_over_batch(memory.high.steps == 0),
            lambda: select(
                memory.high.steps == 0,
                self._begin(policy.high, explore_key, greedy=greedy),
                memory.high,
            ),
            lambda: memory.high,
        )
        journey, steps, practice_point = carry[:3]
        position, side = self.low.goal_space(policy).position(obs), self.cell_size(policy.high)
        journey, failed_edge = follow_journey(
            policy.high.graph,
            journey,
            position / side,
            self.goal(policy.high, obs) / side,
            journey_key,
            config.journey,
            stays=greedy,
        )

        point = side * journey.aim
        if not greedy:
            # Near points teach it to stop, and far ones to run.
            reach = jnp.where(jax.random.bernoulli(key_for(key, "reach")), 1, _FAR_REACH)
            drawn_point = position + reach * bounds.sample(practice_key)
            is_due = steps % (_PRACTICE_PERIODS * config.period) == 0
            practice_point = jnp.where(is_due, drawn_point, practice_point)
            point = jnp.where(policy.stats.steps < self._practice_ends, practice_point, point)
        subgoal = point - position
        subgoal /= jnp.maximum(jnp.abs(bounds.to_unit(subgoal)).max(), 1)  # It keeps its direction.

        # The subgoal is new at every step, so it also stands in for the carried one.
        carry = carry._replace(journey=journey, steps=steps + 1, practice_point=practice_point)
        memory = HIROCarry(obs, subgoal, memory.segment_step, carry)
        decision = self.low.act(policy, memory, obs, subgoal, low_key, greedy=greedy)
        extras = {"failed_edge": failed_edge, "route": carry.route, "is_trial": carry.is_trial}
        extras["has_reached_goal"] = journey.has_reached_goal
        if greedy:
            extras["path"] = journey.path
        return decision._replace(extras=decision.extras | extras)

    def record(self, learner: HIROState, steps: Step) -> tuple[HIROState, Metrics]:
        flat = merge_time(steps)
        start = flat.extras["position"]
        end = self.low.goal_space(self.policy(learner)).positions(flat.next_obs)
        high = jax.lax.cond(
            learner.stats.steps < self._practice_ends,
            lambda: self._measure(learner.high, learner.stats.steps, flat, start, end),
            lambda: self._extend_graph(learner.high, flat, start, end),
        )
        goals = self.preprocessor.goal(flat.obs)[0] if self._has_goal else 0 * start
        high = high._replace(ends=high.ends.update(jnp.stack([start, goals], 1), flat.first))
        learner, metrics = self.low.record(learner._replace(high=high), steps)
        return learner, metrics | {
            "graph/visited": (high.graph.visits > 0).sum(),
            "graph/best_route": high.routes.chances.max(),
            "graph/full": high.graph.size / self.config.nodes,
            "graph/cell_size": self.cell_size(high).max(),
            "graph/failures": (flat.extras["failed_edge"][:, 0] >= 0).mean(),
        }

    def update(self, learner: HIROState, steps: Step, key: jax.Array) -> tuple[HIROState, Metrics]:
        return self.low.update(learner, key)

    def cell_size(self, high: MapState) -> jax.Array:
        """Return the sides `[D]` of a cell, as they were set or measured.

        A measured side is `cell_steps` long steps, but at most a quarter of the spread of
        positions and goals. Sides are equal, unless one dimension moves far less than another.
        """
        if self._given_size is not None:
            return jnp.full(self.low.goals.size, jnp.asarray(self._given_size), jnp.float32)
        speed = high.speed.mean
        side = jnp.minimum(
            self.config.cell_steps * speed.max(),
            jnp.linalg.norm(high.spread.std) / _CELLS_IN_SPREAD,
        )
        sides = side * jnp.minimum(_MOST_UNEQUAL_SIDES * speed / speed.max(), 1)
        return jnp.where(sides > 0, sides, 1)

    def goal(self, high: MapState, obs: PyTree) -> jax.Array:
        """Return the task's goal `[D]`, or else the waypoint of the cell that pays best."""
        if self._has_goal:
            return self.preprocessor.goal(obs)[0]
        best = jnp.where(high.graph.visits > 0, high.graph.rewards, -jnp.inf).argmax()
        return self.cell_size(high) * high.graph.waypoints[best]

    def pictures(self, policy: HIROPolicyParams, episode: Step) -> dict[str, np.ndarray]:
        """Draw the cells and the failed edges, with an episode's first plan and the way it took."""
        graph, side = jax.device_get((policy.high.graph, self.cell_size(policy.high)))
        return {
            "graph": draw_graph(graph, side, episode.extras["path"][0], episode.extras["position"])
        }

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        is_full = row.get("graph/full", 0) >= 1
        return diagnose_goal_space(row) + is_full * [
            "The graph is full, so no new place can join it. Raise agent.nodes or agent.cell_size."
        ]

    def replay_arrays(self, learner: HIROState) -> dict[str, PyTree]:
        """Return the stored transitions and "segments" as NumPy arrays, oldest first."""
        return learner.replay.arrays()

    def replay_steps(self, learner: HIROState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return learner.replay.episodes(self.spec)

    def _begin(self, high: MapState, key: jax.Array, *, greedy: bool) -> ExplorerCarry:
        """Decide whether an episode explores, and by which route it goes if it does not."""
        carry, (explore_key, route_key) = self.init_memory().high, jax.random.split(key)
        explores = jax.random.bernoulli(explore_key, self.config.explore_fraction) & (not greedy)
        route = high.routes.best() if greedy else high.routes.draw(high.graph, route_key)
        # A route is of use only between one start and one goal.
        has_routes = (high.ends.std < self.cell_size(high)).all() & (high.graph.size > 0)
        route = select(has_routes & (self.config.routes > 1), route, carry.route)
        journey = carry.journey._replace(is_exploring=explores, route=route)
        return carry._replace(journey=journey, route=route, is_trial=~explores)

    def _measure(
        self, high: MapState, seen: jax.Array, steps: Step, start: jax.Array, end: jax.Array
    ) -> MapState:
        """Find the position's entries in the warm-up, and the sizes at the end of the practice."""
        change = self.preprocessor.state(steps.next_obs) - self.preprocessor.state(steps.obs)
        comovement = high.comovement.update(change, end - start)
        is_first = seen < self.schedule.warmup_steps
        is_last = jnp.full(
            len(end), seen + len(end) >= self._practice_ends - self.config.practice_steps // 2
        )
        spread = high.spread.update(end, is_last)
        if self._has_goal:
            spread = spread.update(self.preprocessor.goal(steps.obs)[0], is_last)
        return high._replace(
            comovement=select(is_first, comovement, high.comovement),
            speed=high.speed.update(jnp.abs(end - start).max(0), is_last[0]),
            spread=spread,
        )

    def _extend_graph(
        self, high: MapState, steps: Step, start: jax.Array, end: jax.Array
    ) -> MapState:
        side = self.cell_size(high)
        decay = 0.5 ** (len(end) / self.config.half_life_steps)
        graph = high.graph.forget(decay).visit(start / side, end / side, steps.reward)

        def count(routes: RouteBook, step: PyTree) -> tuple[RouteBook, None]:
            ends_trial, route, has_arrived = step
            return select(ends_trial, routes.record(route, has_arrived), routes), None

        extras, routes = steps.extras, high.routes.forget(decay ** (1 / _ROUTES_LAST_LONGER))
        # A task that ends at its goal may do so before the path's last cell.
        gap = jnp.linalg.norm(
            (jax.vmap(lambda obs: self.goal(high, obs))(steps.obs) - end) / side, axis=-1
        )
        has_won = steps.terminated & ((steps.info["success"] > 0) | (gap < _CELLS_FROM_GOAL))
        has_arrived = extras["has_reached_goal"] | has_won
        trials = steps.done & extras["is_trial"], extras["route"], has_arrived
        routes = jax.lax.cond(
            trials[0].any(), lambda: jax.lax.scan(count, routes, trials)[0], lambda: routes
        )
        return high._replace(graph=graph.fail(*extras["failed_edge"].T), routes=routes)
