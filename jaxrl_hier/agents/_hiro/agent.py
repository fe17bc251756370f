"""HIRO (Nachum, Gu, Lee and Levine 2018, arXiv:1805.08296).

Every c steps the high level sets a subgoal g. The low level acts toward it, and is rewarded for
getting there. Both levels learn by TD3, unless their `algorithm` is SAC. `HIRO.update` follows the
paper's section 3:

1. The low level learns from single transitions, which `LowLevel.sample` draws. `low_level_batch`
   gives each its next subgoal (equation 2) and an intrinsic reward, and TD3 minimises equation 4.
   The setting `reward: distance` is the paper's equation 3. The default rewards progress instead.
2. The high level samples segments of c steps. The low level has changed since they were collected,
   so `relabel_subgoals` finds the subgoal that best explains their actions now (equation 5).
3. `high_level_batch` makes each segment one transition, and TD3 learns from those.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Fraction
from jaxrl_hier.agents._hiro.hierarchy import (
    HierarchyConfig,
    corrected_subgoals,
    make_low_level,
    unused_by_hierarchy,
)
from jaxrl_hier.agents._hiro.level import make_level
from jaxrl_hier.agents._hiro.low_level import LowLevelMemory, LowLevelPolicy, segment_pace
from jaxrl_hier.agents._hiro.low_level_view import LowLevelView
from jaxrl_hier.agents._hiro.replay import step_transitions
from jaxrl_hier.agents._hiro.state import (
    SHARED_PARTS,
    HIROMemory,
    HIROPolicy,
    HIROState,
    level_part,
)
from jaxrl_hier.agents._parts.actor_critic import ActorCriticState, make_encoder
from jaxrl_hier.agents._parts.bonus import BonusConfig, BonusState, IntrinsicReward, curiosity_part
from jaxrl_hier.agents._parts.checks import Unused, within
from jaxrl_hier.agents._parts.goals import GoalConfig, Goals, diagnose_goal_space, require_reward
from jaxrl_hier.agents._parts.hooks import Conditions, Samplers, observe_by
from jaxrl_hier.agents._parts.inspection import map_items, vectors
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs, Preprocessor
from jaxrl_hier.core import (
    Agent,
    Decision,
    EnvSpec,
    Metrics,
    PyTree,
    Reference,
    RunningStats,
    Segment,
    Step,
    Transition,
    index,
    key_for,
    prefixed,
    select,
)
from jaxrl_hier.hierarchy import Context, high_level_batch
from jaxrl_hier.planning import is_stalled


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROConfig(HierarchyConfig):
    """Settings of HIRO. The defaults are those of preset `hiro`."""

    high_reward: Reference = "task"
    """The high level's reward for a segment is `task`, `distance` or `progress` toward its goal, or
    a function `(position, subgoal, task_reward, next_position, context) -> (reward, discount)`."""
    curiosity: BonusConfig | None = None
    """Add a curiosity bonus to the high level's reward. Giving any of its settings, such as
    curiosity.weight, turns it on. `train ppo-curiosity --help` lists them."""
    stall_threshold: Fraction = 0.0
    """If a segment at the pace of its last step would cover less than this fraction of the way to
    its subgoal, the next subgoal is random, in evaluation too. That frees an agent that is stuck at
    a wall."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_reward("high_reward", self.high_reward)
        require(
            self.goal_space != "learned" or self.high_reward not in ("distance", "progress"),
            "the task's goal is not a point of a learned goal_space, so choose another high_reward",
        )
        require(
            not (self.high.train_sampler and self.high_reward == "task"),
            "high.train_sampler needs a high_reward that can be recomputed for a new goal",
        )


class HighLevelState(NamedTuple):
    actor_critic: ActorCriticState
    bonus: BonusState | None
    context_stats: tuple[RunningStats, ...]
    """If the high level's context is drawn by samplers, these are its statistics."""


class HighLevelPolicy(NamedTuple):
    actor: PyTree
    context_stats: tuple[RunningStats, ...]


class HighLevelMemory(NamedTuple):
    """A context that was drawn by a sampler, and whether the next segment needs a new one."""

    context: Context
    redraw: jax.Array


State: TypeAlias = HIROState[HighLevelState]
Policy: TypeAlias = HIROPolicy[HighLevelPolicy]
Memory: TypeAlias = HIROMemory[HighLevelMemory | None]


class HIRO(Agent):
    """Hierarchical reinforcement learning with off-policy correction, in two levels.

    Every `period` steps, the high-level policy's action becomes the low-level policy's goal (Nachum
    et al. 2018, arXiv:1805.08296).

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
        self.config, self.spec, pace = config, spec, segment_pace(config, spec, config.period)
        self.preprocessor = preprocessor = Preprocessor(config, spec)
        self.low_level = make_low_level(config, spec, preprocessor, pace)
        self.low = LowLevelView(self.low_level, spec)  # Users look inside a run through this.
        self.schedule = pace.schedule

        size, high = self.low_level.goals.size, config.high
        self.samplers = Samplers(high, preprocessor, lambda _, obs: preprocessor.goal(obs), "high.")
        self._draws_context = bool(high.explore_sampler or high.eval_sampler)
        require(self._draws_context or not high.redraw_when, "high.redraw_when needs a sampler.")
        self._high_reward = _high_level_reward(config, size, self.samplers.example)
        self.high_level = make_level(
            "high",
            high,
            spec,
            make_encoder(high, preprocessor.shapes, "high."),
            pace,
            context_sizes=self.samplers.sizes,
            action_size=size,
            normalize=config.normalize,
            samplers=self.samplers,
        )
        self.bonus = IntrinsicReward(config.curiosity, spec, pace, preprocessor)
        self._conditions = Conditions(high, "high.")
        context = self.samplers.example if self._draws_context else ()
        self.replay = self.low_level.make_replay(
            high.capacity, self._conditions, context, self.bonus.is_episodic
        )
        observe_by(self, self._observe_conditions, self._conditions, self.low_level.conditions)

    def init(self, key: jax.Array) -> State:
        low_key, high_key, space_key = jax.random.split(key, 3)
        context = self.samplers.example if self._draws_context else ()
        high = HighLevelState(
            actor_critic=self.high_level.init(high_key),
            bonus=self.bonus.init(key_for(high_key, "curiosity")),
            context_stats=tuple(RunningStats.init(part.shape) for part in context),
        )
        low = self.low_level.init(low_key, space_key)
        return HIROState(low, high, self.preprocessor.init_stats(), self.replay.init())

    def policy(self, learner: State) -> Policy:
        high = HighLevelPolicy(learner.high.actor_critic.actor, learner.high.context_stats)
        return HIROPolicy(self.low_level.policy(learner.low, learner.stats), high)

    def init_memory(self) -> Memory:
        high = HighLevelMemory(self.samplers.example, jnp.array(True))
        return HIROMemory(self.low_level.init_memory(), high if self._draws_context else None)

    def act(
        self, policy: Policy, memory: Memory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        high_key, low_key = jax.random.split(key)
        context, high = self.samplers.draw(key_for(key, "context"), obs, greedy=greedy), memory.high
        if high:
            context = select(high.redraw, context, high.context)
            high = HighLevelMemory(context, jnp.array(False))
        inputs, bounds = self.high_level_inputs(policy, obs, context), policy.low.subgoal_bounds
        subgoal = self.high_level.act(
            policy.high.actor, inputs, bounds, policy.low.stats.steps, high_key, greedy=greedy
        )
        if self.config.stall_threshold:
            drawn = bounds.sample(key_for(key, "stall"))
            subgoal = jnp.where(self._is_stalled(policy.low, memory.low, obs), drawn, subgoal)
        action, low, extras = self.low_level.act(
            policy.low, memory.low, obs, subgoal, low_key, greedy=greedy
        )
        extras |= {"context": context} if high else {}
        return Decision(action, HIROMemory(low, high), extras)

    def record(self, learner: State, steps: Step) -> tuple[State, Metrics]:
        low, metrics = self.low_level.record(learner.low, learner.stats, steps)
        bonus, factors = self.bonus.record(learner.high.bonus, steps)
        context = steps.extras.get("context", ())
        context_stats = tuple(map(RunningStats.update, learner.high.context_stats, context))
        replay = self.replay.record(learner.replay, steps, learner.stats.steps, factors)
        high = HighLevelState(learner.high.actor_critic, bonus, context_stats)
        stats = self.preprocessor.update_stats(learner.stats, steps)
        return HIROState(low, high, stats, replay), metrics

    def update(self, learner: State, steps: Step, key: jax.Array) -> tuple[State, Metrics]:
        low_key, high_key, space_key = jax.random.split(key, 3)
        low, high, stats, replay = learner
        low, low_metrics = self.low_level.update(low, stats, replay, low_key, space_key)
        bonus, bonus_metrics = self.bonus.update_from(high.bonus, replay.sample_steps, high_key)
        learner = HIROState(low, high._replace(bonus=bonus), stats, replay)
        actor_critic, losses = self.high_level.update(
            high.actor_critic,
            functools.partial(self.sample_high_level, learner),
            self.policy(learner).low.subgoal_bounds,
            high_key,
            prefetch=0,  # Relabelling several batches at once would overflow the CPU's cache.
            has_data=replay.has_segments if self.config.high.store_when else None,
        )
        learner = learner._replace(high=learner.high._replace(actor_critic=actor_critic))
        return learner, low_metrics | bonus_metrics | prefixed("high", losses)

    def sample_high_level(
        self, learner: State, key: jax.Array, count: int
    ) -> tuple[Transition, Metrics]:
        """Draw segments, each as a transition whose subgoal has the off-policy correction."""
        policy, replay = self.policy(learner), learner.replay
        segment_key, relabel_key = jax.random.split(key)
        rows = replay.segments.finished.sample_positions(segment_key, count)
        segments = replay.segments.at(rows)
        subgoals = corrected_subgoals(
            self.config, self.low_level, policy.low, segments, relabel_key
        )
        batch = self._rewarded(policy, high_level_batch(segments, subgoals), segments, key)
        factors = replay.factors.at(rows).steps if replay.factors else None
        bonus = self.bonus.reward(learner.high.bonus, step_transitions(segments), factors)
        batch = batch._replace(reward=batch.reward + (segments.mask * bonus).sum(0))
        return batch, {"relabelled": (subgoals != segments.steps.subgoal[0]).any(-1).mean()}

    def high_level_inputs(self, policy: Policy, obs: PyTree, context: Context) -> NetworkInputs:
        """Return what the high level's networks read: the state and the context, normalised."""
        stats = policy.high.context_stats or policy.low.stats.goal
        return self.preprocessor.inputs(policy.low.stats, obs)._replace(
            context=tuple(map(self.preprocessor.normalize, stats, context)),
            raw=(obs, context) if self.samplers.critic_hook else (),
        )

    def unused_settings(self) -> Unused:
        low, high = self.low_level.goals.unused(), self._high_reward.unused()
        return {
            **self.preprocessor.unused(),
            **unused_by_hierarchy(self.config, self.low_level),
            **within("high", self.high_level.unused() | self.samplers.unused()),
            **self.bonus.unused(),
            **{name: needs for name, needs in low.items() if name in high},
        }

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        return diagnose_goal_space(row)

    def q_values(
        self, learner: State, obs: PyTree, subgoal: PyTree = None, context: Context = ()
    ) -> jax.Array:
        """Return each high-level critic's value `[..., critics]` of a subgoal, or of its own.

        Without a `context`, it is taken as in a greedy episode.
        """
        policy, state = self.policy(learner), learner.high.actor_critic

        def one(obs: PyTree, subgoal: jax.Array | None = None, context: Context = ()) -> jax.Array:
            context = context or self.samplers.draw(jax.random.PRNGKey(0), obs, greedy=True)
            inputs = self.high_level_inputs(policy, obs, context)
            return self.high_level.q_values(state, inputs, subgoal, policy.low.subgoal_bounds)

        return map_items(
            one,
            obs=(self.spec.observation_space, obs),
            subgoal=(vectors(self.low_level.goals.size), subgoal),
            context=(spaces.Tuple(map(vectors, self.samplers.sizes)), context or None),
        )

    def curiosity_bonus(
        self, learner: State, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return the raw bonus `[...]` of the environment's transitions."""
        return self.bonus.inspect(learner.high.bonus, obs, action, next_obs)

    def replay_arrays(self, learner: State) -> dict[str, PyTree]:
        """Return the stored transitions and "segments" as NumPy arrays, oldest first."""
        return self.replay.arrays(learner.replay)

    def replay_steps(self, learner: State) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.replay.episodes(learner.replay)

    def _rewarded(
        self, policy: Policy, batch: Transition, segments: Segment, key: jax.Array
    ) -> Transition:
        """Normalise a high-level batch, and give it its context and any `high_reward`."""
        preprocessor, goal_space = self.preprocessor, self.low_level.goal_space(policy.low)

        # The context is the task's goal, unless samplers draw or relabel it.
        context, next_context = map(preprocessor.goal, (batch.obs, batch.next_obs))
        if self._draws_context or self.config.high.train_sampler:
            context = index(segments.steps.context, 0) or context
            context = self.samplers.relabel(key_for(key, "train_sampler"), batch.obs, context)
            next_context = context

        reward, discount = self._high_reward.reward(
            goal_space.positions(batch.obs),
            batch.action,
            preprocessor.normalize_reward(policy.low.stats, batch.reward),
            goal_space.positions(batch.next_obs),
            context,
            default_scale=goal_space.bounds.scale,
        )
        return Transition(
            obs=self.high_level_inputs(policy, batch.obs, context),
            action=batch.action,
            reward=reward,
            next_obs=self.high_level_inputs(policy, batch.next_obs, next_context),
            continues=discount * batch.continues,
        )

    def _is_stalled(self, policy: LowLevelPolicy, memory: LowLevelMemory, obs: PyTree) -> jax.Array:
        """Tell whether the agent hardly moved in its last step, though its subgoal was far off."""
        goal_space, period = self.low_level.goal_space(policy), self.config.period
        before = goal_space.position(memory.obs)
        return is_stalled(
            goal_space.point_of(before, memory.subgoal) - before,
            period * (goal_space.position(obs) - before),
            typical=policy.subgoal_bounds.scale,
            threshold=self.config.stall_threshold,
        )

    def _observe_conditions(self, memory: Memory, step: Step) -> tuple[Memory, jax.Array]:
        """Apply the conditions. The high level's see only the last step of each segment."""
        low, reset = self.low_level.observe(memory.low, step)
        ends, high = self.low_level.ends_segment(step), memory.high
        if high:
            high = high._replace(redraw=ends & self._conditions("redraw_when", step))
        return HIROMemory(low, high), reset | ends & self._conditions("reset_when", step)


def _high_level_reward(config: HIROConfig, size: int, context: Context) -> Goals:
    """Return the high level's reward. Its goal is a point, and its action is a subgoal."""
    own = GoalConfig(reward=config.high_reward, goal_scale=config.goal_scale)
    goals = Goals(own, size, action_size=size, relative=False, prefix="high_")
    goals.check_reward(context)
    require(
        not goals.rewards_goal or [len(part) for part in context[:1]] == [size],
        f"high_reward {config.high_reward} needs a goal of size {size}, as the goal space has.",
    )
    return goals
