"""HIRO's low level, under a planner that searches over subgoals in a model of whole segments.

There are two high-level actor-critics: one for the task's reward, and one for novelty. Each
training episode follows one of them. Its actor proposes a plan, and CEM improves that plan by
`subgoal_plan_score`, which ends in its critics' value. Subgoals here lie within ±1.
"""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.agents._hiro.hierarchy import (
    corrected_subgoals,
    make_low_level,
    unused_by_hierarchy,
)
from jaxrl_hier.agents._hiro.level import make_level
from jaxrl_hier.agents._hiro.low_level import LowLevelPolicy, segment_pace
from jaxrl_hier.agents._hiro.low_level_view import LowLevelView
from jaxrl_hier.agents._hiro.planning_config import HIROPlanConfig
from jaxrl_hier.agents._hiro.segment_model import (
    HighLevelObs,
    SegmentModel,
    SegmentModelParams,
    SegmentModelState,
)
from jaxrl_hier.agents._hiro.state import (
    SHARED_PARTS,
    SUBGOAL_SETTINGS,
    HIROMemory,
    HIROPolicy,
    HIROState,
    level_part,
)
from jaxrl_hier.agents._parts.actor_critic import ActorCriticState
from jaxrl_hier.agents._parts.checks import Unused, require_entries, unused, within
from jaxrl_hier.agents._parts.encoders import Encoder
from jaxrl_hier.agents._parts.goals import diagnose_goal_space
from jaxrl_hier.agents._parts.hooks import Conditions, observe_by
from jaxrl_hier.agents._parts.inspection import map_items, vectors
from jaxrl_hier.agents._parts.planner import Planner
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs, Preprocessor
from jaxrl_hier.core import (
    Agent,
    Bounds,
    Decision,
    EnvSpec,
    Metrics,
    Part,
    PyTree,
    RunningStats,
    Step,
    Transition,
    index,
    key_for,
    prefixed,
    select,
    zero_where,
)
from jaxrl_hier.core._axes import any_over_batch
from jaxrl_hier.curiosity import EllipticalBonus, Rarity
from jaxrl_hier.hierarchy import high_level_batch, relabel_fraction
from jaxrl_hier.networks import fourier_frequencies
from jaxrl_hier.planning import Prediction, imagine_subgoals, is_stalled, subgoal_plan_score
from jaxrl_hier.replay import SegmentBuffer, sample_by_priority

# Each update draws this many segments uniformly, and then its batches from them by priority.
_POOL = 1024
_MEANING = ("period", "fourier_scale", *SUBGOAL_SETTINGS)


class PlannerState(NamedTuple):
    """The state of the high level, which plans."""

    model: SegmentModelState
    rarity: EllipticalBonus
    novelty: RunningStats
    """These are the recent statistics of the novelty where stored segments end."""
    actor_critics: ActorCriticState
    """The task's learner is stacked with the explorer's, if any episode explores."""


class PlannerPolicy(NamedTuple):
    model: SegmentModelParams
    rarity: EllipticalBonus
    novelty: RunningStats
    actors: PyTree
    critics: tuple[PyTree, ...]


class PlannerMemory(NamedTuple):
    started: jax.Array
    exploring: jax.Array
    """This episode seeks novelty, and not the task's reward."""
    predicted_path: jax.Array
    """`[2, D]`: where this segment began, and where the model expected it to end."""


State: TypeAlias = HIROState[PlannerState]
Policy: TypeAlias = HIROPolicy[PlannerPolicy]
Memory: TypeAlias = HIROMemory[PlannerMemory]


class HIROPlan(Agent):
    """HIRO's low-level policy, under a CEM search over subgoals in a learned model of segments.

    `Step.extras` adds "imagined" to HIRO's. At a segment's first step, it holds the positions
    `[horizon, D]` that the model expects of the plan.
    """

    Config = HIROPlanConfig
    parts: ClassVar = SHARED_PARTS | {
        "high": level_part("high.actor_critics", "high.").plus(
            "high.model.params.frequencies", "stats.goal", "stats.reward", settings=_MEANING
        ),
        "model": Part(
            ("high.model.params", "low.goal_space_stats", *SHARED_PARTS["statistics"].fields),
            _MEANING,
        ),
        "curiosity": Part(("high.rarity", "high.novelty"), (*_MEANING, "novelty")),
    }

    def __init__(self, spec: EnvSpec, config: HIROPlanConfig) -> None:
        self.config, self.spec, pace = config, spec, segment_pace(config, spec, config.period)
        self.preprocessor = preprocessor = Preprocessor(config, spec)
        self.low_level = make_low_level(config, spec, preprocessor, pace)
        self.low = LowLevelView(self.low_level, spec)  # Users look inside a run through this.
        self.schedule = pace.schedule

        size, goal_sizes = self.low_level.goals.size, preprocessor.goal_sizes
        require_entries("high.masked_dims", config.high.masked_dims, preprocessor.vector_size)
        self.high_level = make_level(
            "high",
            config.high,
            spec,
            Encoder({"vector": (preprocessor.flat_size,)}),
            pace,
            context_sizes=[2 * config.fourier_features, *goal_sizes],
            action_size=size,
            normalize=config.normalize,
        )
        state, goal = jnp.zeros(preprocessor.flat_size + size), tuple(map(jnp.zeros, goal_sizes))
        self.model = SegmentModel(config.model, HighLevelObs(state, goal), size, pace)
        domain = {"low": -np.ones(size), "high": np.ones(size)}
        self.planner = Planner(config.planner, domain, config.high.discount)
        self.rarity = Rarity(size, scale=config.fourier_scale)
        self._conditions = Conditions(config.high, "high.")
        self.replay = self.low_level.make_replay(config.high.capacity, self._conditions)
        self._size, self._unit_box = size, Bounds(jnp.zeros(size), jnp.ones(size))
        self._is_explorer = np.array([False, True] if config.explore_fraction else [False])
        self._num_relabelled = pace.count(config.relabels_per_step)
        observe_by(self, self._observe_conditions, self._conditions, self.low_level.conditions)

    def init(self, key: jax.Array) -> State:
        config, (low_key, high_key, space_key) = self.config, jax.random.split(key, 3)
        keys = jax.random.split(high_key, 1 + len(self._is_explorer))
        frequencies = fourier_frequencies(
            self._size, config.fourier_features, scale=config.fourier_scale, seed=0
        )
        high = PlannerState(
            model=self.model.init(keys[0], frequencies),
            rarity=self.rarity.init(key_for(key, "rarity")),
            novelty=RunningStats.init(),
            actor_critics=jax.vmap(self.high_level.init)(keys[1:]),
        )
        low = self.low_level.init(low_key, space_key)
        return HIROState(low, high, self.preprocessor.init_stats(), self.replay.init())

    def policy(self, learner: State) -> Policy:
        model, rarity, novelty, networks = learner.high
        high = PlannerPolicy(model.params, rarity, novelty, networks.actor, networks.critics)
        return HIROPolicy(self.low_level.policy(learner.low, learner.stats), high)

    def init_memory(self) -> Memory:
        high = PlannerMemory(jnp.array(False), jnp.array(False), jnp.zeros((2, self._size)))
        return HIROMemory(self.low_level.init_memory(), high)

    def act(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        high_key, low_key = jax.random.split(key)
        explore_key, plan_key, noise_key = jax.random.split(high_key, 3)
        carry, new_segment = memory.high, memory.low.segment_step == 0
        drawn = jax.random.bernoulli(explore_key, self.config.explore_fraction)
        exploring = False if greedy else jnp.where(carry.started, carry.exploring, drawn)

        start = self.high_level_obs(policy.low, obs)
        blank = jnp.zeros((self.planner.horizon, self._size))
        plan, path = jax.lax.cond(
            any_over_batch(new_segment),
            lambda: self.plan(policy.high, start, exploring, plan_key),
            lambda: (blank, blank),
        )

        position = self.model.position(start)
        last_start, expected_end = carry.predicted_path
        stalled = is_stalled(
            expected_end - last_start,
            position - last_start,
            typical=self.model.typical_displacement(policy.high.model),
            threshold=self.config.stall_threshold,
        )
        subgoal = jnp.where(stalled, self._unit_box.sample(key_for(high_key, "stall")), plan[0])
        if not greedy:
            seen = policy.low.stats.steps
            subgoal = self.high_level.explore(subgoal, self._unit_box, seen, noise_key)

        predicted_path = jnp.stack([position, jnp.where(stalled, position, path[0])])
        predicted_path = jnp.where(new_segment, predicted_path, carry.predicted_path)
        carry = PlannerMemory(jnp.array(True), jnp.asarray(exploring), predicted_path)
        bounds = policy.low.subgoal_bounds
        action, low, extras = self.low_level.act(
            policy.low, memory.low, obs, bounds.from_unit(subgoal), low_key, greedy=greedy
        )
        extras["imagined"] = jnp.where(new_segment, bounds.scale * path, 0)
        return Decision(action, HIROMemory(low, carry), extras)

    def record(self, learner: State, steps: Step) -> tuple[State, Metrics]:
        low, metrics = self.low_level.record(learner.low, learner.stats, steps)
        replay = self.replay.record(learner.replay, steps, learner.stats.steps)
        stats = self.preprocessor.update_stats(learner.stats, steps)
        return HIROState(low, learner.high, stats, replay), metrics

    def update(self, learner: State, steps: Step, key: jax.Array) -> tuple[State, Metrics]:
        low_key, high_key, space_key = jax.random.split(key, 3)
        relabel_key, model_key, sample_key, learner_key = jax.random.split(high_key, 4)
        pool_key, novelty_key = jax.random.split(sample_key)
        low, high, stats, replay = learner
        low, metrics = self.low_level.update(low, stats, replay, low_key, space_key)
        policy = self.low_level.policy(low, stats)
        segments, relabelled = self.relabel_stored_subgoals(policy, replay.segments, relabel_key)
        metrics["high/relabelled"] = relabelled

        # Segments that end in rarely visited places are replayed more often.
        pool = self.sample_segments(policy, segments, pool_key, _POOL)
        moves = self.model.position(pool.obs), pool.action, self.model.position(pool.next_obs)
        learns_novelty = "curiosity" not in self.spec.frozen
        if learns_novelty:
            high = high._replace(rarity=self.rarity.update(high.rarity, *moves, pool_key)[0])
        rarity, exponent = self.rarity.reward(high.rarity, *moves), self.config.priority_exponent

        def sample(key: jax.Array, count: int) -> Transition:
            return sample_by_priority(key, pool, count, log_priorities=rarity, exponent=exponent)

        if "model" not in self.spec.frozen:
            model, losses = self.model.update(high.model, sample, model_key)
            high, metrics = high._replace(model=model), metrics | prefixed("model", losses)
        novelty = self.novelty(high, pool.next_obs, novelty_key)
        if learns_novelty:
            high = high._replace(novelty=high.novelty.recent(novelty, batches=10))
        metrics["model/novelty"] = novelty.mean()

        high, high_metrics = self.update_actor_critics(high, sample, learner_key)
        if self.config.high.store_when:  # It may have kept nothing yet.
            high = select(replay.has_segments, high, learner.high)
        return HIROState(
            low, high, stats, replay._replace(segments=segments)
        ), metrics | high_metrics

    def pictures(self, policy: Policy, episode: Step) -> dict[str, np.ndarray]:
        """Draw the paths that the plans were expected to take, beside the one taken."""
        from jaxrl_hier.agents._plots.hierarchies import draw_imagined_paths

        positions, imagined = episode.extras["position"], episode.extras["imagined"]
        return {"plans": draw_imagined_paths(positions, imagined, self.config.period)}

    def unused_settings(self) -> Unused:
        config = self.config
        of_samplers = unused("train_share", "train_entries", unless=False, needs="a train_sampler")
        of_relabelling = unused(
            "relabels_per_step", unless=config.relabel != "none", needs="relabel"
        )
        has_goal = self.preprocessor.goal_sizes
        return {
            **self.preprocessor.unused(),
            **unused_by_hierarchy(config, self.low_level),
            **within("high", self.high_level.unused() | of_samplers),
            **self.planner.unused(remembers=False),
            **of_relabelling,
            **unused(
                "goal_scale", unless=self.low_level.goals.rewards_goal, needs="a goal's reward"
            ),
            **unused("goal_relabel_prob", unless=has_goal, needs="a task with a goal"),
            **unused("novelty", unless=config.explore_fraction, needs="an explore_fraction"),
        }

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        return diagnose_goal_space(row)

    def q_values(self, learner: State, obs: PyTree, subgoal: PyTree = None) -> jax.Array:
        """Return each of the task's critics' value `[..., critics]` of a subgoal, or of its own."""
        policy, state = self.policy(learner), index(learner.high.actor_critics, 0)

        def one(obs: PyTree, subgoal: jax.Array | None = None) -> jax.Array:
            inputs = self._inputs(policy.high.model, self.high_level_obs(policy.low, obs), False)
            subgoal = None if subgoal is None else policy.low.subgoal_bounds.to_unit(subgoal)
            return self.high_level.q_values(state, inputs, subgoal, self._unit_box)

        subgoals = vectors(self._size)
        return map_items(one, obs=(self.spec.observation_space, obs), subgoal=(subgoals, subgoal))

    def curiosity_bonus(self, learner: State, obs: PyTree) -> jax.Array:
        """Return the `novelty` `[...]` of raw observations."""
        view = functools.partial(self.high_level_obs, self.policy(learner).low)
        return map_items(
            lambda obs: self.novelty(learner.high, view(obs), jax.random.PRNGKey(0)),
            obs=(self.spec.observation_space, obs),
        )

    def replay_arrays(self, learner: State) -> dict[str, PyTree]:
        """Return the stored transitions and "segments" as NumPy arrays, oldest first.

        A segment's first subgoal may have been relabelled since it was followed.
        """
        return self.replay.arrays(learner.replay)

    def replay_steps(self, learner: State) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.replay.episodes(learner.replay)

    def plan(
        self, high: PlannerPolicy, start: HighLevelObs, exploring: PyTree, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the best subgoals `[H, D]`, and the positions to which they should lead."""
        config, networks = self.config, self.high_level.model(self._unit_box)
        actor, critics = index((high.actors, high.critics), jnp.int32(exploring))
        predict, horizon = functools.partial(self.model.predict, high.model), self.planner.horizon

        def propose(obs: HighLevelObs, _: PyTree = None) -> jax.Array:
            return networks.actor(actor, self._inputs(high.model, obs, exploring))

        def reward(obs: HighLevelObs, prediction: Prediction) -> jax.Array:
            novelty = prediction.disagreement
            if config.novelty == "rarity":
                novelty = high.rarity(self.model.position(prediction.next_obs))
            task_reward = self.model.reward(high.model, obs, prediction.next_obs)
            per_step = jnp.where(exploring, _standardized(high.novelty, novelty), task_reward)
            return config.period * config.high.reward_scale * per_step

        def value(obs: HighLevelObs) -> jax.Array:
            inputs, subgoal = self._inputs(high.model, obs, exploring), propose(obs)
            return jnp.stack([networks.critic(x, inputs, subgoal) for x in critics]).mean()

        proposal, _ = imagine_subgoals(predict, propose, start, horizon)
        score = subgoal_plan_score(predict, reward, value, start, discount=self.planner.discount)
        plan, _ = self.planner(key, score, initial_mean=proposal)
        _, path = imagine_subgoals(predict, lambda _, h: plan[h], start, horizon)
        return plan, self.model.position(path)

    def relabel_stored_subgoals(
        self, policy: LowLevelPolicy, segments: SegmentBuffer, key: jax.Array
    ) -> tuple[SegmentBuffer, jax.Array]:
        """Correct some stored segments in place, and return the fraction whose subgoal changed.

        That costs far less than applying the off-policy correction to every batch of the model and
        of both actor-critics.
        """
        sample_key, relabel_key = jax.random.split(key)
        chosen = segments.finished.sample_positions(sample_key, self._num_relabelled)
        drawn = segments.at(chosen)
        subgoals = corrected_subgoals(self.config, self.low_level, policy, drawn, relabel_key)
        items = segments.finished.items
        relabelled = (subgoals != items.steps.subgoal[chosen, 0]).any(-1)
        # A row that is drawn twice keeps its last draw. An accelerator would write in any order.
        is_drawn_again = jnp.triu(chosen[:, None] == chosen, 1).any(1)
        rows = jnp.where(is_drawn_again, len(items.mask), chosen)
        written = items.steps.subgoal.at[rows, 0].set(subgoals, mode="drop")
        steps = items.steps._replace(subgoal=written)
        finished = segments.finished._replace(items=items._replace(steps=steps))
        return segments._replace(finished=finished), relabelled.mean()

    def sample_segments(
        self, policy: LowLevelPolicy, buffer: SegmentBuffer, key: jax.Array, count: int
    ) -> Transition:
        """Draw segments as transitions. The reward is the normalised mean over `period` steps."""
        segments = buffer.sample(key, count)
        batch = high_level_batch(segments, policy.subgoal_bounds.to_unit(segments.steps.subgoal[0]))
        reward = self.preprocessor.normalize_reward(policy.stats, batch.reward / self.config.period)
        batch = batch.map_obs(jax.vmap(functools.partial(self.high_level_obs, policy)))
        return batch._replace(reward=reward)

    def update_actor_critics(
        self, high: PlannerState, sample: Callable[[jax.Array, int], Transition], key: jax.Array
    ) -> tuple[PlannerState, Metrics]:
        """Train the task's learner and the explorer's on the same segments, with their rewards."""

        def update_one(learner: tuple[PyTree, jax.Array]) -> tuple[PyTree, Metrics]:
            state, exploring = learner

            def rewarded(key: jax.Array, count: int) -> tuple[Transition, Metrics]:
                sample_key, reward_key = jax.random.split(key)
                arguments = high, sample(sample_key, count), reward_key
                batch = jax.lax.cond(exploring, self.reward_novelty, self.relabel_goals, *arguments)
                batch = batch.map_obs(lambda obs: self._inputs(high.model.params, obs, exploring))
                segment_reward = self.config.period * batch.reward  # It was a mean over steps.
                return batch._replace(reward=segment_reward), {}

            return self.high_level.update(state, rewarded, self._unit_box, key)

        actor_critics, stacked = jax.lax.map(update_one, (high.actor_critics, self._is_explorer))
        metrics: Metrics = {}
        for i, exploring in enumerate(self._is_explorer):
            metrics |= prefixed("curious" if exploring else "high", index(stacked, i))
        return high._replace(actor_critics=actor_critics), metrics

    def reward_novelty(self, high: PlannerState, batch: Transition, key: jax.Array) -> Transition:
        """Replace the rewards by the standardised novelty of where each segment ends."""
        novelty = self.novelty(high, batch.next_obs, key)
        return batch._replace(reward=_standardized(high.novelty, novelty))

    def relabel_goals(self, high: PlannerState, batch: Transition, key: jax.Array) -> Transition:
        """Give some segments another one's task goal, and the model's reward under that goal."""
        if not batch.obs.goal:
            return batch
        goal = jnp.roll(batch.obs.goal[0], 1, 0)
        other = batch.map_obs(lambda obs: obs._replace(goal=(goal,)))
        other = other._replace(
            reward=self.model.reward(high.model.params, other.obs, other.next_obs)
        )
        can_relabel = (goal != batch.obs.goal[0]).any(-1) & (batch.continues == 1)
        other = select(can_relabel, other, batch)
        return relabel_fraction(key, self.config.goal_relabel_prob, other, batch)

    def novelty(self, high: PlannerState, obs: HighLevelObs, key: jax.Array) -> jax.Array:
        """Return how rarely each position has been visited, or how far the members differ there."""
        position = self.model.position(obs)
        if self.config.novelty == "rarity":
            return high.rarity(position)
        # The subgoal is random, because the members have learned to agree on the stored ones.
        subgoal = jax.random.uniform(key, position.shape, minval=-1)
        return self.model.predict(high.model.params, obs, subgoal).disagreement

    def high_level_obs(self, policy: LowLevelPolicy, obs: PyTree) -> HighLevelObs:
        """Return one observation as the high level sees it. The model can only predict a vector."""
        inputs = self.preprocessor.inputs(policy.stats, obs)
        state = inputs.flattened(self.config.high.masked_dims)
        position = self.low_level.goal_space(policy).position(obs) / policy.subgoal_bounds.scale
        return HighLevelObs(jnp.concatenate([state, position]), inputs.context)

    def _inputs(
        self, model: SegmentModelParams, obs: HighLevelObs, exploring: PyTree
    ) -> NetworkInputs:
        """Return what a high-level learner reads. The explorer does not see the task's goal."""
        obs = obs._replace(goal=zero_where(exploring, obs.goal))
        return self.model.inputs(model.frequencies, obs)

    def _observe_conditions(self, memory: Memory, step: Step) -> tuple[Memory, jax.Array]:
        """Apply the conditions. The high level's see only the last step of each segment."""
        low, reset = self.low_level.observe(memory.low, step)
        reset |= self.low_level.ends_segment(step) & self._conditions("reset_when", step)
        return memory._replace(low=low), reset


def _standardized(stats: RunningStats, novelty: jax.Array) -> jax.Array:
    return (novelty - stats.mean) / (stats.std + 1e-8)
