"""HIRO's low level: a goal space, and a policy that learns to follow subgoals in it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Fraction, Horizon, NonNegative, Positive
from jaxrl_hier.agents._hiro.level import SMALL_LEVEL, OffPolicyConfig, make_level
from jaxrl_hier.agents._hiro.logged import LoggedSteps
from jaxrl_hier.agents._hiro.replay import HIROReplay, HIROReplayState
from jaxrl_hier.agents._hiro.representation import Representation, RepresentationState
from jaxrl_hier.agents._parts.actor_critic import ActorCriticState, make_encoder
from jaxrl_hier.agents._parts.checks import Unused, require_capacity, require_size, unused, within
from jaxrl_hier.agents._parts.goals import GoalConfig, Goals, fixed_position, moving_fraction
from jaxrl_hier.agents._parts.hooks import Conditions, HookConfig, Samplers
from jaxrl_hier.agents._parts.pace import Pace, PaceConfig
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs, NormStats, Preprocessor
from jaxrl_hier.core import (
    Bounds,
    Decision,
    EnvSpec,
    Metrics,
    PyTree,
    RunningStats,
    Step,
    Transition,
    key_for,
    merge_time,
    prefixed,
    select,
)
from jaxrl_hier.hierarchy import (
    CoMovement,
    Context,
    GoalSpace,
    GoalSpaceStats,
    SubgoalTransition,
    hindsight_transitions,
    is_failure,
    low_level_batch,
    relabel_fraction,
    subgoal_bounds,
    swap_subgoals,
)
from jaxrl_hier.hierarchy._hindsight import Strategy
from jaxrl_hier.replay import sample_mixed

_LOGGED = 8  # The subgoal range is logged for this many dimensions.
_LEARNED_RANGE = 10.0  # The loss of a learned goal space sets its scale.
_NO_CONDITIONS = Conditions(HookConfig())


@dataclasses.dataclass(frozen=True, kw_only=True)
class LowLevelConfig(GoalConfig):
    """Settings of the low level, and of its subgoals."""

    low: OffPolicyConfig = dataclasses.replace(
        SMALL_LEVEL, discount=0.98, updates_per_step=0.2, reward_scale=10.0, noise=0.2
    )
    """The low level acts in the environment, toward a subgoal."""
    period: Horizon = 10
    """A segment has this many steps, and a high level sets one subgoal for each: HIRO's c."""
    subgoal_range: Positive | tuple[Positive, ...] | None = None
    """The box of subgoals has this half-width. None measures it during the warm-up, or is 10 in
    a learned goal space."""
    low_relabel: Fraction = 0.0
    """This fraction of low-level samples get a subgoal that leads to another sample's position."""
    hindsight: Fraction = 0.0
    """This fraction of low-level samples get the subgoal that leads to where their segment ended,
    as in hindsight experience replay. `low_relabel` applies afterwards."""
    hindsight_goals: Strategy = "final"
    """Hindsight aims at the segment's `final` position, at a `future` one of the segment, or at a
    `random` one of another segment."""
    bootstrap_goal: Literal["carried", "new"] = "carried"
    """At a segment's end, the low level's critic bootstraps under the carried or new subgoal."""
    failure_penalty: NonNegative = 2.0
    """The low level's reward falls by this much when it terminates an episode with less task reward
    than continuing would have earned."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.low.store_when and self.hindsight),
            "hindsight draws steps that low.store_when has not seen, so set hindsight to 0",
        )
        require(
            not (self.low.train_sampler and self.reward == "task"),
            "low.train_sampler needs a reward that can be recomputed for a new subgoal, not task",
        )


class LowLevelState(NamedTuple):
    actor_critic: ActorCriticState
    goal_space_stats: GoalSpaceStats
    """These are measured during the warm-up."""
    ongoing_reward: RunningStats
    """These are the statistics of the task's rewards on steps that did not end the task."""
    representation: RepresentationState | None
    comovement: CoMovement | None
    """This is measured during the warm-up, if the position is to be hidden from the networks."""


class LowLevelPolicy(NamedTuple):
    actor: PyTree
    stats: NormStats
    subgoal_bounds: Bounds
    embedding: PyTree
    """These are the parameters of a learned goal space, or None."""
    comovement: CoMovement | None


class LowLevelMemory(NamedTuple):
    """The last step's observation and subgoal, and the next step's index in its segment."""

    obs: PyTree
    subgoal: jax.Array
    segment_step: jax.Array


class LowLevel:
    """Acts toward the subgoals that it is handed, and learns to reach them.

    The goal space is a learned `representation`, or else the one that the settings name. Subgoals
    are displacements if they are `relative`, and their box has any given `center`. `task_discount`
    is that of one segment, and tells whether an episode's end is a failure. If it is `blind`, the
    low level does not see where it is, so that what it learns holds everywhere.
    """

    def __init__(
        self,
        config: LowLevelConfig,
        spec: EnvSpec,
        preprocessor: Preprocessor,
        pace: Pace,
        *,
        task_discount: float,
        representation: Representation | None = None,
        relative: bool = True,
        center: float | tuple[float, ...] | None = None,
        blind: bool = False,
    ) -> None:
        self._config, self._spec, self._preprocessor, self._pace = config, spec, preprocessor, pace
        require(
            preprocessor.actions.is_box,
            f"The hierarchies need continuous actions in one finite Box, but the task has "
            f"{spec.action_space}. Choose another preset.",
        )
        self._task_discount, self._center, self._blind = task_discount, center, blind
        self.representation, action_size = representation, preprocessor.actions.size
        self.action_scale = preprocessor.bounds.scale
        if representation:
            size = representation.size
        else:
            self.fixed_position, size = fixed_position(preprocessor, config.goal_space)
        self.goals = Goals(config, size, action_size=action_size, relative=relative)
        self.goals.check_reward((jnp.zeros(size),))
        require_size("subgoal_range", config.subgoal_range, size)
        require_size("subgoal_center", center, size)
        require_capacity("low.capacity", config.low.capacity, pace.steps_per_rollout)
        self.conditions = Conditions(config.low, "low.")
        self.samplers = Samplers(config.low, preprocessor, lambda *_: (jnp.zeros(size),), "low.")
        require(
            self.samplers.sizes == [size], f"low's samplers must give one subgoal of size {size}."
        )
        self.actor_critic = make_level(
            "low",
            config.low,
            spec,
            make_encoder(config.low, preprocessor.shapes, "low."),
            pace,
            context_sizes=[size],
            action_size=action_size,
            normalize=preprocessor.config.normalize,
            samplers=self.samplers,
        )

    def make_replay(
        self,
        segments: int,
        high: Conditions = _NO_CONDITIONS,
        context: Context = (),
        keeps_factors: bool = False,
    ) -> HIROReplay:
        """Return a replay of this level's steps, and of so many `segments` for a `high` level."""
        return HIROReplay(
            self._spec,
            self.ends_segment,
            self.conditions,
            high,
            transitions=self._config.low.capacity,
            segments=segments,
            period=self._config.period,
            goal_size=self.goals.size,
            context=context,
            keeps_factors=keeps_factors,
        )

    def init(self, key: jax.Array, space_key: jax.Array) -> LowLevelState:
        sizes = self._preprocessor.vector_size, self.goals.size
        return LowLevelState(
            actor_critic=self.actor_critic.init(key),
            goal_space_stats=GoalSpaceStats.init(self.goals.size),
            ongoing_reward=RunningStats.init(),
            representation=self.representation.init(space_key) if self.representation else None,
            comovement=CoMovement.init(*sizes) if self._blind else None,
        )

    def policy(self, state: LowLevelState, stats: NormStats) -> LowLevelPolicy:
        measured = subgoal_bounds(
            state.goal_space_stats, period=self._config.period, relative=self.goals.relative
        )
        if self.representation:
            measured = measured._replace(half_width=jnp.full(self.goals.size, _LEARNED_RANGE))
        bounds = Bounds(
            _given_or(self._center, measured.center),
            _given_or(self._config.subgoal_range, measured.half_width),
        )
        embedding = state.representation.params.state if state.representation else None
        return LowLevelPolicy(state.actor_critic.actor, stats, bounds, embedding, state.comovement)

    def init_memory(self) -> LowLevelMemory:
        subgoal = jnp.zeros(self.goals.size)
        return LowLevelMemory(self._preprocessor.example_obs, subgoal, jnp.zeros((), jnp.int32))

    def act(
        self,
        policy: LowLevelPolicy,
        memory: LowLevelMemory,
        obs: PyTree,
        new_subgoal: jax.Array,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> Decision:
        """Act toward the new subgoal if a segment begins, and else toward the carried one."""
        config = self._config
        if config.low.eval_sampler if greedy else config.low.explore_sampler:
            (new_subgoal,) = self.samplers.draw(key_for(key, "subgoal"), obs, greedy=greedy)
        goal_space = self.goal_space(policy)
        position = goal_space.position(obs)
        carried = goal_space.carry(goal_space.position(memory.obs), memory.subgoal, position)
        subgoal = jnp.where(memory.segment_step == 0, new_subgoal, carried)

        inputs, bounds = self.inputs(policy, obs, subgoal), self._preprocessor.bounds
        action = self.actor_critic.act(
            policy.actor, inputs, bounds, policy.stats.steps, key, greedy=greedy
        )
        extras = {
            "position": position,
            "subgoal": subgoal,
            "waypoint": goal_space.point_of(position, subgoal),
            "slot": memory.segment_step,
        }
        memory = LowLevelMemory(obs, subgoal, (memory.segment_step + 1) % config.period)
        clip = greedy or self.actor_critic.clips
        return Decision(self._preprocessor.actions.shaped(action, clip=clip), memory, extras)

    def ends_segment(self, steps: Step) -> jax.Array:
        """Flag the steps, with any leading axes, after which a new subgoal is due."""
        is_last = steps.extras["slot"] == self._config.period - 1
        return is_last | steps.done | self.conditions("redraw_when", steps)

    def observe(self, memory: LowLevelMemory, step: Step) -> tuple[LowLevelMemory, jax.Array]:
        """Apply the conditions that end a segment or an episode early."""
        segment_step = jnp.where(self.ends_segment(step), 0, memory.segment_step)
        return memory._replace(segment_step=segment_step), self.conditions("reset_when", step)

    def record(
        self, state: LowLevelState, stats: NormStats, steps: Step
    ) -> tuple[LowLevelState, Metrics]:
        """Measure a rollout `[T, num_envs]`, which the `stats` do not hold yet."""
        position, goal_space = steps.extras["position"], self.goal_space(self.policy(state, stats))
        next_position = jax.vmap(goal_space.positions)(steps.next_obs)
        is_warmup, loaded = stats.steps < self._pace.schedule.warmup_steps, set(self._spec.loaded)
        measured = self.measure(state, stats, steps)
        state = state._replace(ongoing_reward=measured.ongoing_reward)
        if not loaded & {"low", "high", "model"}:
            kept = select(is_warmup, measured.goal_space_stats, state.goal_space_stats)
            state = state._replace(goal_space_stats=kept)
        if not loaded & {"replay", "graph"}:
            state = state._replace(
                comovement=select(is_warmup, measured.comovement, state.comovement)
            )

        distance = jnp.linalg.norm(steps.extras["waypoint"] - next_position, axis=-1)
        metrics = {"low/subgoal_distance": distance.mean()}
        half_widths = self.policy(state, stats).subgoal_bounds.half_width
        metrics |= {f"subgoal_range/{i}": x for i, x in enumerate(half_widths[:_LOGGED])}
        if not self.representation:
            std = measured.goal_space_stats.position.std
            metrics["goal_space/moving"] = moving_fraction(position, next_position, std)
        return state, metrics

    def measure(self, state: LowLevelState, stats: NormStats, steps: Step) -> LowLevelState:
        """Merge any `steps [T, B]` into all the statistics."""
        positions = jax.vmap(self.goal_space(self.policy(state, stats)).positions)
        position, next_position = map(positions, (steps.obs, steps.next_obs))
        if state.comovement:
            before, after = map(self._preprocessor.vector, (steps.obs, steps.next_obs))
            moved = state.comovement.update(*merge_time((after - before, next_position - position)))
            state = state._replace(comovement=moved)
        return state._replace(
            goal_space_stats=state.goal_space_stats.update(position, next_position),
            ongoing_reward=state.ongoing_reward.update(steps.reward, ~steps.terminated),
        )

    def update(
        self,
        state: LowLevelState,
        stats: NormStats,
        replay: HIROReplayState,
        key: jax.Array,
        space_key: jax.Array,
        *,
        space_learns: ArrayLike = True,
        **sampling: PyTree,
    ) -> tuple[LowLevelState, Metrics]:
        """Train any learned goal space, and then the policy on transitions from `sample`."""
        metrics: Metrics = {}
        is_frozen = {"low", "high", "goal_space"} & set(self._spec.frozen)
        if self.representation and state.representation and not is_frozen:
            representation, losses = self.representation.update(
                state.representation, replay.segments, stats, space_key, space_learns
            )
            state = state._replace(representation=representation)
            metrics = prefixed("representation", losses)
        actor_critic, losses = self.actor_critic.update(
            state.actor_critic,
            functools.partial(self.sample, state, stats, replay, **sampling),
            self._preprocessor.bounds,
            key,
            has_data=replay.size > 0 if self._config.low.store_when else None,
        )
        return state._replace(actor_critic=actor_critic), metrics | prefixed("low", losses)

    def sample(
        self,
        state: LowLevelState,
        stats: NormStats,
        replay: HIROReplayState,
        key: jax.Array,
        count: int,
        *,
        data: tuple[LoggedSteps, float] | None = None,
        longest_step: jax.Array | None = None,
    ) -> tuple[Transition, Metrics]:
        """Draw transitions, and give each its intrinsic reward and its next subgoal.

        Any `data` is a log, with its fraction of the batch. A step beyond `longest_step [D]` was
        none of the policy's doing, so it earns nothing, and leads nowhere.
        """
        config, policy = self._config, self.policy(state, stats)
        goal_space = self.goal_space(policy)
        draw = functools.partial(self._relabelled_transitions, replay, goal_space)
        if data:
            logged = functools.partial(self._relabelled_transitions, data[0], goal_space)
            draw = functools.partial(sample_mixed, own=draw, data=logged, fraction=data[1])
        transitions = draw(key, count)
        step = transitions.step
        task_reward = self._preprocessor.normalize_reward(stats, step.reward)
        batch = low_level_batch(
            transitions._replace(step=step._replace(reward=task_reward)),
            goal_space,
            reward_fn=functools.partial(self.goals.reward, default_scale=goal_space.bounds.scale),
            bootstrap_new_subgoal=config.bootstrap_goal == "new",
        )
        failed = is_failure(
            transitions.end.terminated,
            step.reward,
            state.ongoing_reward.mean,
            discount=self._task_discount,
            period=config.period,
        )
        if longest_step is not None:
            start, end = map(goal_space.positions, (step.obs, transitions.end.next_obs))
            has_walked = (jnp.abs(end - start) <= longest_step).all(-1)
            batch = batch._replace(
                reward=has_walked * batch.reward, continues=has_walked * batch.continues
            )
        metrics = {"reward": batch.reward.mean()}
        batch = batch._replace(reward=batch.reward - config.failure_penalty * failed)
        return batch.map_obs(lambda obs_and_subgoal: self.inputs(policy, *obs_and_subgoal)), metrics

    def goal_space(self, policy: LowLevelPolicy) -> GoalSpace:
        """Return the goal space as it stands, with its box of subgoals."""
        if not self.representation:
            return self.goals.space(self.fixed_position, policy.subgoal_bounds)
        position = functools.partial(self.representation.position, policy.embedding, policy.stats)
        return self.goals.space(position, policy.subgoal_bounds)

    def actor(self, policy: LowLevelPolicy) -> Callable[[PyTree, jax.Array], jax.Array]:
        """Return the policy `(obs, subgoal) -> flat action`, without noise."""
        actor = self.actor_critic.model(self._preprocessor.bounds).actor
        return lambda obs, subgoal: actor(policy.actor, self.inputs(policy, obs, subgoal))

    def inputs(self, policy: LowLevelPolicy, obs: PyTree, subgoal: jax.Array) -> NetworkInputs:
        """Return what the networks read: the state and the subgoal, but not the task's goal."""
        seen = self._preprocessor.inputs(policy.stats, obs)
        state, images = seen.state, seen.images
        if policy.comovement:
            state = jnp.where(policy.comovement.tells_position(), 0, state)
        raw = (obs, (subgoal,)) if self.samplers.critic_hook else ()
        if self._preprocessor.config.normalize:
            subgoal = policy.subgoal_bounds.to_unit(subgoal)
        return NetworkInputs(state, (subgoal,), raw, images)

    def unused(self) -> Unused:
        return {
            **within("low", self.actor_critic.unused() | self.samplers.unused()),
            **unused("hindsight_goals", unless=self._config.hindsight, needs="hindsight"),
        }

    def _relabelled_transitions(
        self,
        source: HIROReplayState | LoggedSteps,
        goal_space: GoalSpace,
        key: jax.Array,
        count: int,
    ) -> SubgoalTransition:
        config = self._config
        sample_key, swap_key, swap_choice_key = jax.random.split(key, 3)
        draw_key, choice_key = jax.random.split(key_for(key, "hindsight"))
        segment_key, time_key = jax.random.split(draw_key)
        if isinstance(source, LoggedSteps):
            transitions = source.transitions(sample_key, count, config.period, goal_space)
            segments = source.segments(segment_key, count, config.period, self.goals.size)
            fraction: ArrayLike = config.hindsight
        else:
            transitions = source.transitions.sample(sample_key, count)
            segments = source.segments.sample(segment_key, count)
            fraction = config.hindsight * source.has_segments
        if config.hindsight:
            reached = hindsight_transitions(
                time_key, segments, goal_space, strategy=config.hindsight_goals
            )
            transitions = relabel_fraction(choice_key, fraction, reached, transitions)
        if config.low_relabel:
            swapped = swap_subgoals(swap_key, transitions, goal_space)
            transitions = relabel_fraction(
                swap_choice_key, config.low_relabel, swapped, transitions
            )
        if not config.low.train_sampler:
            return transitions
        step, sampler_key = transitions.step, key_for(key, "train_sampler")
        (subgoal,) = self.samplers.relabel(sampler_key, step.obs, (step.subgoal,))
        return transitions._replace(
            step=step._replace(subgoal=subgoal),
            subgoal_changed=transitions.subgoal_changed & (subgoal == step.subgoal).all(-1),
        )


def segment_pace(config: PaceConfig, spec: EnvSpec, period: int) -> Pace:
    """Return a pace whose warm-up holds at least a segment of each environment."""
    return Pace.of(config, spec, min_warmup=spec.num_envs * max(period, 2))


def _given_or(setting: float | tuple[float, ...] | None, measured: jax.Array) -> jax.Array:
    return measured if setting is None else jnp.full_like(measured, jnp.asarray(setting))
