"""HIRO (Nachum, Gu, Lee and Levine 2018, arXiv:1805.08296).

Every c steps the high level sets a subgoal g. The low level acts toward it, and is rewarded for
getting there. Both levels learn by TD3, unless their `algorithm` is SAC. `HIRO.update` follows the
paper's section 3:

1. The low level learns from single transitions, which `LowLevel.sample` draws. `low_level_batch`
   gives each its next subgoal (equation 2) and an intrinsic reward, and TD3 minimises equation 4.
   The setting `reward: distance` is the paper's equation 3. The default pays for progress instead.
2. The high level samples segments of c steps. The low level has changed since they were collected,
   so `relabel_subgoals` finds the subgoal that best explains their actions today (equation 5).
3. `high_level_batch` makes each segment one transition, and TD3 learns from those.
"""

import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.agents._common.bonus import BonusState, curiosity_part, inspect_bonus
from jaxrl_hier.agents._common.inspection import map_items, vectors
from jaxrl_hier.agents._hiro.config import HIROConfig
from jaxrl_hier.agents._hiro.low_level import LowLevel
from jaxrl_hier.agents._hiro.replay import step_transitions
from jaxrl_hier.agents._hiro.state import (
    SHARED_PARTS,
    HIROCarry,
    HIROPolicyParams,
    HIROState,
    level_part,
)
from jaxrl_hier.agents._off_policy.bonus import replay_bonus, update_bonus, with_episodic_factors
from jaxrl_hier.agents._off_policy.goals import GoalConfig, Goals, diagnose_goal_space
from jaxrl_hier.agents._off_policy.hooks import Samplers
from jaxrl_hier.agents._off_policy.learner import OffPolicyLearner
from jaxrl_hier.agents._off_policy.preprocessing import NetworkInputs, Preprocessor
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Metrics,
    PyTree,
    RunningStats,
    Segment,
    Step,
    Transition,
    index,
    key_for,
    prefixed,
    select,
)
from jaxrl_hier.hierarchy import Context, high_level_batch, relabel_subgoals
from jaxrl_hier.planning import is_stalled
from jaxrl_hier.replay import SegmentBuffer


class HighLevelState(NamedTuple):
    actor_critic: PyTree
    bonus: BonusState | None
    context_stats: tuple[RunningStats, ...] = ()
    """If the high level's context is drawn by samplers, these are its statistics."""


class HighLevelCarry(NamedTuple):
    """A context that was drawn by a sampler, and whether the next segment needs a new one."""

    context: Context
    redraw: jax.Array


class HIRO(Agent):
    """Two levels. Every `period` steps, the high level's action becomes the low one's goal.

    `Step.extras` holds the "position" in goal space, the "subgoal", the "waypoint" to which it
    leads, and the index of the step in its segment as "slot". If samplers draw the high level's
    context, it is there as "context".
    """

    Config = HIROConfig
    parts: ClassVar = SHARED_PARTS | {
        "high": level_part("high.actor_critic", "high.").plus(
            "high.context_stats", "stats.goal", "stats.reward", settings=("period",)
        ),
        "curiosity": curiosity_part("high.bonus"),
    }

    def __init__(self, spec: EnvSpec, config: HIROConfig) -> None:
        self.config, self.spec = config, spec
        self.low = LowLevel(spec, config)
        self.preprocessor = preprocessor = self.low.preprocessor
        self.schedule, size, high = self.low.updates.loop, self.low.goals.size, config.high
        self.samplers = Samplers(high, preprocessor, lambda _, obs: preprocessor.goal(obs), "high.")
        self._draws_context = bool(high.explore_sampler or high.eval_sampler)
        require(self._draws_context or not high.redraw_when, "high.redraw_when needs a sampler.")
        self._high_reward = _high_level_reward(config, preprocessor, size, self.samplers.example)
        self.high = OffPolicyLearner(
            high,
            preprocessor.shapes,
            self.low.updates,
            context_sizes=self.samplers.sizes,
            action_size=size,
            normalize=config.normalize,
            critic_outputs=high.critic_outputs,
            critic_hook=self.samplers.critic_hook,
            loaded="high" in spec.loaded,
            frozen=("actor", "critic") if "high" in spec.frozen else (),
            prefix="high.",
        )
        self.bonus = replay_bonus(config.curiosity, spec, preprocessor, self.low.updates)
        self.low.check_conditions(self)
        if self.low.conditions or self.low.high_conditions:
            self.observe = self._observe

    def init(self, key: jax.Array) -> HIROState:
        low_key, high_key, space_key = jax.random.split(key, 3)
        bonus = self.bonus.init(key_for(high_key, "curiosity")) if self.bonus else None
        context = self.samplers.example if self._draws_context else ()
        context_stats = tuple(RunningStats.init(part.shape) for part in context)
        high = HighLevelState(self.high.init(high_key), bonus, context_stats)
        learner = self.low.init(low_key, space_key, high, context)
        if not (self.bonus and self.bonus.is_episodic):
            return learner
        sizes = {"length": self.config.period, "capacity": self.config.high.capacity}
        factors = SegmentBuffer.init(jnp.zeros(()), (), num_envs=self.spec.num_envs, **sizes)
        return learner._replace(replay=learner.replay._replace(factors=factors))

    def policy(self, learner: HIROState) -> HIROPolicyParams:
        actor, context_stats = learner.high.actor_critic.actor, learner.high.context_stats
        return self.low.policy(learner)._replace(high=actor, context_stats=context_stats)

    def init_memory(self) -> HIROCarry:
        high = HighLevelCarry(self.samplers.example, jnp.array(True)) if self._draws_context else ()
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
        context, extras = self.samplers.draw(key_for(key, "context"), obs, greedy=greedy), {}
        if self._draws_context:
            extras["context"] = context = select(memory.high.redraw, context, memory.high.context)
            memory = memory._replace(high=HighLevelCarry(context, jnp.array(False)))
        inputs = self.high_level_inputs(policy, obs, context)
        subgoal = self.high.act(
            policy.high, inputs, policy.subgoal_bounds, policy.stats.steps, high_key, greedy=greedy
        )
        if self.config.stall_threshold:
            drawn = policy.subgoal_bounds.sample(key_for(key, "stall"))
            subgoal = jnp.where(self._is_stalled(policy, memory, obs), drawn, subgoal)
        decision = self.low.act(policy, memory, obs, subgoal, low_key, greedy=greedy)
        return decision._replace(extras=decision.extras | extras)

    def record(self, learner: HIROState, steps: Step) -> tuple[HIROState, Metrics]:
        """Store transitions for the low level and segments for the high level, in `low.record`."""
        context = steps.extras.get("context", ())
        context_stats = tuple(map(RunningStats.update, learner.high.context_stats, context))
        transitions = self.preprocessor.transitions(steps)
        bonus, steps = with_episodic_factors(self.bonus, learner.high.bonus, steps, transitions)
        high = learner.high._replace(bonus=bonus, context_stats=context_stats)
        return self.low.record(learner._replace(high=high), steps)

    def update(self, learner: HIROState, steps: Step, key: jax.Array) -> tuple[HIROState, Metrics]:
        low_key, high_key, space_key = jax.random.split(key, 3)
        learner, space_metrics = self.low.update_goal_space(learner, space_key)
        learner, low_metrics = self.low.update(learner, low_key)
        learner, high_metrics = self.update_high_level(learner, high_key)
        return learner, space_metrics | low_metrics | high_metrics

    def update_high_level(self, learner: HIROState, key: jax.Array) -> tuple[HIROState, Metrics]:
        """Train any curiosity, and then the high level on batches from `sample_high_level`."""
        bonus, bonus_metrics = update_bonus(
            self.bonus, learner.high.bonus, learner.replay.sample_steps, key
        )
        learner = learner._replace(high=learner.high._replace(bonus=bonus))
        actor_critic, metrics = self.high.update(
            learner.high.actor_critic,
            functools.partial(self.sample_high_level, learner),
            self.policy(learner).subgoal_bounds,
            key,
            prefetch=0,  # Relabelling several batches at once would overflow the CPU's cache.
        )
        if self.config.high.store_when:  # It may have kept nothing yet.
            has_data = learner.replay.segments.finished.size > 0
            actor_critic = select(has_data, actor_critic, learner.high.actor_critic)
        learner = learner._replace(high=learner.high._replace(actor_critic=actor_critic))
        return learner, bonus_metrics | prefixed("high", metrics)

    def sample_high_level(
        self, learner: HIROState, key: jax.Array, count: int
    ) -> tuple[Transition, Metrics]:
        """Draw segments, each as a transition whose subgoal is corrected for today's low level."""
        policy = self.policy(learner)
        segment_key, relabel_key = jax.random.split(key)
        segments = learner.replay.segments.sample(segment_key, count)
        subgoals = relabel_subgoals(
            relabel_key,
            segments,
            self.low.actor(policy),
            self.low.goal_space(policy),
            method=self.config.relabel,
            candidates=self.config.candidates,
            candidate_std=self.config.candidate_std,
            action_scale=self.preprocessor.bounds.scale,
        )
        batch = high_level_batch(segments, subgoals)
        relabelled = (subgoals != segments.steps.subgoal[0]).any(-1).mean()
        factors, paid = learner.replay.factors, segments.mask
        if factors:  # The same key draws the same rows.
            paid *= factors.sample(segment_key, count).steps
        return self._preprocess(learner, batch, segments, paid, key), {"relabelled": relabelled}

    def _preprocess(
        self,
        learner: HIROState,
        batch: Transition,
        segments: Segment,
        paid: jax.Array,
        key: jax.Array,
    ) -> Transition:
        """Normalise a high-level batch and give it its context, any `high_reward` and any bonus.

        Each step's bonus is multiplied by `paid [T, B]`.
        """
        preprocessor, policy = self.preprocessor, self.policy(learner)
        goal_space = self.low.goal_space(policy)

        # The context is the task's goal, unless samplers draw or relabel it.
        context, next_context = map(preprocessor.goal, (batch.obs, batch.next_obs))
        if self._draws_context or self.config.high.train_sampler:
            context = index(segments.steps.context, 0) or context
            context = self.samplers.relabel(key_for(key, "train_sampler"), batch.obs, context)
            next_context = context

        reward, discount = self._high_reward.reward(
            goal_space.positions(batch.obs),
            batch.action,
            preprocessor.normalize_reward(policy.stats, batch.reward),
            goal_space.positions(batch.next_obs),
            context,
            default_scale=goal_space.bounds.scale,
        )
        if self.bonus:
            each_step = self.bonus.reward(learner.high.bonus, step_transitions(segments))
            reward += (paid * each_step).sum(0)
        return Transition(
            obs=self.high_level_inputs(policy, batch.obs, context),
            action=batch.action,
            reward=reward,
            next_obs=self.high_level_inputs(policy, batch.next_obs, next_context),
            continues=discount * batch.continues,
        )

    def high_level_inputs(
        self, policy: HIROPolicyParams, obs: PyTree, context: Context
    ) -> NetworkInputs:
        """Return what the high level's networks read: the state and the context, normalised."""
        stats = policy.context_stats or policy.stats.goal
        return self.preprocessor.inputs(policy.stats, obs)._replace(
            context=tuple(map(self.preprocessor.normalize, stats, context)),
            raw=(obs, context) if self.samplers.critic_hook else (),
        )

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        return diagnose_goal_space(row)

    def q_values(
        self, learner: HIROState, obs: PyTree, subgoal: PyTree = None, context: Context = ()
    ) -> jax.Array:
        """Return each high-level critic's value `[..., critics]` of a subgoal, or of its own.

        Without a `context`, it is taken as in a greedy episode.
        """
        policy, state = self.policy(learner), learner.high.actor_critic

        def one(obs: PyTree, subgoal: jax.Array | None = None, context: Context = ()) -> jax.Array:
            context = context or self.samplers.draw(jax.random.PRNGKey(0), obs, greedy=True)
            inputs = self.high_level_inputs(policy, obs, context)
            return self.high.q_values(state, inputs, subgoal, policy.subgoal_bounds)

        return map_items(
            one,
            obs=(self.spec.observation_space, obs),
            subgoal=(vectors(self.low.goals.size), subgoal),
            context=(spaces.Tuple(map(vectors, self.samplers.sizes)), context or None),
        )

    def curiosity_bonus(
        self, learner: HIROState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of the environment's transitions."""
        return inspect_bonus(self.bonus, learner.high.bonus, self.spec, obs, action, next_obs)

    def replay_arrays(self, learner: HIROState) -> dict[str, PyTree]:
        """Return the stored transitions and "segments" as NumPy arrays, oldest first."""
        return learner.replay.arrays()

    def replay_steps(self, learner: HIROState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return learner.replay.episodes(self.spec)

    def _is_stalled(self, policy: HIROPolicyParams, memory: HIROCarry, obs: PyTree) -> jax.Array:
        """Tell whether the body hardly moved in its last step, though its subgoal was far off."""
        goal_space, period = self.low.goal_space(policy), self.config.period
        before = goal_space.position(memory.obs)
        return is_stalled(
            goal_space.point_of(before, memory.subgoal) - before,
            period * (goal_space.position(obs) - before),
            typical=policy.subgoal_bounds.scale,
            threshold=self.config.stall_threshold,
        )

    def _observe(self, memory: HIROCarry, step: Step) -> tuple[HIROCarry, jax.Array]:
        if self._draws_context:
            redraw = self.low.ends_segment(step) & self.low.high_conditions("redraw_when", step)
            memory = memory._replace(high=memory.high._replace(redraw=redraw))
        return self.low.observe(memory, step)


def _high_level_reward(
    config: HIROConfig, preprocessor: Preprocessor, size: int, context: Context
) -> Goals:
    """Return the high level's reward. Its goal is a point, and its action is a subgoal."""
    own = GoalConfig(reward=config.high_reward, relative_goals=False, goal_scale=config.goal_scale)
    goals = Goals(preprocessor, own, size, action_size=size, prefix="high_")
    goals.check_reward(context)
    require(
        not goals.rewards_goal or [len(part) for part in context[:1]] == [size],
        f"high_reward {config.high_reward} needs a goal of size {size}, as the goal space has.",
    )
    return goals
