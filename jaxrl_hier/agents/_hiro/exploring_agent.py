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

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Checked, Fraction, NonNegative, Steps, StepsOrZero
from jaxrl_hier.actor_critic import gaussian_noise
from jaxrl_hier.agents._hiro.level import OffPolicyConfig
from jaxrl_hier.agents._hiro.logged import LoggedSteps
from jaxrl_hier.agents._hiro.low_level import LowLevel, LowLevelConfig, segment_pace
from jaxrl_hier.agents._hiro.low_level_view import LowLevelView
from jaxrl_hier.agents._hiro.mapping import MapConfig, Mapper, MapState
from jaxrl_hier.agents._hiro.representation import Representation, RepresentationConfig
from jaxrl_hier.agents._hiro.state import SHARED_PARTS, HIROMemory, HIROPolicy, HIROState
from jaxrl_hier.agents._parts.checks import Unused, unused, within
from jaxrl_hier.agents._parts.goals import diagnose_goal_space
from jaxrl_hier.agents._parts.hooks import observe_by
from jaxrl_hier.agents._parts.pace import PaceConfig
from jaxrl_hier.agents._parts.preprocessing import NormStats, PreprocessingConfig, Preprocessor
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Fitting,
    Metrics,
    Part,
    PyTree,
    Step,
    key_for,
    merge_time,
    select,
)
from jaxrl_hier.core._axes import any_over_batch
from jaxrl_hier.planning import Journey, JourneyConfig, Route, follow_journey

_PRACTICE_PERIODS, _FAR_REACH = 4, 5
"""A practice point lasts so many periods, and a far one lies within so many subgoal ranges."""
_TASK_DISCOUNT = 0.98
"""This discount for each segment tells the low level whether an episode's end is a failure."""
_GRAPH = Part(("high", "low.comovement"), ("cell_size", "cell_steps"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentsConfig(Checked):
    """Settings of the stored segments."""

    capacity: Steps = 20_000
    """The replay buffer holds this many segments."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROExploreConfig(MapConfig, LowLevelConfig, PreprocessingConfig, PaceConfig):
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
    representation: RepresentationConfig = RepresentationConfig(
        hidden=(32, 32), action_hidden=(64, 64), lr=1e-3, bank=512, updates_per_step=0.1
    )
    """This goal space is learned if `goal_space` is `learned`, as in `hiro-repr`."""
    representation_steps: StepsOrZero = 30_000
    """A learned goal space trains for this many further steps of practice, which come first. Then
    it stands still, with the state's statistics, or else the graph's cells would go stale."""
    data_fraction: Fraction = 0.5
    """With `--data`, this fraction of each batch comes from the dataset."""
    explore_fraction: Fraction = 0.5
    """This fraction of the training episodes explore from the start. The others do so once they
    have reached the goal."""
    stuck_noise: NonNegative = 0.0
    """A greedy agent that has run out of patience adds noise of this standard deviation, in
    half-widths of the action box, until it makes progress. A cloned gait can fail to start."""
    low_relabel: Fraction = 0.5
    hindsight: Fraction = 0.3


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
        "graph": _GRAPH,
        "replay": _GRAPH.plus("replay"),
    }
    relabels_rewards = True

    def __init__(self, spec: EnvSpec, config: HIROExploreConfig) -> None:
        self.config, self.spec, pace = config, spec, segment_pace(config, spec, config.period)
        self.preprocessor, learned = Preprocessor(config, spec), None
        if config.goal_space == "learned":
            learned = Representation(config.representation, self.preprocessor, pace, config.period)
        self.low_level = LowLevel(
            config,
            spec,
            self.preprocessor,
            pace,
            task_discount=_TASK_DISCOUNT,
            representation=learned,
            blind=not learned,
        )
        self.low = LowLevelView(self.low_level, spec)  # Users look inside a run through this.
        self.schedule, self._size = pace.schedule, self.low_level.goals.size
        self.mapper = Mapper(
            config, self.preprocessor, self._size, is_tasks_own=config.goal_space is None
        )
        self._trains_space = bool(learned) and not config.representation.frozen
        self._space_ends = self.schedule.warmup_steps
        self._space_ends += config.representation_steps * self._trains_space
        self._practice_ends = self._space_ends + config.practice_steps
        self.replay = self.low_level.make_replay(config.high.capacity)
        observe_by(self, self._observe_conditions, self.low_level.conditions)

    def init(self, key: jax.Array) -> State:
        low = self.low_level.init(key, key_for(key, "goal space"))
        return HIROState(
            low, self.mapper.init(), self.preprocessor.init_stats(), self.replay.init()
        )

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
            point = jnp.where(self._practises(policy.high, policy.low.stats), practice_point, point)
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
        if greedy and config.stuck_noise:
            is_late = (journey.waited >= config.journey.patience) | (journey.setbacks > 0)
            is_stuck = is_late & (jnp.linalg.norm(journey.aim - position / side) > 0.5)
            actions, std = self.preprocessor.actions, config.stuck_noise * is_stuck
            noisy = gaussian_noise(practice_key, actions.flat(action), actions.bounds, std=std)
            action = actions.shaped(noisy)
        if greedy:
            extras["path"] = journey.path
        return Decision(action, HIROMemory(low, carry), extras)

    def record(self, learner: State, steps: Step) -> tuple[State, Metrics]:
        flat = merge_time(steps)
        start = flat.extras["position"]
        end = self.low_level.goal_space(self.policy(learner).low).positions(flat.next_obs)
        seen, is_practice = learner.stats.steps, self._practises(learner.high, learner.stats)
        is_late = seen + len(end) >= self._practice_ends - self.config.practice_steps // 2
        high = self.mapper.measure(learner.high, flat, start, end, is_practice & is_late)
        high = self.mapper.extend(high, flat, start, end, seen, ~is_practice)
        low, metrics = self.low_level.record(learner.low, learner.stats, steps)
        replay = self.replay.record(learner.replay, steps, learner.stats.steps)
        stats = self.preprocessor.update_stats(learner.stats, steps)
        if self.low_level.representation:
            state = select(self._space_may_move(learner), stats.state, learner.stats.state)
            stats = stats._replace(state=state)
        return HIROState(low, high, stats, replay), metrics | {
            "graph/visited": (high.graph.visits > 0).sum(),
            "graph/best_route": high.routes.chances.max(),
            "graph/cell_size": self.cell_size(high).max(),
            "graph/failures": (flat.extras["failed_edge"][:, 0] >= 0).mean(),
        }

    def update(
        self, learner: State, steps: Step, key: jax.Array, data: LoggedSteps | None = None
    ) -> tuple[State, Metrics]:
        low, metrics = self.low_level.update(
            learner.low,
            learner.stats,
            learner.replay,
            key,
            key_for(key, "goal space"),
            space_learns=self._space_may_move(learner),
            data=data and (data, self.config.data_fraction),
            longest_step=jnp.where(
                learner.high.graph.size, 2 * self.cell_size(learner.high), jnp.inf
            ),
        )
        metrics["graph/full"] = learner.high.graph.size / self.config.nodes
        return learner._replace(low=low), metrics

    def cell_size(self, high: MapState) -> jax.Array:
        """Return the sides `[D]` of a cell, as they were set or measured."""
        return self.mapper.cell_size(high)

    def goal(self, high: MapState, obs: PyTree) -> jax.Array:
        """Return the task's goal `[D]`, or where it has been reached, or else the best cell."""
        return self.mapper.goal(high, obs)

    @classmethod
    def fitting(cls, config: HIROExploreConfig) -> Fitting:
        """Map the whole log in small cells, and learn the low level from its hindsight."""
        sizes = {"cell_size": None, "cell_steps": 5.0, "nodes": 32_768, "subgoal_range": None}
        sizes |= {"period": 20, "journey.stride": 2.0, "journey.lookahead": 2}
        own = {"data_fraction": 1.0, "hindsight": 0.7, "low_relabel": 0.1, "warmup_steps": 0}
        own |= {"low.cloning_weight": 0.4, "low.updates_per_step": 1.0, "update_every": 250}
        own |= {"low.capacity": 2_000, "high.capacity": 100}
        parts = ("low", "statistics", "graph")
        return Fitting(sizes | own, (*sizes,), updates=50_000, parts=parts, reads_goals=False)

    def prepare_data(self, steps: Step) -> LoggedSteps:
        """Return a dataset in the form from which the low level draws."""
        require(
            not self.low_level.representation,
            "A log's graph needs its positions, so goal_space cannot be learned. Set fit.position.",
        )
        log, positions = LoggedSteps.of(steps), jax.vmap(self.low_level.fixed_position)
        require(
            (positions(log.steps.obs) != positions(log.steps.next_obs)).any(),
            "The position never changes in the data, so there is nothing to map. Check which "
            "entries fit.position or agent.goal_space names.",
        )
        return log

    def measure_data(self, learner: State, steps: Step) -> State:
        """Merge a piece of a dataset into the statistics."""
        low = self.low_level.measure(learner.low, learner.stats, steps)
        return learner._replace(low=low, stats=self.preprocessor.measure(learner.stats, steps))

    def start_from_data(self, learner: State, data: LoggedSteps) -> State:
        """Take a whole dataset into the graph."""
        positions = self.low_level.goal_space(self.policy(learner).low).positions
        start, end = positions(data.steps.obs), positions(data.steps.next_obs)
        return learner._replace(high=self.mapper.from_log(learner.high, data, start, end))

    def pictures(self, policy: Policy, episode: Step) -> dict[str, np.ndarray]:
        """Draw the cells and the failed edges, with an episode's first plan and the path taken."""
        from jaxrl_hier.agents._plots.hierarchies import draw_graph

        graph, side = jax.device_get((policy.high.graph, self.cell_size(policy.high)))
        return {
            "graph": draw_graph(graph, side, episode.extras["path"][0], episode.extras["position"])
        }

    def unused_settings(self) -> Unused:
        is_measured, learned = self.config.cell_size is None, self.low_level.representation
        return {
            **self.preprocessor.unused(),
            **self.low_level.unused(),
            **self.low_level.goals.unused(),
            **unused("representation", unless=learned, needs="goal_space set to learned"),
            **unused(
                "representation_steps", unless=self._trains_space, needs="a goal space that trains"
            ),
            **within("representation", learned.unused() if learned else {}),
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
        route = high.routes.best()
        if not greedy:
            route = high.graph.on_used_rows(lambda graph: high.routes.draw(graph, route_key))
        # A route is of use only between one start and one goal.
        has_routes = (high.ends.std < self.cell_size(high)).all() & (high.graph.size > 0)
        route = select(has_routes & (self.config.routes > 1), route, carry.route)
        journey = carry.journey._replace(is_exploring=explores, route=route)
        return carry._replace(journey=journey, route=route, is_trial=~explores)

    def _practises(self, high: MapState, stats: NormStats) -> jax.Array:
        """A graph that came from a log or from another run has fixed the cells' size already."""
        return (stats.steps < self._practice_ends) & (high.graph.size == 0)

    def _space_may_move(self, learner: State) -> jax.Array:
        return (learner.stats.steps < self._space_ends) & (learner.high.graph.size == 0)
