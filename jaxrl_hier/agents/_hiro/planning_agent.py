"""HIRO's low level, under a planner that searches over subgoals in a model of whole segments.

There are two high-level TD3 learners: one for the task's reward, and one for novelty. Each training
episode follows one of them. Its actor proposes a plan, and CEM improves that plan by
`subgoal_plan_score`, which ends in its critics' value. Subgoals here lie within ±1.
"""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_hier.agents._common.inspection import map_items, vectors
from jaxrl_hier.agents._common.planner import Planner
from jaxrl_hier.agents._common.plots import draw_imagined_paths
from jaxrl_hier.agents._hiro.config import HIROPlanConfig
from jaxrl_hier.agents._hiro.low_level import LowLevel
from jaxrl_hier.agents._hiro.segment_model import HighLevelObs, SegmentModel, SegmentModelParams
from jaxrl_hier.agents._hiro.state import (
    SHARED_PARTS,
    SUBGOAL_SETTINGS,
    HIROCarry,
    HIROPolicyParams,
    HIROState,
    level_part,
)
from jaxrl_hier.agents._off_policy.goals import diagnose_goal_space
from jaxrl_hier.agents._off_policy.learner import OffPolicyLearner
from jaxrl_hier.agents._off_policy.preprocessing import NetworkInputs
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
from jaxrl_hier.hierarchy import high_level_batch, relabel_fraction, relabel_subgoals, zero_entries
from jaxrl_hier.planning import Prediction, imagine_subgoals, is_stalled, subgoal_plan_score
from jaxrl_hier.replay import sample_by_priority

# Each update draws this many segments uniformly, and then its batches from them by priority.
_POOL = 1024
_MEANING = ("period", "fourier_scale", *SUBGOAL_SETTINGS)


class PlannerState(NamedTuple):
    model: SegmentModelParams
    optimizer: optax.OptState
    rarity: EllipticalBonus
    novelty: RunningStats
    """These are the recent statistics of the novelty where stored segments end."""
    actor_critics: PyTree
    """The task's learner is stacked with the explorer's, if any episode explores."""


class PlannerParams(NamedTuple):
    model: SegmentModelParams
    rarity: EllipticalBonus
    novelty: RunningStats
    actors: PyTree
    critics: tuple[PyTree, ...]


class PlannerCarry(NamedTuple):
    started: jax.Array
    exploring: jax.Array
    """This episode seeks novelty, and not the task's reward."""
    predicted_path: jax.Array
    """`[2, D]`: where this segment began, and where the model expected it to end."""


class HIROPlan(Agent):
    """HIRO's low level, under CEM over sequences of subgoals.

    `Step.extras` adds "imagined" to HIRO's. At a segment's first step, it holds the positions
    `[horizon, D]` that the model expects of the plan.
    """

    Config = HIROPlanConfig
    parts: ClassVar = SHARED_PARTS | {
        "high": level_part("high.actor_critics", "high.").plus(
            "high.model.frequencies", "stats.goal", "stats.reward", settings=_MEANING
        ),
        "model": Part(
            ("high.model", "goal_space_stats", *SHARED_PARTS["statistics"].fields), _MEANING
        ),
        "curiosity": Part(("high.rarity", "high.novelty"), (*_MEANING, "novelty")),
    }

    def __init__(self, spec: EnvSpec, config: HIROPlanConfig) -> None:
        self.config, self.spec = config, spec
        self.low = LowLevel(spec, config)
        self.preprocessor, self.schedule = self.low.preprocessor, self.low.updates.loop
        size, goal_sizes = self.low.goals.size, self.preprocessor.goal_sizes
        self.high = OffPolicyLearner(
            config.high,
            self.preprocessor.shapes,
            self.low.updates,
            context_sizes=[2 * config.fourier_features, *goal_sizes],
            action_size=size,
            normalize=config.normalize,
            loaded="high" in spec.loaded,
            frozen=("actor", "critic") if "high" in spec.frozen else (),
            prefix="high.",
        )
        state = jnp.zeros(self.preprocessor.state_size + size)
        example = HighLevelObs(state, tuple(map(jnp.zeros, goal_sizes)))
        self.model = SegmentModel(config, example, size, self.low.updates)
        self.planner = Planner(config.planner, {"low": -np.ones(size), "high": np.ones(size)})
        self.rarity = Rarity(size, scale=config.fourier_scale)
        self._unit_box = Bounds(jnp.zeros(size), jnp.ones(size))
        self._is_explorer = np.array([False, True] if config.explore_fraction else [False])
        self.low.check_conditions(self)
        if self.low.conditions or self.low.high_conditions:
            self.observe = self.low.observe

    def init(self, key: jax.Array) -> HIROState:
        low_key, high_key, space_key = jax.random.split(key, 3)
        keys = jax.random.split(high_key, 1 + len(self._is_explorer))
        model = self.model.init(keys[0])
        high = PlannerState(
            model=model,
            optimizer=self.model.optimizer.init(model.networks),
            rarity=self.rarity.init(key_for(key, "rarity")),
            novelty=RunningStats.init(),
            actor_critics=jax.vmap(self.high.init)(keys[1:]),
        )
        return self.low.init(low_key, space_key, high)

    def policy(self, learner: HIROState) -> HIROPolicyParams:
        model, _, rarity, novelty, actor_critics = learner.high
        high = PlannerParams(model, rarity, novelty, actor_critics.actor, actor_critics.critics)
        return self.low.policy(learner)._replace(high=high)

    def init_memory(self) -> HIROCarry:
        high = PlannerCarry(jnp.array(False), jnp.array(False), jnp.zeros((2, self.low.goals.size)))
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
        high_key, low_key = jax.random.split(key)
        explore_key, plan_key, noise_key = jax.random.split(high_key, 3)
        carry, new_segment = memory.high, memory.segment_step == 0
        drawn = jax.random.bernoulli(explore_key, self.config.explore_fraction)
        exploring = False if greedy else jnp.where(carry.started, carry.exploring, drawn)

        start = self.high_level_obs(policy, obs)
        blank = jnp.zeros((self.planner.horizon, self.low.goals.size))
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
            subgoal = self.high.explore(subgoal, self._unit_box, policy.stats.steps, noise_key)

        predicted_path = jnp.stack([position, jnp.where(stalled, position, path[0])])
        predicted_path = jnp.where(new_segment, predicted_path, carry.predicted_path)
        carry = PlannerCarry(jnp.array(True), jnp.asarray(exploring), predicted_path)
        subgoal = policy.subgoal_bounds.from_unit(subgoal)
        decision = self.low.act(
            policy, memory._replace(high=carry), obs, subgoal, low_key, greedy=greedy
        )
        imagined = jnp.where(new_segment, policy.subgoal_bounds.scale * path, 0)
        return decision._replace(extras=decision.extras | {"imagined": imagined})

    def record(self, learner: HIROState, steps: Step) -> tuple[HIROState, Metrics]:
        return self.low.record(learner, steps)

    def update(self, learner: HIROState, steps: Step, key: jax.Array) -> tuple[HIROState, Metrics]:
        low_key, high_key, space_key = jax.random.split(key, 3)
        relabel_key, model_key, sample_key, learner_key = jax.random.split(high_key, 4)
        pool_key, novelty_key = jax.random.split(sample_key)
        learner, space_metrics = self.low.update_goal_space(learner, space_key)
        learner, low_metrics = self.low.update(learner, low_key)
        learner, relabel_metrics = self.relabel_stored_subgoals(learner, relabel_key)

        # Segments that end in rarely visited places are replayed more often.
        pool = self.sample_segments(learner, pool_key, _POOL)
        moves = self.model.position(pool.obs), pool.action, self.model.position(pool.next_obs)
        high, learns_novelty = learner.high, "curiosity" not in self.spec.frozen
        if learns_novelty:
            high = high._replace(rarity=self.rarity.update(high.rarity, *moves, pool_key)[0])
        rarity, exponent = self.rarity.reward(high.rarity, *moves), self.config.priority_exponent

        def sample(key: jax.Array, count: int) -> Transition:
            return sample_by_priority(key, pool, count, log_priorities=rarity, exponent=exponent)

        high, model_metrics = self.update_model(high, sample, model_key)
        novelty = self.novelty(high, pool.next_obs, novelty_key)
        if learns_novelty:
            high = high._replace(novelty=high.novelty.recent(novelty, batches=10))
        model_metrics["model/novelty"] = novelty.mean()

        high, high_metrics = self.update_actor_critics(high, sample, learner_key)
        if self.config.high.store_when:  # It may have kept nothing yet.
            high = select(learner.replay.segments.finished.size > 0, high, learner.high)
        metrics = space_metrics | low_metrics | relabel_metrics | model_metrics | high_metrics
        return learner._replace(high=high), metrics

    def pictures(self, policy: HIROPolicyParams, episode: Step) -> dict[str, np.ndarray]:
        """Draw the paths that the plans were expected to take, beside the one taken."""
        positions, imagined = episode.extras["position"], episode.extras["imagined"]
        return {"plans": draw_imagined_paths(positions, imagined, self.config.period)}

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        return diagnose_goal_space(row)

    def q_values(self, learner: HIROState, obs: PyTree, subgoal: PyTree = None) -> jax.Array:
        """Return each of the task's critics' value `[..., critics]` of a subgoal, or of its own."""
        policy, state = self.policy(learner), index(learner.high.actor_critics, 0)

        def one(obs: PyTree, subgoal: jax.Array | None = None) -> jax.Array:
            inputs = self._inputs(learner.high.model, self.high_level_obs(policy, obs), False)
            subgoal = None if subgoal is None else policy.subgoal_bounds.to_unit(subgoal)
            return self.high.q_values(state, inputs, subgoal, self._unit_box)

        subgoals = vectors(self.low.goals.size)
        return map_items(one, obs=(self.spec.observation_space, obs), subgoal=(subgoals, subgoal))

    def curiosity_bonus(self, learner: HIROState, obs: PyTree) -> jax.Array:
        """Return the `novelty` `[...]` of raw observations."""
        view = functools.partial(self.high_level_obs, self.policy(learner))
        return map_items(
            lambda obs: self.novelty(learner.high, view(obs), jax.random.PRNGKey(0)),
            obs=(self.spec.observation_space, obs),
        )

    def replay_arrays(self, learner: HIROState) -> dict[str, PyTree]:
        """Return the stored transitions and "segments" as NumPy arrays, oldest first.

        A segment's first subgoal may have been relabelled since it was followed.
        """
        return learner.replay.arrays()

    def replay_steps(self, learner: HIROState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return learner.replay.episodes(self.spec)

    def plan(
        self, high: PlannerParams, start: HighLevelObs, exploring: PyTree, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the best subgoals `[H, D]`, and the positions to which they should lead."""
        config, networks = self.config, self.high.model(self._unit_box)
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
        score = subgoal_plan_score(predict, reward, value, start, discount=config.planner.discount)
        plan, _ = self.planner(key, score, self.planner.init(), initial_mean=proposal)
        _, path = imagine_subgoals(predict, lambda _, h: plan[h], start, horizon)
        return plan, self.model.position(path)

    def relabel_stored_subgoals(
        self, learner: HIROState, key: jax.Array
    ) -> tuple[HIROState, Metrics]:
        """Apply the off-policy correction to some stored segments, in place.

        That costs far less than applying it to every batch of three learners.
        """
        config, policy, segments = self.config, self.policy(learner), learner.replay.segments
        sample_key, relabel_key = jax.random.split(key)
        count = self.low.updates.num_updates(config.relabels_per_step)
        chosen = jax.random.randint(sample_key, (count,), 0, segments.finished.size)
        subgoals = relabel_subgoals(
            relabel_key,
            segments.at(chosen),
            self.low.actor(policy),
            self.low.goal_space(policy),
            method=config.relabel,
            candidates=config.candidates,
            candidate_std=config.candidate_std,
            action_scale=self.preprocessor.bounds.scale,
        )
        items = segments.finished.items
        relabelled = (subgoals != items.steps.subgoal[chosen, 0]).any(-1)
        # A row that is drawn twice keeps its last draw. An accelerator would write in any order.
        is_drawn_again = jnp.triu(chosen[:, None] == chosen, 1).any(1)
        rows = jnp.where(is_drawn_again, len(items.mask), chosen)
        written = items.steps.subgoal.at[rows, 0].set(subgoals, mode="drop")
        steps = items.steps._replace(subgoal=written)
        finished = segments.finished._replace(items=items._replace(steps=steps))
        replay = learner.replay._replace(segments=segments._replace(finished=finished))
        return learner._replace(replay=replay), {"high/relabelled": relabelled.mean()}

    def sample_segments(self, learner: HIROState, key: jax.Array, count: int) -> Transition:
        """Draw segments as transitions. The reward is the normalised mean over `period` steps."""
        policy, segments = self.policy(learner), learner.replay.segments.sample(key, count)
        batch = high_level_batch(segments, policy.subgoal_bounds.to_unit(segments.steps.subgoal[0]))
        reward = self.preprocessor.normalize_reward(policy.stats, batch.reward / self.config.period)
        batch = batch.map_obs(jax.vmap(functools.partial(self.high_level_obs, policy)))
        return batch._replace(reward=reward)

    def update_model(
        self, high: PlannerState, sample: Callable[[jax.Array, int], Transition], key: jax.Array
    ) -> tuple[PlannerState, Metrics]:
        """Train the model of whole segments."""
        if "model" in self.spec.frozen:
            return high, {}
        model, opt_state, metrics = self.model.update(high.model, high.optimizer, sample, key)
        return high._replace(model=model, optimizer=opt_state), prefixed("model", metrics)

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
                batch = batch.map_obs(lambda obs: self._inputs(high.model, obs, exploring))
                segment_reward = self.config.period * batch.reward  # It was a mean over steps.
                return batch._replace(reward=segment_reward), {}

            return self.high.update(state, rewarded, self._unit_box, key)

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
        other = other._replace(reward=self.model.reward(high.model, other.obs, other.next_obs))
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
        return self.model.predict(high.model, obs, subgoal).disagreement

    def high_level_obs(self, policy: HIROPolicyParams, obs: PyTree) -> HighLevelObs:
        """Return one observation as the model and the high-level learners see it."""
        inputs = self.preprocessor.inputs(policy.stats, obs)
        state = zero_entries(inputs.state, self.config.high.masked_dims)
        position = self.low.goal_space(policy).position(obs) / policy.subgoal_bounds.scale
        return HighLevelObs(jnp.concatenate([state, position]), inputs.context)

    def _inputs(
        self, model: SegmentModelParams, obs: HighLevelObs, exploring: PyTree
    ) -> NetworkInputs:
        """Return what a high-level learner reads. The explorer does not see the task's goal."""
        obs = obs._replace(goal=zero_where(exploring, obs.goal))
        return self.model.inputs(model.frequencies, obs)


def _standardized(stats: RunningStats, novelty: jax.Array) -> jax.Array:
    return (novelty - stats.mean) / (stats.std + 1e-8)
