"""A graph search over HIRO's low level, on a graph of the places where the agent has been.

The low level first practises on random subgoals. Its speed then fixes the side of a cell, and every
step from there on grows and measures the `CellGraph`. `follow_journey` takes the high level's
place: it plans a path to the task's goal or to a seldom visited cell, and sets each subgoal. Where
the direct route fails, a `RouteBook` finds a detour that works.
"""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Checked, Fraction, Positive, Size, Steps, StepsOrZero
from jaxrl_hier.agents._hiro.level import OffPolicyConfig
from jaxrl_hier.agents._hiro.low_level import LowLevel, LowLevelConfig, segment_pace
from jaxrl_hier.agents._hiro.low_level_view import LowLevelView
from jaxrl_hier.agents._hiro.state import SHARED_PARTS, HIROMemory, HIROPolicy, HIROState
from jaxrl_hier.agents._parts.checks import Unused, require_size, unused
from jaxrl_hier.agents._parts.goals import diagnose_goal_space
from jaxrl_hier.agents._parts.hooks import observe_by
from jaxrl_hier.agents._parts.pace import PaceConfig
from jaxrl_hier.agents._parts.preprocessing import PreprocessingConfig, Preprocessor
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
from jaxrl_hier.planning import CellGraph, Journey, JourneyConfig, Route, RouteBook, follow_journey

_CELLS_IN_SPREAD, _MOST_UNEQUAL_SIDES = 4.0, 4.0
"""A measured side is at most the spread over the first, and is cut for far slower dimensions."""
_PRACTICE_PERIODS, _FAR_REACH = 4, 5
"""A practice point lasts so many periods, and a far one lies within so many subgoal ranges."""
_ROUTES_LAST_LONGER, _CELLS_FROM_GOAL = 3, 3
"""Routes are remembered this much longer than edges, and an ending this near counts as arrival."""
_TASK_DISCOUNT = 0.98
"""This discount for each segment tells the low level whether an episode's end is a failure."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentsConfig(Checked):
    """Settings of the stored segments."""

    capacity: Steps = 20_000
    """The replay buffer holds this many segments."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROExploreConfig(LowLevelConfig, PreprocessingConfig, PaceConfig):
    """Settings of the graph search over HIRO's low level, with the defaults of `hiro-explore`."""

    low: OffPolicyConfig = dataclasses.replace(
        LowLevelConfig.low, discount=0.95, tau=0.02, actor_lr=1e-3, updates_per_step=0.2
    )
    """The low-level policy acts toward a subgoal, and does not observe its own position."""
    high: SegmentsConfig = SegmentsConfig()
    """No high level learns, but segments are kept for the low level's hindsight."""
    journey: JourneyConfig = JourneyConfig()
    """These settings say how targets are chosen and paths followed."""
    warmup_steps: StepsOrZero = 2_000
    """So many decisions, and at least a segment in each environment, precede the first update."""
    practice_steps: StepsOrZero = 10_000
    """After the warm-up, the low level follows random subgoals for this many steps."""
    cell_size: Positive | tuple[Positive, ...] | None = None
    """A cell has this side in each dimension. A quarter to a half of the narrowest corridor is
    good. Sides beyond the goal space's dimensions are ignored. None measures it in the practice."""
    cell_steps: Positive = 10.0
    """A measured cell is as wide as this many of the low level's longest steps."""
    nodes: Size = 2_048
    """The graph has room for this many cells, visited ones and their neighbours."""
    routes: Size = 16
    """If the start and the goal never change, this many routes to the goal are kept and compared.
    With 1, the agent always takes the direct route."""
    half_life_steps: Steps = 100_000
    """The edges' successes and failures are halved in this many steps."""
    explore_fraction: Fraction = 0.5
    """This fraction of the training episodes explore from the start. The others do so once they
    have reached the goal."""
    low_relabel: Fraction = 0.5
    hindsight: Fraction = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.goal_space != "learned", "the graph needs a goal_space that is not learned")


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


class ExplorerMemory(NamedTuple):
    journey: Journey
    steps: jax.Array
    practice_point: jax.Array
    route: Route
    """This was the episode's route when it began."""
    is_trial: jax.Array
    """The episode began by heading for the goal, so it tells how good its route is."""


State: TypeAlias = HIROState[MapState]
Policy: TypeAlias = HIROPolicy[MapState]
Memory: TypeAlias = HIROMemory[ExplorerMemory]


class HIROExplore(Agent):
    """A graph search over HIRO's low-level policy, for sparse goals in up to 3 dimensions.

    No high-level policy is learned. The subgoals follow shortest paths through a graph of the
    visited cells, whose edges are weighted by how often the low-level policy crosses them. On a
    task without a `desired_goal`, the agent heads for the cell with the best mean reward.

    `Step.extras` adds to HIRO's the nodes of any "failed_edge", the episode's "route", whether it
    "is_trial" of that route and "has_reached_goal", and in a greedy episode the planned "path".
    """

    Config = HIROExploreConfig
    # The graph is experience of one layout, so it is loaded only on request, as the replay is.
    parts: ClassVar = SHARED_PARTS | {
        "replay": Part(("replay", "high", "low.comovement"), ("cell_size", "cell_steps"))
    }
    relabels_rewards = True

    def __init__(self, spec: EnvSpec, config: HIROExploreConfig) -> None:
        self.config, self.spec, pace = config, spec, segment_pace(config, spec, config.period)
        self.preprocessor = Preprocessor(config, spec)
        self.low_level = LowLevel(
            config, spec, self.preprocessor, pace, task_discount=_TASK_DISCOUNT, blind=True
        )
        self.low = LowLevelView(self.low_level, spec)  # Users look inside a run through this.
        self.schedule = pace.schedule
        self._size = size = self.low_level.goals.size
        require(
            size <= 3,
            f"The goal space has {size} dimensions, but a graph of cells allows 3. Set "
            "agent.goal_space to the entries of the state that tell the position, or use hiro.",
        )
        self._given_size = config.cell_size
        if isinstance(config.cell_size, tuple | list):
            self._given_size = config.cell_size[:size]
        require_size("cell_size", self._given_size, size)
        space = spec.observation_space
        is_goal_task = isinstance(space, spaces.Dict) and "achieved_goal" in space.spaces
        self._has_goal = (
            is_goal_task and config.goal_space is None and self.preprocessor.goal_sizes == (size,)
        )
        has_graph = "replay" in spec.loaded
        self._practice_ends = 0 if has_graph else self.schedule.warmup_steps + config.practice_steps
        self.replay = self.low_level.make_replay(config.high.capacity)
        observe_by(self, self._observe_conditions, self.low_level.conditions)

    def init(self, key: jax.Array) -> State:
        size = self._size
        high = MapState(
            graph=CellGraph.init(size, capacity=self.config.nodes),
            speed=RunningStats.init((size,)),
            spread=RunningStats.init((size,)),
            ends=RunningStats.init((2, size)),
            routes=RouteBook.init(size, capacity=self.config.routes),
        )
        low = self.low_level.init(key, key)
        return HIROState(low, high, self.preprocessor.init_stats(), self.replay.init())

    def policy(self, learner: State) -> Policy:
        return HIROPolicy(self.low_level.policy(learner.low, learner.stats), learner.high)

    def init_memory(self) -> Memory:
        size = self._size
        journey, zero = Journey.init(size), jnp.zeros((), jnp.int32)
        high = ExplorerMemory(journey, zero, jnp.zeros(size), journey.route, jnp.array(False))
        return HIROMemory(self.low_level.init_memory(), high)

    def act(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        config, bounds = self.config, policy.low.subgoal_bounds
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
        journey, steps, practice_point = carry.journey, carry.steps, carry.practice_point
        position = self.low_level.goal_space(policy.low).position(obs)
        side = self.cell_size(policy.high)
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
            point = jnp.where(policy.low.stats.steps < self._practice_ends, practice_point, point)
        subgoal = point - position
        subgoal /= jnp.maximum(jnp.abs(bounds.to_unit(subgoal)).max(), 1)  # It keeps its direction.

        # The subgoal is new at every step, so it also stands in for the carried one.
        carry = carry._replace(journey=journey, steps=steps + 1, practice_point=practice_point)
        low = memory.low._replace(obs=obs, subgoal=subgoal)
        action, low, extras = self.low_level.act(
            policy.low, low, obs, subgoal, low_key, greedy=greedy
        )
        extras |= {"failed_edge": failed_edge, "route": carry.route, "is_trial": carry.is_trial}
        extras["has_reached_goal"] = journey.has_reached_goal
        if greedy:
            extras["path"] = journey.path
        return Decision(action, HIROMemory(low, carry), extras)

    def record(self, learner: State, steps: Step) -> tuple[State, Metrics]:
        flat = merge_time(steps)
        start = flat.extras["position"]
        end = self.low_level.goal_space(self.policy(learner).low).positions(flat.next_obs)
        high = jax.lax.cond(
            learner.stats.steps < self._practice_ends,
            lambda: self._measure(learner.high, learner.stats.steps, flat, start, end),
            lambda: self._extend_graph(learner.high, flat, start, end),
        )
        goals = self.preprocessor.goal(flat.obs)[0] if self._has_goal else 0 * start
        high = high._replace(ends=high.ends.update(jnp.stack([start, goals], 1), flat.first))
        low, metrics = self.low_level.record(learner.low, learner.stats, steps)
        replay = self.replay.record(learner.replay, steps, learner.stats.steps)
        stats = self.preprocessor.update_stats(learner.stats, steps)
        return HIROState(low, high, stats, replay), metrics | {
            "graph/visited": (high.graph.visits > 0).sum(),
            "graph/best_route": high.routes.chances.max(),
            "graph/full": high.graph.size / self.config.nodes,
            "graph/cell_size": self.cell_size(high).max(),
            "graph/failures": (flat.extras["failed_edge"][:, 0] >= 0).mean(),
        }

    def update(self, learner: State, steps: Step, key: jax.Array) -> tuple[State, Metrics]:
        low, metrics = self.low_level.update(learner.low, learner.stats, learner.replay, key, key)
        return learner._replace(low=low), metrics

    def cell_size(self, high: MapState) -> jax.Array:
        """Return the sides `[D]` of a cell, as they were set or measured.

        A measured side is `cell_steps` long steps, but at most a quarter of the spread of
        positions and goals. Sides are equal, unless one dimension moves far less than another.
        """
        if self._given_size is not None:
            return jnp.full(self._size, jnp.asarray(self._given_size), jnp.float32)
        speed = high.speed.mean
        side = jnp.minimum(
            self.config.cell_steps * speed.max(),
            jnp.linalg.norm(high.spread.std) / _CELLS_IN_SPREAD,
        )
        sides = side * jnp.minimum(_MOST_UNEQUAL_SIDES * speed / speed.max(), 1)
        return jnp.where(sides > 0, sides, 1)

    def goal(self, high: MapState, obs: PyTree) -> jax.Array:
        """Return the task's goal `[D]`, or else the waypoint of the cell with the best reward."""
        if self._has_goal:
            return self.preprocessor.goal(obs)[0]
        best = jnp.where(high.graph.visits > 0, high.graph.rewards, -jnp.inf).argmax()
        return self.cell_size(high) * high.graph.waypoints[best]

    def pictures(self, policy: Policy, episode: Step) -> dict[str, np.ndarray]:
        """Draw the cells and the failed edges, with an episode's first plan and the path taken."""
        from jaxrl_hier.agents._plots.hierarchies import draw_graph

        graph, side = jax.device_get((policy.high.graph, self.cell_size(policy.high)))
        return {
            "graph": draw_graph(graph, side, episode.extras["path"][0], episode.extras["position"])
        }

    def unused_settings(self) -> Unused:
        is_measured = self.config.cell_size is None
        return {
            **self.preprocessor.unused(),
            **self.low_level.unused(),
            **self.low_level.goals.unused(),
            **unused("cell_steps", unless=is_measured, needs="cell_size set to null"),
        }

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        is_full = row.get("graph/full", 0) >= 1
        return diagnose_goal_space(row) + is_full * [
            "The graph is full, so no new place can join it. Raise agent.nodes or agent.cell_size."
        ]

    def replay_arrays(self, learner: State) -> dict[str, PyTree]:
        """Return the stored transitions and "segments" as NumPy arrays, oldest first."""
        return self.replay.arrays(learner.replay)

    def replay_steps(self, learner: State) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.replay.episodes(learner.replay)

    def _observe_conditions(self, memory: Memory, step: Step) -> tuple[Memory, jax.Array]:
        low, reset = self.low_level.observe(memory.low, step)
        return memory._replace(low=low), reset

    def _begin(self, high: MapState, key: jax.Array, *, greedy: bool) -> ExplorerMemory:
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
        """Measure the speed and the spread, in the latter half of the practice."""
        is_last = jnp.full(
            len(end), seen + len(end) >= self._practice_ends - self.config.practice_steps // 2
        )
        spread = high.spread.update(end, is_last)
        if self._has_goal:
            spread = spread.update(self.preprocessor.goal(steps.obs)[0], is_last)
        speed = high.speed.update(jnp.abs(end - start).max(0), is_last[0])
        return high._replace(speed=speed, spread=spread)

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
