"""A universal value function (UVF; Schaul et al. 2015): a policy under users' own contexts."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Rate
from jaxrl_hier.actor_critic import SACUpdateConfig, TD3UpdateConfig, n_step_transition
from jaxrl_hier.agents._parts.actor_critic import (
    ActorAndCritics,
    ActorCriticState,
    make_encoder,
    network_part,
)
from jaxrl_hier.agents._parts.actor_critic_config import ActorAndCriticsConfig
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.agents._parts.goals import (
    GoalConfig,
    Goals,
    diagnose_goal_space,
    fixed_position,
    moving_fraction,
)
from jaxrl_hier.agents._parts.hooks import Conditions, HookConfig, Samplers
from jaxrl_hier.agents._parts.inspection import map_items, vectors
from jaxrl_hier.agents._parts.pace import Pace, PaceConfig
from jaxrl_hier.agents._parts.preprocessing import (
    NetworkInputs,
    NormStats,
    PreprocessingConfig,
    Preprocessor,
)
from jaxrl_hier.agents._parts.replay import FlatReplay, ReplayConfig, ReplayState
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
    batched_zeros,
    index,
    merge_time,
    prefixed,
    select,
)
from jaxrl_hier.hierarchy import Context


@dataclasses.dataclass(frozen=True, kw_only=True)
class UVFConfig(
    HookConfig,
    GoalConfig,
    ActorAndCriticsConfig,
    ReplayConfig,
    PreprocessingConfig,
    PaceConfig,
    TD3UpdateConfig,
    SACUpdateConfig,
):
    """Settings of the UVF agent, with either algorithm. The defaults are those of preset `uvf`."""

    relative_goals: bool = True
    """Goals are displacements from the present position, and not points."""
    updates_per_step: Rate = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.train_sampler and self.reward == "task"),
            "train_sampler needs a reward that can be recomputed for a new context, not task",
        )
        require(
            not (self.hindsight and self.reward == "task"),
            "hindsight needs a reward of the goal here. For the task's own, use preset sac-her",
        )
        require(
            not (self.store_when and (self.hindsight or self.n_step > 1)),
            "hindsight and n_step need whole episodes, which store_when would break up",
        )


class UVFPolicy(NamedTuple):
    actor: PyTree
    stats: NormStats
    context_stats: tuple[RunningStats, ...]


class UVFState(NamedTuple):
    actor_critic: ActorCriticState
    stats: NormStats
    context_stats: tuple[RunningStats, ...]
    replay: ReplayState


class UVFMemory(NamedTuple):
    context: Context
    redraw: jax.Array


class UVF(Agent):
    """TD3 or SAC on the state joined with a context of zero or more vectors.

    If the context's first part has the size of the goal space, it is the goal, and follows the goal
    transition. Other parts stay as drawn. `Step.extras` holds the context under "context".
    """

    Config = UVFConfig
    obeys_masks = True
    parts: ClassVar = {
        "actor": network_part("actor_critic", ["actor"]).plus("context_stats"),
        "critic": network_part("actor_critic", ["critics"]).plus("context_stats", "stats.reward"),
        "statistics": Part(("stats.state", "context_stats", "stats.reward")),
        "replay": Part(("replay",)),
    }

    def __init__(self, spec: EnvSpec, config: UVFConfig) -> None:
        self.config, self.spec, pace = config, spec, Pace.of(config, spec)
        self.preprocessor = preprocessor = Preprocessor(config, spec)
        self.schedule, action_size = pace.schedule, preprocessor.actions.size
        position, size = fixed_position(preprocessor, config.goal_space)
        self.goals = Goals(config, size, action_size=action_size, relative=config.relative_goals)
        unbounded = Bounds(jnp.zeros(size), jnp.full(size, jnp.inf))
        self.goal_space = self.goals.space(position, unbounded)

        self.samplers = Samplers(config, preprocessor, self._task_context)
        context, sizes = self.samplers.example, self.samplers.sizes
        self._has_goal = sizes[:1] == [size]
        require(
            self._has_goal
            or not (self.goals.rewards_goal or config.goal_transition or config.hindsight),
            f"The context's first part must be a goal of size {size}, but its parts "
            f"have sizes {sizes}. Set explore_sampler, goal_space or reward.",
        )
        self.goals.check_reward(context)
        self.conditions = Conditions(config)
        self.replay = FlatReplay(
            config,
            spec,
            pace,
            self.goal_space.positions,
            context=context,
            packs_grids=preprocessor.has_grids,
        )
        self.actor_critic = ActorAndCritics(
            config,
            make_encoder(config, preprocessor.shapes),
            pace,
            context_sizes=sizes,
            action_size=action_size,
            choices=preprocessor.actions.choices,
            normalize=config.normalize,
            critic_outputs=config.critic_outputs,
            critic_hook=self.samplers.critic_hook,
            loaded="actor" in spec.loaded,
            frozen=spec.frozen,
        )

    def init(self, key: jax.Array) -> UVFState:
        return UVFState(
            actor_critic=self.actor_critic.init(key),
            stats=self.preprocessor.init_stats(),
            context_stats=tuple(RunningStats.init(part.shape) for part in self.samplers.example),
            replay=self.replay.init(),
        )

    def policy(self, learner: UVFState) -> UVFPolicy:
        return UVFPolicy(learner.actor_critic.actor, learner.stats, learner.context_stats)

    def init_memory(self) -> UVFMemory:
        return UVFMemory(batched_zeros(self.samplers.example), jnp.array(True))

    def act(
        self,
        policy: UVFPolicy,
        memory: UVFMemory,
        obs: PyTree,
        key: jax.Array,
        *,
        greedy: bool,
    ) -> Decision:
        context_key, action_key = jax.random.split(key)
        drawn = self.samplers.draw(context_key, obs, greedy=greedy)
        context = select(memory.redraw, drawn, memory.context)
        inputs, bounds = self._inputs(policy, obs, context), self.preprocessor.bounds
        action = self.actor_critic.act(
            policy.actor, inputs, bounds, policy.stats.steps, action_key, greedy=greedy
        )
        memory = UVFMemory(context, jnp.array(False))
        clip = greedy or self.actor_critic.clips
        return Decision(
            self.preprocessor.actions.shaped(action, clip=clip), memory, {"context": context}
        )

    def observe(self, memory: UVFMemory, step: Step) -> tuple[UVFMemory, jax.Array]:
        redraw, reset = self.conditions("redraw_when", step), self.conditions("reset_when", step)
        return UVFMemory(self._next_context(step.obs, memory.context, step.next_obs), redraw), reset

    def record(self, learner: UVFState, steps: Step) -> tuple[UVFState, Metrics]:
        context, keep = steps.extras["context"], self.conditions("store_when", steps)
        stats = self.preprocessor.update_stats(learner.stats, steps)
        replay, _ = self.replay.record(
            learner.replay, steps, stats.steps, context=context, keep=keep
        )
        context_stats = tuple(map(RunningStats.update, learner.context_stats, context))
        learner = learner._replace(stats=stats, context_stats=context_stats, replay=replay)
        if not self.goals.rewards_goal:
            return learner, {}
        before, after = map(self.goal_space.positions, merge_time((steps.obs, steps.next_obs)))
        moving = moving_fraction(before, after, learner.context_stats[0].std)
        return learner, {"goal_space/moving": moving}

    def update(
        self, learner: UVFState, steps: Step, key: jax.Array, data: ReplayState | None = None
    ) -> tuple[UVFState, Metrics]:
        sample = functools.partial(self.sample, learner, data=data)
        has_data = learner.replay.size > 0 if self.config.store_when else None
        actor_critic, metrics = self.actor_critic.update(
            learner.actor_critic, sample, self.preprocessor.bounds, key, has_data=has_data
        )
        return learner._replace(actor_critic=actor_critic), prefixed("uvf", metrics)

    def sample(
        self, learner: UVFState, key: jax.Array, count: int, data: ReplayState | None = None
    ) -> tuple[Transition, Metrics]:
        """Draw windows of `n_step` transitions, and reward each under its first step's context."""
        policy, positions = self.policy(learner), self.goal_space.positions
        sample_key, context_key = jax.random.split(key)
        window = self.replay.sample(learner.replay, sample_key, count, self.config.n_step, data)
        first, context = index((window.steps, window.context), 0)
        if self.config.hindsight:
            goal = self.goal_space.goal_for(positions(first.obs), positions(window.reached))
            context = (select(window.is_relabelled, goal, context[0]), *context[1:])
        context = self.samplers.relabel(context_key, first.obs, context)

        def rewarded(context: Context, step: Transition) -> tuple[Context, Transition]:
            task_reward = self.preprocessor.normalize_reward(learner.stats, step.reward)
            reward, discount = self.goals.reward(
                positions(step.obs), step.action, task_reward, positions(step.next_obs), context
            )
            next_context = jax.vmap(self._next_context)(step.obs, context, step.next_obs)
            return next_context, Transition(
                obs=self._inputs(policy, step.obs, context),
                action=step.action,
                reward=reward,
                next_obs=self._inputs(policy, step.next_obs, next_context),
                continues=step.continues * discount,
            )

        action = self.preprocessor.actions.from_replay(window.steps.action)
        _, steps = jax.lax.scan(rewarded, context, window.steps._replace(action=action))
        batch = n_step_transition(steps, window.mask, discount=self.config.discount)
        return batch, {"reward": steps.reward[0].mean()}

    def prepare_data(self, steps: Step) -> ReplayState:
        """Return a dataset in the form of the replay. Each step's context is drawn for it."""
        return self.replay.holding(steps, self._draw_contexts(steps))

    def measure_data(self, learner: UVFState, steps: Step) -> UVFState:
        """Merge a dataset into the statistics."""
        context = self._draw_contexts(steps)
        return learner._replace(
            stats=self.preprocessor.measure(learner.stats, steps),
            context_stats=tuple(map(RunningStats.update, learner.context_stats, context)),
        )

    def unused_settings(self) -> Unused:
        of_goals = "goal_space", "relative_goals"
        reads_position = self._has_goal or self.config.reward != "task"
        return {
            **self.preprocessor.unused(),
            **self.goals.unused(),
            **self.samplers.unused(),
            **self.replay.unused(),
            **self.actor_critic.unused(),
            **unused(*of_goals, unless=reads_position, needs="a goal in the context"),
        }

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        return diagnose_goal_space(row)

    def q_values(
        self, learner: UVFState, obs: PyTree, action: PyTree = None, context: Context | None = None
    ) -> jax.Array:
        """Return each critic's value `[..., critics]` of an action, or of the actor's own.

        Without a `context`, it is drawn as for a greedy episode.
        """

        def one(obs: PyTree, action: PyTree = None, context: Context | None = None) -> jax.Array:
            action = None if action is None else self.preprocessor.actions.flat(action)
            context = context or self.samplers.draw(jax.random.PRNGKey(0), obs, greedy=True)
            inputs = self._inputs(self.policy(learner), obs, context)
            bounds = self.preprocessor.bounds
            return self.actor_critic.q_values(learner.actor_critic, inputs, action, bounds)

        return map_items(
            one,
            obs=(self.spec.observation_space, obs),
            action=(self.spec.action_space, action),
            context=(spaces.Tuple(map(vectors, self.samplers.sizes)), context or None),
        )

    def replay_arrays(self, learner: UVFState) -> dict[str, PyTree]:
        """Return the stored transitions and contexts as NumPy arrays `[N, ...]`, oldest first."""
        return self.replay.arrays(learner.replay)

    def replay_steps(self, learner: UVFState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return self.replay.episodes(learner.replay)

    def _draw_contexts(self, steps: Step) -> Context:
        draw = functools.partial(self.samplers.draw, greedy=False)
        keys = jax.random.split(jax.random.PRNGKey(0), steps.reward.shape)
        return jax.vmap(jax.vmap(draw))(keys, steps.obs)

    def _task_context(self, key: jax.Array, obs: PyTree) -> Context:
        position = self.goal_space.position(obs)
        return tuple(
            self.goal_space.goal_for(position, goal) if goal.shape == position.shape else goal
            for goal in self.preprocessor.goal(obs)
        )

    def _next_context(self, obs: PyTree, context: Context, next_obs: PyTree) -> Context:
        if not self._has_goal:
            return context
        position, next_position = map(self.goal_space.position, (obs, next_obs))
        return (self.goal_space.carry(position, context[0], next_position), *context[1:])

    def _inputs(self, policy: UVFPolicy, obs: PyTree, context: Context) -> NetworkInputs:
        normalized = tuple(map(self.preprocessor.normalize, policy.context_stats, context))
        inputs = self.preprocessor.inputs(policy.stats, obs)
        return inputs._replace(context=normalized, raw=(obs, context))
